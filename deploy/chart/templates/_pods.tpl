{{/* Parts that the roles' workloads share. Each takes `root`, the chart's context, and `role`, a key of the values. */}}

{{- define "kubestow.selector" -}}
app.kubernetes.io/name: kubestow
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "kubestow.labels" -}}
{{ include "kubestow.selector" . }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
{{- end }}

{{- define "kubestow.metadata" -}}
metadata:
  name: kubestow-{{ .role }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "kubestow.labels" . | nindent 4 }}
{{- end }}

{{/* `config`, if there is one, is the text of the role's configuration file. */}}
{{- define "kubestow.configMap" -}}
{{- if .config }}
---
apiVersion: v1
kind: ConfigMap
{{ include "kubestow.metadata" . }}
data:
  config.yaml: {{ .config | quote }}
{{- end }}
{{- end }}

{{- define "kubestow.configMount" -}}
{{- if .config }}- {name: config, mountPath: /run/kubestow/config, readOnly: true}{{ end }}
{{- end }}

{{- define "kubestow.configVolume" -}}
{{- if .config }}- {name: config, configMap: {name: kubestow-{{ .role }}}}{{ end }}
{{- end }}

{{/* A workload up to its pod's containers. Roles read their configuration once, so a change must replace the pods. */}}
{{- define "kubestow.workload" -}}
{{- $values := index .root.Values .role }}
{{- $daemon := not (hasKey $values "replicas") }}
{{- include "kubestow.configMap" . }}
---
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $daemon }}
{{ include "kubestow.metadata" . }}
spec:
  {{- if not $daemon }}
  replicas: {{ $values.replicas }}
  {{- end }}
  # No surge: two agents would contend for one kubelet, and a new replica of the others could only stand by.
  {{ ternary "updateStrategy" "strategy" $daemon }}:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ ternary "10%" "1" $daemon }}}
  selector:
    matchLabels: {{- include "kubestow.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kubestow.labels" . | nindent 8 }}
      annotations:
        kubestow.io/config-digest: {{ .config | default "" | sha256sum | quote }}
        {{- range $key, $value := $values.podAnnotations }}
        {{ $key | quote }}: {{ $value | quote }}
        {{- end }}
    spec:
      {{- if not .anonymous }}
      serviceAccountName: kubestow-{{ .role }}
      {{- end }}
      automountServiceAccountToken: {{ not .anonymous }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
      {{- pick $values "priorityClassName" "nodeSelector" "tolerations" "affinity" | toYaml | nindent 6 }}
{{- end }}

{{/* A container up to its mounts. `args` are the chart's own; the user's follow, and so outrank them. */}}
{{- define "kubestow.container" -}}
{{- $values := index .root.Values .role }}
{{- $args := .args }}
{{- if and .root.Values.kubernetesVersion (has .role (list "scheduler" "extender" "autoscaler")) }}
{{- $args = append $args (printf "--kubernetes-version=%s" .root.Values.kubernetesVersion) }}
{{- end }}
{{- $image := .root.Values.image -}}
name: {{ .role }}
image: {{ printf "%s:%s" (required "image.repository is needed" $image.repository) ($image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
args: {{- concat $args $values.args | toYaml | nindent 2 }}
resources: {{ toJson $values.resources }}
ports: [{name: metrics, containerPort: 8080}]
{{ include "kubestow.probes" (dict "port" "metrics" "scheme" "HTTP" "ready" "/readyz") }}
# Not the default, which is in /dev: that may be the host's.
terminationMessagePath: /run/termination-log
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "kubestow.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /healthz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: {{ .ready }}, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "kubestow.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Meets the Pod Security Standard `restricted`. */}}
{{- define "kubestow.restricted" -}}
securityContext:
  {{- include "kubestow.confined" . | nindent 2 }}
  capabilities: {drop: [ALL]}
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
{{- end }}

{{- define "kubestow.schedulerConfig" -}}
{{- with .Values.schedulerConfig -}}
{{ merge (dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration") . | toYaml }}
{{- end }}
{{- end }}
