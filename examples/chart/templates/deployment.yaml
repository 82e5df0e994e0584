apiVersion: apps/v1
kind: Deployment
metadata: {name: serve}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
    spec:
      containers:
        - name: serve
          image: registry.example/serve:1
          resources:
            limits: {cpu: 2, memory: 4Gi, nvidia.com/gpu: {{ .Values.gpus }}}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
