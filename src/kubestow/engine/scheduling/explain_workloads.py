"""What `explain` adds for pods that do not stand alone."""

from collections.abc import Iterable

from kubestow.api.meta import signature
from kubestow.api.pod import Pod
from kubestow.engine.scheduling.explain import Explanation
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placer, with_gangs


def one_of_each_shape(pods: Iterable[Pod]) -> list[Pod]:
    """Affinity to pods is left aside, since it often differs only in the name of a group."""
    shapes: dict[bytes, Pod] = {}
    for pod in pods:
        spec = pod.spec
        needs = [each.resources for each in (*spec.init_containers, *spec.containers)], spec.resources
        nodes = spec.node_selector, spec.affinity.node_affinity, spec.tolerations
        shapes.setdefault(signature((needs, nodes, spec.resource_claims)), pod)
    return list(shapes.values())


def judge_gangs(handle: Handle, explanations: list[Explanation], waiting: list[Pod]) -> None:
    """A pod that fits alone still fails if its gang, with the other `waiting` members, does not start."""
    snapshot, by_key = handle.snapshot, {each.pod.key: each for each in explanations if not each.failure}
    for entry in with_gangs([pod for pod in waiting if pod.key not in snapshot.pod_rows], snapshot):
        if isinstance(entry, Pod) or not (own := [by_key[pod.key] for pod in entry[1] if pod.key in by_key]):
            continue
        with snapshot.trial():
            first = Placer(handle, preempt=False).place_gang(*entry)[0]
        for each in own if first.failure else ():
            each.failure, each.best = first.failure, None
