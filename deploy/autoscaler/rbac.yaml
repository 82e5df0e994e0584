# What `kubestow autoscaler` needs in the cluster that it scales. With --dry-run, kubestow-autoscaler-read is enough.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubestow-autoscaler, namespace: kubestow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-autoscaler-read}
rules:
  - apiGroups: [""]
    resources:
      - limitranges
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - replicationcontrollers
      - services
    verbs: &follow [list, watch]
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: *follow}
  - {apiGroups: [batch], resources: [jobs], verbs: *follow}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *follow}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: *follow}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: *follow}
  - {apiGroups: [topology.node.k8s.io, topology.crane.io], resources: [noderesourcetopologies], verbs: *follow}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: *follow
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: *follow
  # Gangs and network topology.
  - {apiGroups: [scheduling.k8s.io], resources: [workloads, podgroups, compositepodgroups], verbs: *follow}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: *follow}
  - {apiGroups: [kueue.x-k8s.io, kai.scheduler], resources: [topologies], verbs: *follow}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: *follow}
  - {apiGroups: [kubestow.io], resources: [nodegroups], verbs: [list]}
  # For --enable-provisioning-requests.
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
  # The signs of a Cluster Autoscaler at work.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cluster-autoscaler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-autoscaler-read}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-autoscaler-read}
subjects: [{kind: ServiceAccount, name: kubestow-autoscaler, namespace: kubestow}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-autoscaler-act}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [kubestow.io], resources: [nodegroups/status], verbs: [update]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-autoscaler-act}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-autoscaler-act}
subjects: [{kind: ServiceAccount, name: kubestow-autoscaler, namespace: kubestow}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubestow-autoscaler, namespace: kubestow}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubestow-autoscaler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubestow-autoscaler, namespace: kubestow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubestow-autoscaler}
subjects: [{kind: ServiceAccount, name: kubestow-autoscaler, namespace: kubestow}]
