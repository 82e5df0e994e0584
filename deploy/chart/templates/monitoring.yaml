{{- /* Metadata with the user's `monitoring.labels`, and with `labels` if there are any. */}}
{{- define "kubestow.monitored" -}}
{{- $given := dict "labels" (merge (dict) .root.Values.monitoring.labels (.labels | default dict)) }}
{{- merge (include "kubestow.metadata" . | fromYaml) (dict "metadata" $given) | toYaml }}
{{- end }}

{{- with $monitoring := .Values.monitoring }}
{{- $roles := list }}
{{- if or $.Values.agent.topology $.Values.agent.devices }}{{ $roles = list "agent" }}{{ end }}
{{- range list "enforcer" "scheduler" "extender" "autoscaler" }}
{{- if (index $.Values .).enabled }}{{ $roles = append $roles . }}{{ end }}
{{- end }}

{{- range $roles }}
{{- $it := dict "root" $ "role" . }}
{{- if $monitoring.services }}
---
apiVersion: v1
kind: Service
{{ include "kubestow.metadata" $it }}
spec:
  # Each pod has metrics of its own, which matter most when it is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "kubestow.selector" $it | nindent 4 }}
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
{{- end }}
{{- if $monitoring.podMonitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "kubestow.monitored" $it }}
spec:
  selector:
    matchLabels: {{- include "kubestow.selector" $it | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings: [{action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}]
{{- end }}
{{- end }}

{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "kubestow.monitored" (dict "root" $ "role" "alerts") }}
spec: {{- include "kubestow.file" (dict "root" $ "file" "monitoring/alerts") | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "kubestow.monitored" (dict "root" $ "role" "dashboard" "labels" (dict "grafana_dashboard" "1")) }}
data:
  kubestow.json: {{ $.Files.Get "files/monitoring/dashboard.json" | quote }}
{{- end }}
{{- end }}
