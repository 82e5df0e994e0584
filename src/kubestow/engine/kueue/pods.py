"""An admitted workload's pending pods, with the node selectors and tolerations that Kueue gives them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kubestow.api.kueue.objects import ResourceFlavor
from kubestow.api.pod import Pod, PodSpec
from kubestow.engine.kueue.queues import PodSetGrant

_NONE: dict[str, str] = {}


class AdmittedPod(NamedTuple):
    pod: Pod
    domain: Mapping[str, str]
    """The labels of its topology domain, if it is assigned to one."""


def admitted_pods(grant: PodSetGrant, flavors: Mapping[str, ResourceFlavor]) -> Iterator[AdmittedPod]:
    """Pods go to the domains in the order of their indexes."""
    own = [flavors[name].spec for name in dict.fromkeys(grant.flavors.values()) if name in flavors]
    labels = {key: value for each in own for key, value in each.node_labels.items()}
    tolerations = [toleration for each in own for toleration in each.tolerations]
    pending = [pod for pod in grant.pod_set.pods if not pod.spec.node_name]
    domains = _domains(pending, grant)
    specs: dict[tuple[int, int], PodSpec] = {}  # replicas share them
    for pod in pending:
        spec, domain = pod.spec, domains.get(pod.key, _NONE)
        if (key := (id(spec), id(domain))) not in specs:
            specs[key] = spec.replace(
                node_selector=labels | spec.node_selector | domain,
                tolerations=(*spec.tolerations, *(each for each in tolerations if each not in spec.tolerations)),
            )
        yield AdmittedPod(pod.replace(spec=specs[key]), domain)


def _domains(pods: list[Pod], grant: PodSetGrant) -> dict[str, dict[str, str]]:
    """By key. A pod that Kueue has sent to a domain already stays there."""
    if not grant.domains:
        return {}
    levels = list(grant.domains[0][0])
    seats = {tuple(labels.values()): [labels] * min(count, len(pods)) for labels, count in grant.domains}
    found = {}
    for pod in pods:
        if own := seats.get(tuple(pod.spec.node_selector.get(level, "") for level in levels)):
            found[pod.key] = own.pop()
    others = [pod.key for pod in pods if pod.key not in found]
    return found | dict(zip(others, (labels for own in seats.values() for labels in own), strict=False))
