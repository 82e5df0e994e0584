"""Instance types as nodes: the built-in table, allocatable resources, NUMA layouts, labels and prices."""
