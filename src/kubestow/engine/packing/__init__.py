"""The `pack` strategy: what a placement costs, counted in GPUs that will never be used.

- `workload_mix` gathers the sizes of the GPU pods seen so far.
- `fragmentation` computes how much of a node, a NUMA node or a device stays unused if such pods keep arriving.
- `tables` holds those results for one GPU type.
- `extended_resources` and `dra_devices` describe a node's free GPUs before and after a pod.
- `scarcity` prices the capacity that is running short for pods with several GPUs or with node constraints.
- `cost` adds it all up.
"""
