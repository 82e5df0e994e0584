{{- /* Not the cluster's own kube-scheduler: while the extender was down, that could not place the extender's pod. */}}
{{- define "kubestow.extended" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {resourceName: kubestow-extender, resourceNamespace: {{ .Release.Namespace | quote }}}
profiles: [{schedulerName: kubestow-extender}]
percentageOfNodesToScore: 100
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: {{ ternary 200 2 (regexMatch "--strategy[= ]pack" (join " " .Values.extender.args)) }}
    nodeCacheCapable: true
    httpTimeout: 30s
    ignorable: false
{{- end }}

{{- if .Values.extender.enabled }}
{{- $stock := .Values.extender.kubeScheduler }}
{{- $it := dict "root" . "role" "extender" "config" (include "kubestow.extended" .) }}
{{- $account := dict "kind" "ServiceAccount" "name" "kubestow-extender" "namespace" .Release.Namespace }}
{{- include "kubestow.rbac" (merge (dict "file" "extender/rbac") $it) }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubestow-extender-{{ . }}
  labels: {{- include "kubestow.labels" $it | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: [{{ toJson $account }}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "kubestow.metadata" $it }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubestow-extender], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "kubestow.metadata" $it }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubestow-extender}
subjects: [{{ toJson $account }}]

{{- include "kubestow.workload" $it }}
      containers:
        - {{- include "kubestow.container" (set $it "args" (list "extender")) | nindent 10 }}
          {{- include "kubestow.restricted" . | nindent 10 }}
        - name: kube-scheduler
          image: {{ required "extender.kubeScheduler.image is needed: kube-scheduler, of the cluster's version" $stock.image | quote }}
          command: [kube-scheduler]
          args: [--config=/run/kubestow/config/config.yaml, --authentication-skip-lookup]
          resources: {{ toJson $stock.resources }}
          ports: [{name: https, containerPort: 10259}]
          {{- include "kubestow.probes" (dict "port" "https" "scheme" "HTTPS" "ready" "/healthz") | nindent 10 }}
          {{- include "kubestow.restricted" . | nindent 10 }}
          volumeMounts: {{- include "kubestow.configMount" $it | nindent 12 }}
      volumes: {{- include "kubestow.configVolume" $it | nindent 8 }}
{{- end }}
