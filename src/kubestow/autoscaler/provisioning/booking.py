"""Where a request's room is booked. That is stored in its status, so a restart loses nothing."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat

from kubestow.api.pod import Pod
from kubestow.autoscaler.provisioning.placeholders import OpenRequest

_MOST_CHARACTERS = 32768  # of a value in provisioningClassDetails

BookedPod = tuple[Pod, str]
"""A placeholder and its node, which is empty if it is not known."""


def details_of(request: OpenRequest, nodes: Mapping[str, str]) -> dict[str, str]:
    """For each pod set, `NODE=COUNT,` for as many of its nodes as may be stored. `nodes` is by the pods' keys."""
    details = {}
    for number, pods in enumerate(request.pod_sets):
        text = "".join(f"{node}={count}," for node, count in Counter(nodes[pod.key] for pod in pods).items())
        details[_key(number)] = text[:_MOST_CHARACTERS].rpartition(",")[0]
    return details


def unconsumed(request: OpenRequest) -> list[BookedPod]:
    """Those that no consumer has taken. Each takes one of its own size and on its own node, if there is one."""
    slots: dict[str, BookedPod] = {}
    for number, pods in enumerate(request.pod_sets):
        text = request.stored.status.provisioning_class_details.get(_key(number), "")
        nodes = chain(*(repeat(node, min(count, len(pods))) for node, count in _counts(text)), repeat(""))
        slots |= {pod.key: (pod, node) for pod, node in zip(pods, nodes, strict=False)}
    left = request.consumers
    for by_size, by_node in ((True, True), (True, False), (False, True), (False, False)):
        free: dict[object, list[str]] = {}
        for key, (pod, node) in slots.items() if left else ():
            free.setdefault((by_size and _size(pod), by_node and node), []).append(key)
        consumers, left = left, []
        for pod in consumers:
            if keys := free.get((by_size and _size(pod), by_node and pod.spec.node_name)):
                del slots[keys.pop()]
            else:
                left.append(pod)
    return list(slots.values())


def without_consumed(request: OpenRequest) -> OpenRequest:
    left = {pod.key for pod, _ in unconsumed(request)}
    return replace(request, pod_sets=[[pod for pod in pods if pod.key in left] for pods in request.pod_sets])


def _key(number: int) -> str:
    return f"podSet{number}Nodes"


def _counts(text: str) -> list[tuple[str, int]]:
    counts = []
    for node, _, count in (each.partition("=") for each in text.split(",")):
        with suppress(ValueError):
            counts.append((node, max(0, int(count))))
    return counts


def _size(pod: Pod) -> tuple[object, ...]:
    return tuple(frozenset((k, v.milli) for k, v in each.resources.requests.items()) for each in pod.spec.containers)
