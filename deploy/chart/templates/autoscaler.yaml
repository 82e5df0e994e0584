{{- if .Values.autoscaler.enabled }}
{{- $own := .Values.autoscaler }}
{{- $it := dict "root" . "role" "autoscaler" "readOnly" $own.dryRun "config" (include "kubestow.schedulerConfig" .) }}
{{- $provider := required "autoscaler.cloudProvider is needed: aws, clusterapi, externalgrpc, or a plug-in" $own.cloudProvider }}
{{- if and (eq $provider "externalgrpc") (not $own.cloudSecret) }}{{ fail "externalgrpc needs autoscaler.cloudSecret" }}{{ end }}
{{- $args := list "autoscaler" (printf "--cloud-provider=%s" $provider) (printf "--dry-run=%t" $own.dryRun) }}
{{- if $it.config }}{{ $args = append $args "--scheduler-config=/run/kubestow/config/config.yaml" }}{{ end }}
{{- if $own.cloudSecret }}{{ $args = append $args "--cloud-config=/run/kubestow/cloud/config" }}{{ end }}
{{- $account := dict }}
{{- if eq $provider "aws" }}
{{- if $own.cloudSecret }}{{ fail "aws reads no autoscaler.cloudSecret" }}{{ end }}
{{- $cluster := required "aws needs autoscaler.aws.clusterName" $own.aws.clusterName }}
{{- $args = append $args (printf "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/%s" $cluster) }}
{{- with $own.aws.roleArn }}{{ $account = dict "eks.amazonaws.com/role-arn" . }}{{ end }}
{{- end }}
{{- include "kubestow.rbac" (merge (dict "file" "autoscaler/rbac" "accountAnnotations" $account) $it) }}
{{- /* With a cloudSecret, the Cluster API objects are in another cluster. */}}
{{- if and (eq $provider "clusterapi") (not $own.cloudSecret) }}
{{- include "kubestow.rbac" (merge (dict "file" "autoscaler/rbac-clusterapi") $it) }}
{{- end }}

{{- include "kubestow.workload" $it }}
      containers:
        - {{- include "kubestow.container" (set $it "args" $args) | nindent 10 }}
          {{- include "kubestow.restricted" . | nindent 10 }}
          {{- if eq $provider "aws" }}
          env:
            - {name: AWS_REGION, value: {{ required "aws needs autoscaler.aws.region" $own.aws.region | quote }}}
          {{- end }}
          volumeMounts:
            {{- include "kubestow.configMount" $it | nindent 12 }}
            {{- if $own.cloudSecret }}
            - {name: cloud, mountPath: /run/kubestow/cloud, readOnly: true}
            {{- end }}
      volumes:
        {{- include "kubestow.configVolume" $it | nindent 8 }}
        {{- if $own.cloudSecret }}
        - {name: cloud, secret: {secretName: {{ quote $own.cloudSecret }}}}
        {{- end }}
{{- end }}
