# What `--dra` needs beyond the ServiceAccount of rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-agent-dra}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-agent-dra}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-agent-dra}
subjects: [{kind: ServiceAccount, name: kubestow-agent, namespace: kubestow}]
