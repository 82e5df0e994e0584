{{- $agent := .Values.agent }}
{{- $registry := printf "%s/plugins_registry" .Values.kubelet.dir }}
{{- if and $agent.publish (not $agent.topology) }}{{ fail "agent.publish needs agent.topology" }}{{ end }}
{{- if and $agent.deviceConfig (not $agent.devices) }}{{ fail "agent.deviceConfig needs agent.devices" }}{{ end }}
{{- if and $agent.dra (not $agent.devices) }}{{ fail "agent.dra needs agent.devices" }}{{ end }}
{{- if or $agent.topology $agent.devices }}
{{- $it := dict "root" . "role" "agent" "anonymous" (not (or $agent.topology $agent.dra)) }}
{{- $args := include "kubestow.hostArgs" . | fromYamlArray }}
{{- if not $agent.topology }}{{ $args = append $args "--no-topology" }}{{ end }}
{{- if not $agent.devices }}{{ $args = append $args "--no-devices" }}{{ end }}
{{- with $agent.deviceConfig }}
{{- $args = append $args "--device-config=/run/kubestow/config/config.yaml" }}
{{- $_ := set $it "config" (dict "apiVersion" "kubestow.io/v1alpha1" "kind" "DeviceConfig" "resources" . | toYaml) }}
{{- end }}
{{- if $agent.topology }}{{ include "kubestow.rbac" (merge (dict "file" "agent/rbac") $it) }}{{ end }}
{{- if $agent.dra }}
{{- $args = append $args "--dra" }}
{{- include "kubestow.rbac" (merge (dict "file" "agent/rbac-dra") $it) }}
{{- if not $agent.topology }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "kubestow.metadata" $it }}
{{- end }}
{{- end }}
{{- range $agent.publish }}
{{- $args = append $args (printf "--publish=%s" .) }}
{{- include "kubestow.rbac" (merge (dict "file" (printf "agent/rbac-%s" .)) $it) }}
{{- end }}

{{- include "kubestow.workload" $it }}
      hostPID: {{ and $agent.topology (include "kubestow.hostPID" .) }}
      containers:
        - {{- include "kubestow.container" (set $it "args" $args) | nindent 10 }}
          {{- include "kubestow.hostEnv" . | nindent 10 }}
          securityContext:
            {{- if $agent.devices }}
            # Only a privileged container may open the host's devices.
            privileged: true
            readOnlyRootFilesystem: true
            runAsUser: 0
            {{- else }}
            {{- include "kubestow.hostSecurity" . | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- include "kubestow.hostMounts" . | nindent 12 }}
            - {name: plugins, mountPath: {{ include "kubestow.plugins" . }}, readOnly: {{ or $agent.dra (not $agent.devices) }}}
            {{- if $agent.dra }}
            - {name: registry, mountPath: {{ quote $registry }}}
            - {name: cdi, mountPath: /var/run/cdi}
            {{- end }}
            {{- if $agent.devices }}
            - {name: dev, mountPath: /dev}
            - {name: event-log, mountPath: /run/cc-device-plugin}
            {{- end }}
            {{- include "kubestow.configMount" $it | nindent 12 }}
      volumes:
        {{- include "kubestow.hostVolumes" . | nindent 8 }}
        - {name: plugins, hostPath: {path: {{ include "kubestow.plugins" . }}, type: Directory}}
        {{- if $agent.devices }}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: event-log, hostPath: {path: /run/cc-device-plugin, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $agent.dra }}
        - {name: registry, hostPath: {path: {{ quote $registry }}, type: Directory}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        {{- end }}
        {{- include "kubestow.configVolume" $it | nindent 8 }}
{{- end }}
