# What is about to be applied. h100-1 has six GPUs free, but only three on each NUMA node, and finetune needs four.
apiVersion: batch/v1
kind: Job
metadata: {name: finetune, namespace: ml}
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      containers:
      - name: finetune
        image: registry.example/finetune:1
        resources:
          limits: {cpu: '24', memory: 256Gi, nvidia.com/gpu: 4}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      restartPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat, namespace: ml}
spec:
  replicas: 1
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      containers:
      - name: chat
        image: registry.example/chat:1
        resources:
          limits: {cpu: '12', memory: 128Gi, nvidia.com/gpu: 2}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {app: rerank}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway, namespace: web}
spec:
  replicas: 4
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      containers:
      - name: gateway
        image: registry.example/gateway:1
        resources:
          requests: {cpu: 1500m, memory: 2Gi}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
        labelSelector:
          matchLabels: {app: gateway}
