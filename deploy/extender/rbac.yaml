# All that `kubestow extender` needs.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubestow-extender, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubestow-extender}
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Only with --strategy pack.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceslices]
    verbs: [list, watch]
  # Only with the plugin NodeResourceTopologyMatch.
  - apiGroups: [topology.crane.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # To wake a pod with an annotation. Through the status, it cannot change a pod's spec.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubestow-extender}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubestow-extender}
subjects:
  - {kind: ServiceAccount, name: kubestow-extender, namespace: kube-system}
  # Beside a static kube-scheduler pod there is no ServiceAccount, and the extender shares its kubeconfig.
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kube-scheduler"}
