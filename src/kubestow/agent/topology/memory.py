"""Which NUMA node each pod's pinned memory counts against."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kubestow.agent.topology.checkpoints import MemoryManagerState
from kubestow.agent.topology.holdings import Block, MemoryByNode, PodRef

_MemoryPool = Counter[tuple[int, str]]


def split_memory(
    pods: Mapping[PodRef, Sequence[Block]], allocatable: MemoryByNode, state: MemoryManagerState | None
) -> dict[PodRef, MemoryByNode]:
    """Divide the blocks over their NUMA nodes.

    A block has no recorded split, but the checkpoint has each node's total. So the blocks divide up those totals,
    less what the kubelet will release before its next admission. Without a checkpoint they fill the lowest node
    first, as the kubelet does.
    """
    blocks = sorted(((block, pod) for pod, held in pods.items() for block in held), key=_narrowest)
    pool = _pool(state.used if state else allocatable)
    if state:
        recorded = Counter(block for held in state.pods.values() for block in held)
        for stale in (recorded - Counter(block for block, _ in blocks)).elements():
            _take(pool, stale.resource, stale.size, stale.numa_nodes)
    shares: dict[PodRef, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    short = []
    for block, pod in blocks:
        taken = _take(pool, block.resource, block.size, block.numa_nodes)
        short.append((pod, block.resource, block.size - sum(taken.values())))
        for node, size in taken.items():
            shares[pod][node][block.resource] += size
    # Releasing a multi-NUMA block lowers the lowest node's total, even where a single-NUMA block had raised it.
    for pod, resource, missing in short if state else ():
        for node, size in _take(pool, resource, missing, sorted(allocatable)).items():
            shares[pod][node][resource] += size
    return {pod: {node: dict(amounts) for node, amounts in nodes.items()} for pod, nodes in shares.items()}


def memory_groups(blocks: Iterable[Block], state: MemoryManagerState | None) -> dict[int, tuple[int, ...]]:
    """For each NUMA node that has a block, the NUMA nodes of its group. A group can outlive the block that made it."""
    groups = {node: block.numa_nodes for block in blocks for node in block.numa_nodes}
    return {node: state.groups.get(node, group) for node, group in groups.items()} if state else groups


def _narrowest(entry: tuple[Block, PodRef]) -> tuple[int, Block, PodRef]:
    return len(entry[0].numa_nodes), *entry


def _pool(memory: MemoryByNode) -> _MemoryPool:
    return Counter({(node, name): size for node, sizes in memory.items() for name, size in sizes.items()})


def _take(pool: _MemoryPool, resource: str, size: int, nodes: Iterable[int]) -> dict[int, int]:
    taken = {}
    for node in nodes:
        if part := min(size, pool[node, resource]):
            taken[node] = part
            pool[node, resource] -= part
            size -= part
    return taken
