{{- if .Values.scheduler.enabled }}
{{- $it := dict "root" . "role" "scheduler" "config" (include "kubestow.schedulerConfig" .) }}
{{- $args := list "scheduler" "--scheduler-name=kubestow" }}
{{- if $it.config }}{{ $args = append $args "--scheduler-config=/run/kubestow/config/config.yaml" }}{{ end }}
{{- include "kubestow.rbac" (merge (dict "file" "scheduler/rbac") $it) }}

{{- include "kubestow.workload" $it }}
      containers:
        - {{- include "kubestow.container" (set $it "args" $args) | nindent 10 }}
          {{- include "kubestow.restricted" . | nindent 10 }}
          volumeMounts: {{- include "kubestow.configMount" $it | nindent 12 }}
      volumes: {{- include "kubestow.configVolume" $it | nindent 8 }}
{{- end }}
