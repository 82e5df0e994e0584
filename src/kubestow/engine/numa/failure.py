"""The point at which a predicted admission fails, and words for its amounts."""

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
    """With what the pod's init containers have left behind."""
    spare: Counts
    width: int
    """How many zones it takes on an empty machine; 0 for devices that are in no zone."""
    fitting: int
    """The family of masks that hold it."""


class AdmissionFailure:
    def __init__(self, machine: NumaState, pod_request: PodRequest, course: AdmissionRun) -> None:
        self.machine, self.pod_request, self.course = machine, pod_request, course
        self.ask, self.path = course.last_ask, course.last_path
        amounts = self.ask.amounts if self.ask else pod_amounts(pod_request)
        memory = [each for each in amounts if is_memory(each[0])]
        self.needs = []
        for name, amount in amounts:
            usable, spare, _ = self.path.pools[name]
            free = usable.low
            if is_memory(name):
                free = tuple([each + self.path.reusable(name, 1 << zone) for zone, each in enumerate(free)])
                width = course.managers.memory_offer(self.path, memory).width
                fitting = course.managers.memory_offer(self.path, [(name, amount)]).sure
            else:
                offer = course.managers.offer(self.path, name, amount)
                width, fitting = (offer.width, offer.sure) if offer else (0, -1)
            self.needs.append(Need(name, amount, free, spare.low, width, fitting))
        single = machine.layout.policy == TopologyPolicy.SINGLE_NUMA_NODE
        self.width = 1 if single else max(1, *[need.width for need in self.needs])
        """Over how many zones the kubelet would spread it."""


def shown(name: str, amount: int) -> str:
    return format_amount(name, amount * unit(name))


def spelt(amounts: Mapping[str, int]) -> str:
    return listed([f"{shown(name, amount)} {name}" for name, amount in amounts.items()])


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def nodes(numa_ids: Sequence[int]) -> str:
    return f"NUMA node{'s' if len(numa_ids) > 1 else ''} {listed([str(each) for each in numa_ids])}"
