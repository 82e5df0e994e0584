# The declarations that come with kubestow. Each kind also has a line in operator_kinds.py.
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
plural: prometheuses
labels:
  app.kubernetes.io/instance: $name
  app.kubernetes.io/name: prometheus
  app.kubernetes.io/managed-by: prometheus-operator
podSets:
  - podSpec: spec
    podMetadata: spec.podMetadata
    labels: {prometheus: $name, operator.prometheus.io/name: $name}
    containers:
      - name: prometheus
      - name: config-reloader
        resources: {requests: {cpu: 10m, memory: 50Mi}, limits: {cpu: 10m, memory: 50Mi}}
    resources: {prometheus: spec.resources, thanos-sidecar: spec.thanos.resources}
    volumeClaimTemplate: spec.storage.volumeClaimTemplate
    count: spec.replicas
    times: spec.shards
---
apiVersion: monitoring.coreos.com/v1
kind: Alertmanager
labels:
  app.kubernetes.io/instance: $name
  app.kubernetes.io/name: alertmanager
  app.kubernetes.io/managed-by: prometheus-operator
podSets:
  - podSpec: spec
    podMetadata: spec.podMetadata
    labels: {alertmanager: $name}
    containers:
      - name: alertmanager
        resources: {requests: {memory: 200Mi}}
      - name: config-reloader
        resources: {requests: {cpu: 10m, memory: 50Mi}, limits: {cpu: 10m, memory: 50Mi}}
    resources: {alertmanager: spec.resources}
    volumeClaimTemplate: spec.storage.volumeClaimTemplate
    count: spec.replicas
---
apiVersion: serving.knative.dev/v1
kind: Service
labels: {serving.knative.dev/service: $name}
podSets:
  - podSpec: spec.template.spec
    podMetadata: spec.template.metadata
    containers:
      - name: queue-proxy
        resources: {requests: {cpu: 25m}}
    count:
      - spec.template.metadata.annotations[autoscaling.knative.dev/initial-scale]
      - spec.template.metadata.annotations[autoscaling.knative.dev/initialScale]
    minCount:
      - spec.template.metadata.annotations[autoscaling.knative.dev/min-scale]
      - spec.template.metadata.annotations[autoscaling.knative.dev/minScale]
    maxCount:
      - spec.template.metadata.annotations[autoscaling.knative.dev/max-scale]
      - spec.template.metadata.annotations[autoscaling.knative.dev/maxScale]
