{{- if .Values.crds }}
{{- $agent := .Values.agent }}
{{- $wanted := dict
  "noderesourcetopologies.topology.node.k8s.io" $agent.topology
  "customnoderesources.node.katalyst.kubewharf.io" (has "katalyst" $agent.publish)
  "noderesourcetopologies.topology.crane.io" (has "crane" $agent.publish)
  "podgroups.scheduling.x-k8s.io" (and .Values.scheduler.enabled .Values.scheduler.podGroups)
  "nodegroups.kubestow.io" .Values.autoscaler.enabled
}}
{{- range $name, $needed := $wanted }}
{{- if $needed }}{{ include "kubestow.crd" (dict "root" $ "name" $name) }}{{ end }}
{{- end }}
{{- end }}
