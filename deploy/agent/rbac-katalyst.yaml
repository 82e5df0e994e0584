# What `--publish katalyst` needs beyond rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-agent-katalyst}
rules:
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources]
    verbs: [list, watch, create, patch]
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-agent-katalyst}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-agent-katalyst}
subjects: [{kind: ServiceAccount, name: kubestow-agent, namespace: kubestow}]
