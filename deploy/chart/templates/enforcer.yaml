{{- if .Values.enforcer.enabled }}
{{- $it := dict "root" . "role" "enforcer" }}
{{- $socket := trimPrefix "unix://" .Values.enforcer.runtimeEndpoint }}
{{- $own := list "--no-devices" "--no-topology" "--enforce-cpu-policy" (printf "--runtime-endpoint=/run/runtime/%s" (base $socket)) }}
{{- $nri := .Values.enforcer.nriSocket | default "" | trimPrefix "unix://" }}
{{- $own = append $own (printf "--nri-socket=%s" (and $nri (printf "/run/nri/%s" (base $nri)))) }}
{{- $args := concat (include "kubestow.hostArgs" . | fromYamlArray) $own }}
{{- include "kubestow.rbac" (merge (dict "file" "enforcer/rbac") $it) }}

{{- include "kubestow.workload" $it }}
      hostPID: {{ include "kubestow.hostPID" . }}
      containers:
        - {{- include "kubestow.container" (set $it "args" $args) | nindent 10 }}
          {{- include "kubestow.hostEnv" . | nindent 10 }}
          securityContext: {{- include "kubestow.hostSecurity" . | nindent 12 }}
          volumeMounts:
            {{- include "kubestow.hostMounts" . | nindent 12 }}
            - {name: runtime, mountPath: /run/runtime, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/kubestow}
            {{- if $nri }}
            - {name: nri, mountPath: /run/nri, readOnly: true}
            {{- end }}
      volumes:
        {{- include "kubestow.hostVolumes" . | nindent 8 }}
        - {name: runtime, hostPath: {path: {{ dir $socket | quote }}, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/kubestow, type: DirectoryOrCreate}}
        {{- if $nri }}
        - {name: nri, hostPath: {path: {{ dir $nri | quote }}, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
