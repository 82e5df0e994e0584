# A made-up cluster as it runs: three 8-GPU nodes with two NUMA nodes each, and three CPU nodes.
apiVersion: v1
kind: Node
metadata:
  name: h100-1
  creationTimestamp: '2026-01-05T09:00:00Z'
  labels: {kubernetes.io/hostname: h100-1, pool: h100, topology.kubernetes.io/zone: zone-a, nvidia.com/gpu.product: H100}
spec:
  taints:
  - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  capacity: {cpu: '96', memory: 1024Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '92', memory: 1016Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: h100-1}
attributes:
- {name: topologyManagerPolicy, value: single-numa-node}
- {name: topologyManagerScope, value: pod}
- {name: cpuManagerPolicy, value: static}
- {name: memoryManagerPolicy, value: None}
- {name: podHoldings, value: '{"embed-0-uid": {"0": {"cpu": "8", "nvidia.com/gpu": "1"}}, "embed-1-uid": {"1": {"cpu": "8",
    "nvidia.com/gpu": "1"}}}'}
zones:
- name: node-0
  type: Node
  resources:
  - {name: cpu, capacity: '48', allocatable: '46', available: '38'}
  - {name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '3'}
- name: node-1
  type: Node
  resources:
  - {name: cpu, capacity: '48', allocatable: '46', available: '38'}
  - {name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '3'}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-2
  creationTimestamp: '2026-01-05T09:00:00Z'
  labels: {kubernetes.io/hostname: h100-2, pool: h100, topology.kubernetes.io/zone: zone-a, nvidia.com/gpu.product: H100}
spec:
  taints:
  - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  capacity: {cpu: '96', memory: 1024Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '92', memory: 1016Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: h100-2}
attributes:
- {name: topologyManagerPolicy, value: single-numa-node}
- {name: topologyManagerScope, value: pod}
- {name: cpuManagerPolicy, value: static}
- {name: memoryManagerPolicy, value: None}
- {name: podHoldings, value: '{"pretrain-0-uid": {"0": {"cpu": "32", "nvidia.com/gpu": "4"}}, "rerank-0-uid": {"1": {"cpu":
    "16", "nvidia.com/gpu": "2"}}}'}
zones:
- name: node-0
  type: Node
  resources:
  - {name: cpu, capacity: '48', allocatable: '46', available: '14'}
  - {name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '0'}
- name: node-1
  type: Node
  resources:
  - {name: cpu, capacity: '48', allocatable: '46', available: '30'}
  - {name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '2'}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-3
  creationTimestamp: '2026-01-05T09:00:00Z'
  labels: {kubernetes.io/hostname: h100-3, pool: h100, topology.kubernetes.io/zone: zone-a, nvidia.com/gpu.product: H100}
spec:
  taints:
  - {key: nvidia.com/gpu, effect: NoSchedule}
status:
  capacity: {cpu: '96', memory: 1024Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '92', memory: 1016Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: h100-3}
attributes:
- {name: topologyManagerPolicy, value: single-numa-node}
- {name: topologyManagerScope, value: pod}
- {name: cpuManagerPolicy, value: static}
- {name: memoryManagerPolicy, value: None}
- {name: podHoldings, value: '{"pretrain-1-uid": {"0": {"cpu": "32", "nvidia.com/gpu": "4"}}, "pretrain-2-uid": {"1": {"cpu":
    "32", "nvidia.com/gpu": "4"}}}'}
zones:
- name: node-0
  type: Node
  resources:
  - {name: cpu, capacity: '48', allocatable: '46', available: '14'}
  - {name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '0'}
- name: node-1
  type: Node
  resources:
  - {name: cpu, capacity: '48', allocatable: '46', available: '14'}
  - {name: nvidia.com/gpu, capacity: '4', allocatable: '4', available: '0'}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  creationTimestamp: '2026-01-05T09:00:00Z'
  labels: {kubernetes.io/hostname: cpu-1, pool: cpu, topology.kubernetes.io/zone: zone-a}
status:
  capacity: {cpu: '16', memory: 64Gi, pods: '110'}
  allocatable: {cpu: '15', memory: 56Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-2
  creationTimestamp: '2026-01-05T09:00:00Z'
  labels: {kubernetes.io/hostname: cpu-2, pool: cpu, topology.kubernetes.io/zone: zone-b}
status:
  capacity: {cpu: '16', memory: 64Gi, pods: '110'}
  allocatable: {cpu: '15', memory: 56Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-3
  creationTimestamp: '2026-01-05T09:00:00Z'
  labels: {kubernetes.io/hostname: cpu-3, pool: cpu, topology.kubernetes.io/zone: zone-b}
status:
  capacity: {cpu: '16', memory: 64Gi, pods: '110'}
  allocatable: {cpu: '15', memory: 56Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: embed, namespace: ml}
spec:
  replicas: 2
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      containers:
      - name: embed
        image: registry.example/embed:1
        resources:
          limits: {cpu: '8', memory: 96Gi, nvidia.com/gpu: 1}
          requests: {cpu: '8', memory: 96Gi, nvidia.com/gpu: 1}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pretrain, namespace: ml}
spec:
  replicas: 3
  selector:
    matchLabels: {app: pretrain}
  template:
    metadata:
      labels: {app: pretrain}
    spec:
      containers:
      - name: pretrain
        image: registry.example/pretrain:1
        resources:
          limits: {cpu: '32', memory: 384Gi, nvidia.com/gpu: 4}
          requests: {cpu: '32', memory: 384Gi, nvidia.com/gpu: 4}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rerank, namespace: ml}
spec:
  replicas: 1
  selector:
    matchLabels: {app: rerank}
  template:
    metadata:
      labels: {app: rerank}
    spec:
      containers:
      - name: rerank
        image: registry.example/rerank:1
        resources:
          limits: {cpu: '16', memory: 192Gi, nvidia.com/gpu: 2}
          requests: {cpu: '16', memory: 192Gi, nvidia.com/gpu: 2}
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-0
  namespace: ml
  uid: embed-0-uid
  labels: {app: embed}
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: embed, controller: true}
spec:
  containers:
  - name: embed
    image: registry.example/embed:1
    resources:
      limits: {cpu: '8', memory: 96Gi, nvidia.com/gpu: 1}
      requests: {cpu: '8', memory: 96Gi, nvidia.com/gpu: 1}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  nodeName: h100-1
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-1
  namespace: ml
  uid: embed-1-uid
  labels: {app: embed}
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: embed, controller: true}
spec:
  containers:
  - name: embed
    image: registry.example/embed:1
    resources:
      limits: {cpu: '8', memory: 96Gi, nvidia.com/gpu: 1}
      requests: {cpu: '8', memory: 96Gi, nvidia.com/gpu: 1}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  nodeName: h100-1
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: pretrain-0
  namespace: ml
  uid: pretrain-0-uid
  labels: {app: pretrain}
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: pretrain, controller: true}
spec:
  containers:
  - name: pretrain
    image: registry.example/pretrain:1
    resources:
      limits: {cpu: '32', memory: 384Gi, nvidia.com/gpu: 4}
      requests: {cpu: '32', memory: 384Gi, nvidia.com/gpu: 4}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  nodeName: h100-2
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: rerank-0
  namespace: ml
  uid: rerank-0-uid
  labels: {app: rerank}
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: rerank, controller: true}
spec:
  containers:
  - name: rerank
    image: registry.example/rerank:1
    resources:
      limits: {cpu: '16', memory: 192Gi, nvidia.com/gpu: 2}
      requests: {cpu: '16', memory: 192Gi, nvidia.com/gpu: 2}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  nodeName: h100-2
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: pretrain-1
  namespace: ml
  uid: pretrain-1-uid
  labels: {app: pretrain}
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: pretrain, controller: true}
spec:
  containers:
  - name: pretrain
    image: registry.example/pretrain:1
    resources:
      limits: {cpu: '32', memory: 384Gi, nvidia.com/gpu: 4}
      requests: {cpu: '32', memory: 384Gi, nvidia.com/gpu: 4}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  nodeName: h100-3
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: pretrain-2
  namespace: ml
  uid: pretrain-2-uid
  labels: {app: pretrain}
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: pretrain, controller: true}
spec:
  containers:
  - name: pretrain
    image: registry.example/pretrain:1
    resources:
      limits: {cpu: '32', memory: 384Gi, nvidia.com/gpu: 4}
      requests: {cpu: '32', memory: 384Gi, nvidia.com/gpu: 4}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  nodeName: h100-3
status: {phase: Running}
