# All that `kubestow scheduler` needs.
# It is not in the agent's namespace, where every node's agent could write its Lease.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubestow-scheduler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-scheduler}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  # Only with the plugin NodeResourceTopologyMatch.
  - apiGroups: [topology.crane.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [get, list, watch]
  # Gangs and network topology.
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads, podgroups, compositepodgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io, kai.scheduler]
    resources: [topologies]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]

  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status, persistentvolumes, persistentvolumeclaims]
    verbs: [patch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
    resources: [podgroups, compositepodgroups]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
    resources: [podgroups/status, compositepodgroups/status]
    verbs: [patch]
  # For preemption, and for --gang-release-after.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [resource.k8s.io]
    # From Kubernetes 1.36, changing a claim's allocation or consumers also needs resourceclaims/binding.
    resources: [resourceclaims, resourceclaims/status, resourceclaims/binding]
    verbs: [update, patch]
  # For extended resources that DRA serves.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-scheduler}
subjects: [{kind: ServiceAccount, name: kubestow-scheduler, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubestow-scheduler, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # The Lease is named after the first --scheduler-name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubestow-scheduler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubestow-scheduler, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubestow-scheduler}
subjects: [{kind: ServiceAccount, name: kubestow-scheduler, namespace: kube-system}]
