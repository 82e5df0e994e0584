# A made-up cluster as it runs: 8-GPU nodes with two NUMA nodes each, three in rack r1 and one in r2.
# Small inference pods hold one GPU on each NUMA node of r1-a and r1-b.
apiVersion: v1
kind: Node
metadata:
  name: r1-a
  labels: {kubernetes.io/hostname: r1-a, example.com/rack: r1}
status:
  allocatable: {cpu: '96', memory: 1024Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: r1-a}
attributes:
- {name: topologyManagerPolicy, value: single-numa-node}
- {name: topologyManagerScope, value: pod}
- {name: cpuManagerPolicy, value: none}
- {name: memoryManagerPolicy, value: None}
- {name: podHoldings, value: '{"embed-0": {"0": {"nvidia.com/gpu": "1"}}, "embed-1": {"1": {"nvidia.com/gpu": "1"}}}'}
zones:
- name: node-0
  type: Node
  resources: [{name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '3'}]
- name: node-1
  type: Node
  resources: [{name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '3'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-0
  namespace: ml
  uid: embed-0
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, controller: true}]
spec:
  nodeName: r1-a
  containers: [{name: embed, image: embed, resources: {requests: {nvidia.com/gpu: '1'}, limits: {nvidia.com/gpu: '1'}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-1
  namespace: ml
  uid: embed-1
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, controller: true}]
spec:
  nodeName: r1-a
  containers: [{name: embed, image: embed, resources: {requests: {nvidia.com/gpu: '1'}, limits: {nvidia.com/gpu: '1'}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Node
metadata:
  name: r1-b
  labels: {kubernetes.io/hostname: r1-b, example.com/rack: r1}
status:
  allocatable: {cpu: '96', memory: 1024Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: r1-b}
attributes:
- {name: topologyManagerPolicy, value: single-numa-node}
- {name: topologyManagerScope, value: pod}
- {name: cpuManagerPolicy, value: none}
- {name: memoryManagerPolicy, value: None}
- {name: podHoldings, value: '{"embed-2": {"0": {"nvidia.com/gpu": "1"}}, "embed-3": {"1": {"nvidia.com/gpu": "1"}}}'}
zones:
- name: node-0
  type: Node
  resources: [{name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '3'}]
- name: node-1
  type: Node
  resources: [{name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '3'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-2
  namespace: ml
  uid: embed-2
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, controller: true}]
spec:
  nodeName: r1-b
  containers: [{name: embed, image: embed, resources: {requests: {nvidia.com/gpu: '1'}, limits: {nvidia.com/gpu: '1'}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-3
  namespace: ml
  uid: embed-3
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, controller: true}]
spec:
  nodeName: r1-b
  containers: [{name: embed, image: embed, resources: {requests: {nvidia.com/gpu: '1'}, limits: {nvidia.com/gpu: '1'}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Node
metadata:
  name: r1-c
  labels: {kubernetes.io/hostname: r1-c, example.com/rack: r1}
status:
  allocatable: {cpu: '96', memory: 1024Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: r1-c}
attributes:
- {name: topologyManagerPolicy, value: single-numa-node}
- {name: topologyManagerScope, value: pod}
- {name: cpuManagerPolicy, value: none}
- {name: memoryManagerPolicy, value: None}
- {name: podHoldings, value: '{}'}
zones:
- name: node-0
  type: Node
  resources: [{name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '4'}]
- name: node-1
  type: Node
  resources: [{name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '4'}]
---
apiVersion: v1
kind: Node
metadata:
  name: r2-a
  labels: {kubernetes.io/hostname: r2-a, example.com/rack: r2}
status:
  allocatable: {cpu: '96', memory: 1024Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions: [{type: Ready, status: 'True'}]
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: r2-a}
attributes:
- {name: topologyManagerPolicy, value: single-numa-node}
- {name: topologyManagerScope, value: pod}
- {name: cpuManagerPolicy, value: none}
- {name: memoryManagerPolicy, value: None}
- {name: podHoldings, value: '{"embed-4": {"0": {"nvidia.com/gpu": "1"}}}'}
zones:
- name: node-0
  type: Node
  resources: [{name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '3'}]
- name: node-1
  type: Node
  resources: [{name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '4'}]
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-4
  namespace: ml
  uid: embed-4
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, controller: true}]
spec:
  nodeName: r2-a
  containers: [{name: embed, image: embed, resources: {requests: {nvidia.com/gpu: '1'}, limits: {nvidia.com/gpu: '1'}}}]
status: {phase: Running}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: embed, namespace: ml, uid: embed}
spec:
  replicas: 5
  template:
    spec:
      containers: [{name: embed, image: embed, resources: {limits: {nvidia.com/gpu: '1'}}}]
