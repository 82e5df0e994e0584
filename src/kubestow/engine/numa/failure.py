"""The point at which a predicted admission fails, and the formatting of its amounts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubestow.api.resources import format_amount
from kubestow.engine.numa.bounds import Counts
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import NumaState, TopologyPolicy, unit
from kubestow.engine.numa.topology_manager import AdmissionRun, pod_amounts


class Need(NamedTuple):
    name: str
    amount: int
    free: Counts
    """Including what can be reused from the pod's init containers."""
    reusable: Counts
    width: int
    """How many NUMA nodes a preferred hint has; 0 for devices without NUMA affinity."""
    fitting: int
    """The set of the masks that have enough free."""


class AdmissionFailure:
    def __init__(self, state: NumaState, pod_request: PodRequest, run: AdmissionRun) -> None:
        self.state, self.pod_request, self.run = state, pod_request, run
        self.container, self.path = run.last_container, run.last_path
        amounts = self.container.amounts if self.container else pod_amounts(pod_request)
        memory = [each for each in amounts if is_memory(each[0])]
        self.needs = []
        for name, amount in amounts:
            usable, reusable, _ = self.path.pools[name]
            free = usable.low
            if is_memory(name):
                free = tuple([each + self.path.reusable(name, 1 << numa_node) for numa_node, each in enumerate(free)])
                width = run.managers.memory_hints(self.path, memory).width
                fitting = run.managers.memory_hints(self.path, [(name, amount)]).sure
            else:
                hints = run.managers.topology_hints(self.path, name, amount)
                width, fitting = (hints.width, hints.sure) if hints else (0, -1)
            self.needs.append(Need(name, amount, free, reusable.low, width, fitting))
        single = state.layout.policy == TopologyPolicy.SINGLE_NUMA_NODE
        self.width = 1 if single else max(1, *[need.width for need in self.needs])
        """Over how many NUMA nodes the kubelet would spread the request."""


def format_count(name: str, amount: int) -> str:
    return format_amount(name, amount * unit(name))


def format_counts(amounts: Mapping[str, int]) -> str:
    return listed([f"{format_count(name, amount)} {name}" for name, amount in amounts.items()])


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def format_numa_nodes(numa_ids: Sequence[int]) -> str:
    return f"NUMA node{'s' if len(numa_ids) > 1 else ''} {listed([str(each) for each in numa_ids])}"
