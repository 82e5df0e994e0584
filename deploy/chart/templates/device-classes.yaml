{{- if .Values.agent.dra }}
{{- $resources := list "google.com/cc" "intel.com/tdx" "amd.com/sev-snp" }}
{{- /* A class for a resource that the agents do not offer could take it from another driver's class. */}}
{{- if regexMatch "--no-cc-devices|--cc-devices[= ](false|0)" (join " " .Values.agent.args) }}{{ $resources = list }}{{ end }}
{{- range .Values.agent.deviceConfig }}{{ $resources = append $resources .name }}{{ end }}
{{- range uniq $resources }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ printf "kubestow-%s" (regexReplaceAll "[/_]" (lower .) "-") | quote }}
  labels: {{- include "kubestow.labels" (dict "root" $ "role" "agent") | nindent 4 }}
spec:
  # An API server without the feature DRAExtendedResource drops this field.
  extendedResourceName: {{ quote . }}
  selectors:
    - cel:
        expression: >-
          device.driver == "devices.kubestow.io" && device.attributes["devices.kubestow.io"].resource == {{ quote . }}
{{- end }}
{{- end }}
