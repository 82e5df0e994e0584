{{- range $role := list "scheduler" "extender" "autoscaler" }}
{{- if and $.Values.podDisruptionBudget (index $.Values $role).enabled }}
{{- $it := dict "root" $ "role" $role }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "kubestow.metadata" $it }}
spec:
  # So a single replica, or a broken one, never blocks a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kubestow.selector" $it | nindent 6 }}
{{- end }}
{{- end }}
