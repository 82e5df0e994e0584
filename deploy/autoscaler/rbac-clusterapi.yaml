# What --cloud-provider=clusterapi needs in the management cluster. With --dry-run, the rules without patch are enough.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-autoscaler-clusterapi}
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinepools, machines, machinesets]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments/scale, machinepools/scale, machines, machinesets/scale]
    verbs: [patch]
  # For status.capacity of the machine templates. Narrow this to your provider's kind, such as awsmachinetemplates.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-autoscaler-clusterapi}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-autoscaler-clusterapi}
subjects: [{kind: ServiceAccount, name: kubestow-autoscaler, namespace: kubestow}]
