"""The labels that a NodePool's requirements leave open, and that Karpenter sets to what a pod asks for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, product

from kubestow.api.cluster import Cluster
from kubestow.api.node import ZONE
from kubestow.api.pod import PodSpec
from kubestow.api.selectors import Requirement, Requirements, equal_to

_MOST_CHOICES = 64
_MADE_UP_ZONES = ["zone-a", "zone-b", "zone-c"]


def label_choices(
    keys: Sequence[str], requirements: Requirements, cluster: Cluster, members: Iterable[Mapping[str, str]]
) -> list[dict[str, str]]:
    """The sets of values that a new node may get, those that pods or members have first."""
    if not keys:
        return [{}]
    specs = _waiting_specs(cluster)
    wanted = [*(each for spec in specs for each in node_requirements(spec)), *chain(*map(equal_to, members))]
    values = [_values([each for each in requirements if each.key == key], wanted) for key in keys]
    return [
        {key: value for key, value in zip(keys, choice, strict=True) if value is not None}
        for choice in islice(product(*values), _MOST_CHOICES)
    ]


def zones_for_pods(cluster: Cluster) -> list[str]:
    """Where nothing else tells the zones: those that pods name, and made-up ones if pods need several."""
    specs = _waiting_specs(cluster)
    rules = (each for spec in specs for each in node_requirements(spec) if (each.key, each.operator) == (ZONE, "In"))
    named = sorted({value for each in rules for value in each.values})
    return named + _MADE_UP_ZONES[len(named) :] if any(ZONE in topology_keys(spec) for spec in specs) else named


def node_requirements(spec: PodSpec) -> Iterator[Requirement]:
    """Of its selector, and of all terms of its required affinity."""
    yield from equal_to(spec.node_selector)
    required = spec.affinity.node_affinity.required
    for term in required.node_selector_terms if required else ():
        yield from term.match_expressions


def topology_keys(spec: PodSpec) -> set[str]:
    terms = spec.affinity.pod_affinity.required + spec.affinity.pod_anti_affinity.required
    return {term.topology_key for term in terms} | {each.topology_key for each in spec.topology_spread_constraints}


def _waiting_specs(cluster: Cluster) -> list[PodSpec]:
    pods = chain(cluster.pending.values(), *(each.new for each in cluster.rollouts))
    return list({id(pod.spec): pod.spec for pod in pods}.values())


def _values(own: Sequence[Requirement], wanted: Iterable[Requirement]) -> list[str | None]:
    named = [
        value for each in (*wanted, *own) if each.key == own[0].key and each.operator == "In" for value in each.values
    ]
    bounds = [str(int(each.values[0]) + step) for each in own if each.operator in ("Gt", "Lt") for step in (1, -1)]
    found = [value for value in dict.fromkeys([None, *named, *bounds]) if all(each.accepts(value) for each in own)]
    return found or ["any"]
