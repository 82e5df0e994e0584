"""The `pack` strategy: what a placement costs, counted in GPUs that will never be used.

- `mix` gathers the sizes of the GPU pods seen so far.
- `leftovers` works out how much of a node, a NUMA node or a device stays empty when such pods go on arriving.
- `forecast` holds those tables for one kind of GPU.
- `counted` and `claimed` describe a node's GPUs before and after a pod, for extended resources and for DRA.
- `outlook` adds it all up, with a price on the room that is running short for large or choosy pods.
"""
