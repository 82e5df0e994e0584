apiVersion: v2
name: kubestow
description: Hardware-aware placement for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# The first with ValidatingAdmissionPolicy, and with the node's name in a pod's token.
kubeVersion: ">=1.30.0-0"
