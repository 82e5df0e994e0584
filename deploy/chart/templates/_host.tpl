{{/* What the agent and the enforcer need of their machine. Each takes the chart's context. */}}

{{- define "kubestow.hostPID" -}}
{{- $given := .Values.kubelet.hostPID }}
{{- if kindIs "invalid" $given }}{{ semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version }}{{ else }}{{ $given }}{{ end }}
{{- end }}

{{/* The device plugins' folder stays where it is when the kubelet has another root. */}}
{{- define "kubestow.plugins" }}/var/lib/kubelet/device-plugins{{ end }}

{{- define "kubestow.hostArgs" -}}
- agent
- {{ printf "--kubelet-dir=%s" .Values.kubelet.dir | quote }}
- --device-plugin-dir={{ include "kubestow.plugins" . }}
{{- end }}

{{/* Root without capabilities: the kubelet's files and sockets are open to their owner alone. */}}
{{- define "kubestow.hostSecurity" -}}
{{ include "kubestow.confined" . }}
runAsUser: 0
seLinuxOptions: {type: spc_t}
{{- if eq (include "kubestow.hostPID" .) "true" }}
# What it takes to look into /proc/PID/root of the kubelet.
capabilities: {drop: [ALL], add: [SYS_PTRACE]}
appArmorProfile: {type: Unconfined}
{{- else }}
capabilities: {drop: [ALL]}
{{- end }}
{{- end }}

{{- define "kubestow.hostEnv" -}}
env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
{{- end }}

{{- define "kubestow.hostMounts" -}}
- {name: sys, mountPath: /sys, readOnly: true}
# Without propagation it would hold on to the volumes of pods that have gone.
- {name: kubelet, mountPath: {{ quote .Values.kubelet.dir }}, readOnly: true, mountPropagation: HostToContainer}
{{- end }}

{{- define "kubestow.hostVolumes" -}}
- {name: sys, hostPath: {path: /sys, type: Directory}}
- {name: kubelet, hostPath: {path: {{ quote .Values.kubelet.dir }}, type: Directory}}
{{- end }}
