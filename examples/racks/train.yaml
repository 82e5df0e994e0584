# Four workers of four GPUs each, which must start together and in one rack.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: train, namespace: ml}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: ml}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
      annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
    spec:
      schedulerName: kubestow
      restartPolicy: Never
      containers:
      - name: worker
        image: train
        resources:
          limits: {cpu: '16', memory: 128Gi, nvidia.com/gpu: '4'}
