"""What `explain` adds for pods that do not stand alone."""

from collections.abc import Iterable

from kubestow.api.gang import GangName
from kubestow.api.meta import signature
from kubestow.api.pod import Pod
from kubestow.engine.scheduling.explain import Explanation
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import FitError, Placer, with_gangs


def one_of_each_shape(pods: Iterable[Pod]) -> list[Pod]:
    """Affinity to pods is left aside, since it often differs only in the name of a group."""
    shapes: dict[bytes, Pod] = {}
    for pod in pods:
        spec = pod.spec
        needs = [each.resources for each in (*spec.init_containers, *spec.containers)], spec.resources
        nodes = spec.node_selector, spec.affinity.node_affinity, spec.tolerations
        shapes.setdefault(signature((needs, nodes, spec.resource_claims)), pod)
    return list(shapes.values())


class GangJudge:
    """A pod that fits alone still fails if its gang, with the other `waiting` members, does not start."""

    def __init__(self, handle: Handle, waiting: Iterable[Pod]) -> None:
        self._handle, snapshot = handle, handle.snapshot
        entries = with_gangs([pod for pod in waiting if pod.key not in snapshot.pod_rows], snapshot)
        self._gangs = {pod.key: entry for entry in entries if not isinstance(entry, Pod) for pod in entry[1]}
        self._failures: dict[GangName, FitError | None] = {}

    def judge(self, explanation: Explanation) -> None:
        if explanation.failure or explanation.pod.key not in self._gangs:
            return
        gang, members = self._gangs[explanation.pod.key]
        if gang.name not in self._failures:
            with self._handle.snapshot.trial():
                self._failures[gang.name] = Placer(self._handle, preempt=False).place_gang(gang, members)[0].failure
        if failure := self._failures[gang.name]:
            explanation.failure, explanation.best = failure, None
