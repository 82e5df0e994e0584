"""The names of a NodeResourceTopology's attributes, which the agent writes and the engine reads."""

TOPOLOGY_MANAGER_POLICY = "topologyManagerPolicy"
TOPOLOGY_MANAGER_SCOPE = "topologyManagerScope"
TOPOLOGY_MANAGER_POLICY_OPTIONS = "topologyManagerPolicyOptions"
TOPOLOGY_MANAGER_MAX_NUMA_NODES = "topologyManagerMaxNUMANodes"
CPU_MANAGER_POLICY = "cpuManagerPolicy"
CPU_MANAGER_POLICY_OPTIONS = "cpuManagerPolicyOptions"
MEMORY_MANAGER_POLICY = "memoryManagerPolicy"
THREADS_PER_CORE = "threadsPerCore"
CPUS_PER_UNCORE_CACHE = "cpusPerUncoreCache"
POD_LEVEL_RESOURCE_MANAGERS = "podLevelResourceManagers"
UNLOCATED_RESOURCES = "unlocatedResources"
POD_HOLDINGS = "podHoldings"

# Attributes of a zone.
SOCKET = "socket"
MEMORY_GROUP = "memoryGroup"
