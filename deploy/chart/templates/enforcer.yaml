{{- if .Values.enforcer.enabled }}
{{- $it := dict "root" . "role" "enforcer" }}
{{- $socket := trimPrefix "unix://" .Values.enforcer.runtimeEndpoint }}
{{- $own := list "--no-devices" "--no-topology" "--enforce-cpu-policy" (printf "--runtime-endpoint=/run/runtime/%s" (base $socket)) }}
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
      volumes:
        {{- include "kubestow.hostVolumes" . | nindent 8 }}
        - {name: runtime, hostPath: {path: {{ dir $socket | quote }}, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/kubestow, type: DirectoryOrCreate}}
{{- end }}
