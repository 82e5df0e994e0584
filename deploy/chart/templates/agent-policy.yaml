{{- if or .Values.agent.topology .Values.agent.dra }}
{{- $it := dict "root" . "role" "agent" }}
# RBAC cannot confine an account to one node. This also keeps the agents off the other roles' Leases.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubestow-agent
  labels: {{- include "kubestow.labels" $it | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [topology.node.k8s.io, topology.crane.io, node.katalyst.kubewharf.io, coordination.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [noderesourcetopologies, customnoderesources, customnoderesources/status, leases]
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:kubestow-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: lease
      expression: '"kubestow-agent-" + variables.node'
    # Where that name would be too long, the Lease is named by a hash, which CEL cannot work out.
    - name: ownsHashedLease
      expression: >-
        object.metadata.name.matches("^kubestow-agent-[0-9a-f]{64}$") &&
        [object, oldObject].all(each,
          each == null || each.metadata.?ownerReferences[?0].?name.orValue("") == variables.node)
    - name: ownsSlice
      expression: >-
        [object, oldObject].all(each,
          each == null || each.spec.driver == "devices.kubestow.io" && each.spec.?nodeName.orValue("") == variables.node)
  validations:
    - expression: variables.node != ""
      reason: Forbidden
      message: an agent needs a token that is bound to its pod
    - expression: >-
        request.resource.resource == "resourceslices" ? variables.ownsSlice :
        request.resource.resource != "leases" ? object.metadata.name == variables.node :
        size(variables.lease) <= 253 ? object.metadata.name == variables.lease : variables.ownsHashedLease
      reason: Forbidden
      messageExpression: '"the agent of " + variables.node + " may write only the objects of that node"'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubestow-agent
  labels: {{- include "kubestow.labels" $it | nindent 4 }}
spec:
  policyName: kubestow-agent
  validationActions: [Deny]
{{- end }}
