# Each replica needs a NUMA node to itself. `make lab` starts with four, so one more machine is added.
apiVersion: apps/v1
kind: Deployment
metadata: {name: train}
spec:
  replicas: 5
  selector:
    matchLabels: {app: train}
  template:
    metadata:
      labels: {app: train}
    spec:
      schedulerName: kubestow
      containers:
        - name: train
          image: train:1
          resources:
            limits: {cpu: 5, memory: 4Gi, nvidia.com/gpu: 1}
