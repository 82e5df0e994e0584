# The groups that can scale up. h100 and cpu learn their templates from their members; h100-half has none yet.
apiVersion: kubestow.io/v1alpha1
kind: NodeGroup
metadata: {name: h100}
spec:
  minSize: 1
  maxSize: 10
  hourlyCost: 55.0
  nodeSelector: {pool: h100}
---
apiVersion: kubestow.io/v1alpha1
kind: NodeGroup
metadata: {name: h100-half}
spec:
  minSize: 0
  maxSize: 10
  hourlyCost: 30.0
  nodeSelector: {pool: h100-half}
  template:
    node:
      metadata:
        labels: {pool: h100-half, topology.kubernetes.io/zone: zone-a, nvidia.com/gpu.product: H100}
      spec:
        taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
      status:
        capacity: {cpu: '64', memory: 512Gi, pods: '110', nvidia.com/gpu: '4'}
        allocatable: {cpu: '60', memory: 504Gi, pods: '110', nvidia.com/gpu: '4'}
    topology:
      attributes:
      - {name: topologyManagerPolicy, value: single-numa-node}
      - {name: topologyManagerScope, value: pod}
      - {name: cpuManagerPolicy, value: static}
      - {name: memoryManagerPolicy, value: None}
      zones:
      - name: node-0
        type: Node
        resources:
        - {name: cpu, capacity: '64', allocatable: '62', available: '62'}
        - {name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '4'}
---
apiVersion: kubestow.io/v1alpha1
kind: NodeGroup
metadata: {name: cpu}
spec:
  minSize: 1
  maxSize: 20
  hourlyCost: 0.7
  nodeSelector: {pool: cpu}
