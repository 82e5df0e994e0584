# All that `kubestow agent --enforce-cpu-policy --no-devices --no-topology` needs. The namespace is the agent's.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubestow-enforcer, namespace: kubestow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-enforcer}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-enforcer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-enforcer}
subjects: [{kind: ServiceAccount, name: kubestow-enforcer, namespace: kubestow}]
