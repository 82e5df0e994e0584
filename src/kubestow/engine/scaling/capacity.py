"""How many more copies of a pod fit."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from kubestow.api.pod import Pod
from kubestow.engine.handle import Handle
from kubestow.engine.numa import Certainty
from kubestow.engine.placing import Placer
from kubestow.engine.scaling.pods import successor


@dataclass
class Capacity:
    pod: Pod
    copies: Counter[str] = field(default_factory=Counter)
    """By node."""
    certainties: dict[str, Certainty] = field(default_factory=dict)
    """By node that takes any: that of its least certain copy."""
    stopped_by: dict[str, list[str]] = field(default_factory=dict)
    """By node: why it takes no more."""
    message: str = ""

    @property
    def first_to_run_out(self) -> str | None:
        """The commonest reason among the nodes that take any, or else among all."""
        reasons = Counter(reason for node in self.copies or self.stopped_by for reason in self.stopped_by.get(node, ()))
        return reasons.most_common(1)[0][0] if reasons else None

    @property
    def certainty(self) -> Certainty:
        return max(self.certainties.values(), key=list(Certainty).index, default=Certainty.EXACT)


def capacity(pod: Pod, handle: Handle, progress: Callable[[int], None] | None = None) -> Capacity:
    """Place copies, without preempting, until one finds no place. The snapshot is left as it was."""
    snapshot, result = handle.snapshot, Capacity(pod)
    if any(each.resource_claim_name for each in pod.spec.resource_claims) or any(
        each.persistent_volume_claim for each in pod.spec.volumes
    ):
        snapshot.warn("the copies share the claims that the pod names, and get none of their own", pod.key)
    placer, model = Placer(handle, preempt=False, diagnose=False), successor(pod)
    with snapshot.trial():
        for number in count():
            copy = snapshot.pod_info(successor(model, f"{pod.name}:{number}"))
            placement = placer.place(copy)
            if not placement.node:
                result.message = placement.message or ""
                result.stopped_by = handle.filter(copy).reasons_by_node()
                break
            result.copies[placement.node] += 1
            if placement.certainty is not Certainty.EXACT or placement.node not in result.certainties:
                result.certainties[placement.node] = placement.certainty
            if progress and number % 256 == 0:
                progress(number)
    return result
