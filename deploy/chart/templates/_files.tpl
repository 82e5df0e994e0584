{{/* RBAC and CRDs are read from files/, which links to the plain manifests beside the chart. */}}

{{- define "kubestow.file" -}}
{{ .root.Files.Get (printf "files/%s.yaml" .file) | required (printf "files/%s.yaml is missing" .file) }}
{{- end }}

{{/* The objects of `file`, moved to the release's namespace. With `readOnly`, roles lose the verbs that write. */}}
{{- define "kubestow.rbac" -}}
{{- $namespace := .root.Release.Namespace }}
{{- range splitList "\n---\n" (include "kubestow.file" .) }}
  {{- $object := fromYaml . }}
  {{- if ne $object.kind "Namespace" }}
    {{- $_ := set $object.metadata "labels" (include "kubestow.labels" $ | fromYaml) }}
    {{- if $object.metadata.namespace }}{{ $_ := set $object.metadata "namespace" $namespace }}{{ end }}
    {{- if and $.accountAnnotations (eq $object.kind "ServiceAccount") }}
      {{- $_ := set $object.metadata "annotations" $.accountAnnotations }}
    {{- end }}
    {{- if $object.subjects }}
      {{- $account := dict "kind" "ServiceAccount" "name" (printf "kubestow-%s" $.role) "namespace" $namespace }}
      {{- $_ := set $object "subjects" (list $account) }}
    {{- end }}
    {{- if and $.readOnly $object.rules }}
      {{- $rules := list }}
      {{- range $rule := $object.rules }}
        {{- $verbs := list }}
        {{- range $rule.verbs }}{{ if has . (list "get" "list" "watch") }}{{ $verbs = append $verbs . }}{{ end }}{{ end }}
        {{- if $verbs }}{{ $rules = append $rules (set $rule "verbs" $verbs) }}{{ end }}
      {{- end }}
      {{- $_ := set $object "rules" $rules }}
    {{- end }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Not in crds/, which can be neither switched nor upgraded. Deleting a CRD would delete its objects, so it is kept. */}}
{{- define "kubestow.crd" -}}
{{- $release := .root.Release }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" .name }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") $release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $release.Namespace) }}
{{- if or (not $found) $ours }}
{{- $crd := include "kubestow.file" (dict "root" .root "file" (printf "crds/%s" .name)) | fromYaml }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
