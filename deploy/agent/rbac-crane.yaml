# What `--publish crane` needs beyond rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-agent-crane}
rules:
  - apiGroups: [topology.crane.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-agent-crane}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-agent-crane}
subjects: [{kind: ServiceAccount, name: kubestow-agent, namespace: kubestow}]
