"""The commonest case: the Topology Manager merges hints once for the pod, which fits on one NUMA node.

It answers only where `AdmissionRun` would answer the same, and in a fraction of the time.
"""

from collections.abc import Sequence
from functools import lru_cache

from kubestow.engine.numa.bounds import exactly
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import UNGROUPED, Holding, NumaLayout, NumaState, Share, TopologyPolicy, interned

NO_NUMA_NODE = -1


def fast_path_numa_node(state: NumaState, pod_request: PodRequest) -> int | None:
    """The pod's predicted NUMA node, NO_NUMA_NODE if the merge fails, or None if the fast path does not apply."""
    layout = state.layout
    applies, has_memory, needs_one_numa_node = _classify(layout, pod_request)
    if not applies:
        return None
    numa_nodes: Sequence[int] = range(layout.size)
    for name, amount in pod_request.peak().items():
        free = state.account_of[name].predicted
        numa_nodes = [numa_node for numa_node in numa_nodes if free[numa_node] >= amount]
    for numa_node in numa_nodes:
        if not has_memory or state.predicted_groups[numa_node] in (UNGROUPED, 1 << numa_node):
            return numa_node
    # If the Memory Manager has no hints, the merge ignores it and may still succeed.
    return NO_NUMA_NODE if needs_one_numa_node and not has_memory else None


@lru_cache(maxsize=1 << 12)
def _classify(layout: NumaLayout, pod_request: PodRequest) -> tuple[bool, bool, bool]:
    """Whether the fast path applies, the pod has pinned memory, and only a single NUMA node would be admitted."""
    one_merge = not any(container.is_init or container.is_sidecar for container in pod_request.containers) and (
        layout.pod_scope or len(pod_request.containers) == 1
    )
    largest = {name: max(layout.capacity_of[name][:-1]) for name in pod_request.peak()}
    with_affinity = all(largest[name] and not layout.capacity_of[name][-1] for name in largest)
    applies = one_merge and with_affinity and layout.policy != TopologyPolicy.NONE
    narrow = layout.policy == TopologyPolicy.RESTRICTED and any(
        amount <= largest[n] for n, amount in pod_request.peak().items()
    )
    return (
        applies and not layout.full_pcpus_only and not layout.distances,
        any(map(is_memory, pod_request.peak())),
        narrow or layout.policy == TopologyPolicy.SINGLE_NUMA_NODE,
    )


def allocate_on(state: NumaState, pod_request: PodRequest, numa_node: int) -> tuple[NumaState, Holding]:
    """The state with the whole pod in one NUMA node."""
    holding = _holding(pod_request, numa_node, state.layout.size + 1)
    after = state.adjusted(holding, +1)
    if holding.pins:
        groups = tuple(
            [1 << numa_node if at == numa_node else group for at, group in enumerate(state.predicted_groups)]
        )
        after = after.replace(groups=tuple([frozenset((group,)) for group in groups]), predicted_groups=groups)
    return interned(after), holding


@lru_cache(maxsize=1 << 12)
def _holding(pod_request: PodRequest, numa_node: int, slots: int) -> Holding:
    def share(amount: int) -> Share:
        bounds = exactly([amount if at == numa_node else 0 for at in range(slots)])
        return Share(bounds, bounds.low)

    shares = tuple([(name, share(amount)) for name, amount in pod_request.peak().items()])
    return Holding(shares, share(1) if any(map(is_memory, pod_request.peak())) else None)
