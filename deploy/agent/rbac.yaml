# All that `kubestow agent` needs. With --no-topology it needs none of it.
# It has a namespace of its own, because in kube-system its right to Leases would cover those of the control plane.
apiVersion: v1
kind: Namespace
metadata:
  name: kubestow
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubestow-agent, namespace: kubestow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-agent}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # Not nodes/proxy, which would also allow running commands in every container.
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-agent}
subjects: [{kind: ServiceAccount, name: kubestow-agent, namespace: kubestow}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubestow-agent, namespace: kubestow}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubestow-agent, namespace: kubestow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubestow-agent}
subjects: [{kind: ServiceAccount, name: kubestow-agent, namespace: kubestow}]
