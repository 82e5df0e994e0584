"""From a NodeResourceTopology and a node's pods to a `NumaState`: which pods it covers, and what the others hold."""

from collections.abc import Sequence
from typing import NamedTuple

from kubestow.api.fingerprint import FINGERPRINT, FINGERPRINT_METHOD, fingerprint
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import Node
from kubestow.api.nrt_attributes import POD_HOLDINGS
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa.admission import charge, managed
from kubestow.engine.numa.bounds import Counts, either, exactly, minus, nothing
from kubestow.engine.numa.evidence import arrival, doubts_from_rejections, with_whole_cores
from kubestow.engine.numa.masks import nonzero, numa_nodes_of, total
from kubestow.engine.numa.nrt import ParsedTopology, parse, parse_holdings
from kubestow.engine.numa.nrt_settings import UnusableError, facts_of
from kubestow.engine.numa.pod_request import ContainerRequest, PodRequest, is_memory, pod_request_of
from kubestow.engine.numa.reported import (
    Holders,
    PodsMatch,
    believed_state,
    empty_state,
    in_groups,
    reported_state,
    requested_amounts,
)
from kubestow.engine.numa.state import UNGROUPED, Holding, NumaLayout, NumaState, Share, interned

_OLD_FINGERPRINT = "topology.node.k8s.io/fingerprint"
_PER_POD = (POD_HOLDINGS, FINGERPRINT, FINGERPRINT_METHOD)
_EXCLUSIVE = "with-exclusive-resources"


class TopologyState(NamedTuple):
    state: NumaState | None
    """None when the policy is unknown or the object cannot be used; a warning then says why."""
    holdings: dict[str, Holding]
    """By `pod.key`, for the pods whose NUMA nodes are known."""
    warnings: list[str]


class ReportedPod(NamedTuple):
    """A pod that a report covers, as the arguments of `release`."""

    pod_request: PodRequest
    holding: Holding | None


class Coverage(NamedTuple):
    """The state that a report shows, and the pods that it covers. No other pod is charged."""

    state: NumaState
    pods: dict[str, ReportedPod]
    """By pod UID."""


def read_topology(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> TopologyState:
    """The state of a node that publishes its topology. `pods` are those bound to it, and those that it has rejected."""
    try:
        report = _parse(topology, node, pods)
        warnings = list(report.warnings)
        state, holdings = _read(topology, report, pods, warnings)
        if doubts := tuple(doubts_from_rejections(state, pods)):
            state = interned(state.replace(doubts=(*doubts, *state.doubts)))
    except UnusableError as error:
        return _unusable(error)
    return TopologyState(state, holdings, warnings)


def _read(
    topology: NodeResourceTopology, report: ParsedTopology, pods: Sequence[Pod], warnings: list[str]
) -> tuple[NumaState, dict[str, Holding]]:
    holders = _holders(report.layout, pods)
    settings = {each.name: each.value for each in topology.attributes if each.name in _PER_POD}
    if POD_HOLDINGS in settings:
        try:
            return _with_holdings(report, parse_holdings(settings[POD_HOLDINGS], report.layout), holders)
        except ValueError as error:
            warnings.append(f"{POD_HOLDINGS} is ignored: {error}")
    published, method = _fingerprint(topology, warnings)
    missing = _missing(report.layout, published, method, pods, holders) if published else set()
    if missing is None:
        return _with_unknown_coverage(report, holders)
    match = PodsMatch.MATCHED if published else PodsMatch.ASSUMED if pods else PodsMatch.NO_PODS
    state = reported_state(report, [each for each in holders if each[0].key not in missing], match, warnings)
    return _charged(state, [each for each in holders if each[0].key in missing], {})


def replay_topology(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> TopologyState:
    """The state of a node that has only a template's topology: its pods are admitted again, oldest first."""
    try:
        report = _parse(topology, node, pods)
    except UnusableError as error:
        return _unusable(error)
    state = empty_state(report._replace(layout=report.layout.replace(assumed=True)))
    return TopologyState(*_charged(state, _holders(state.layout, pods), {}), list(report.warnings))


def read_listed(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> Coverage | None:
    """The coverage by `podHoldings`, even of pods that are not in `pods`. None if it is absent or invalid."""
    report = _parse(topology, node, pods)
    pod_requests = {pod.metadata.uid: pod_request for pod, pod_request in _holders(report.layout, pods)}
    try:
        listed = parse_holdings({each.name: each.value for each in topology.attributes}[POD_HOLDINGS], report.layout)
        for uid in listed.keys() - pod_requests.keys():
            pod_requests[uid] = PodRequest(
                (ContainerRequest("", tuple([(name, sum(counts)) for name, counts in listed[uid].items()])),)
            )
        holders = [(Pod(ObjectMeta(uid, uid=uid)), pod_requests[uid]) for uid in listed]
        state, holdings = _with_holdings(report, listed, holders)
    except (KeyError, ValueError):
        return None
    return Coverage(state, {uid: ReportedPod(pod_requests[uid], holdings[uid]) for uid in listed})


def read_covering(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> Coverage:
    """The coverage of a usable report, assuming that it was made with exactly these pods on the node."""
    report = _parse(topology, node, pods)
    holders = _holders(report.layout, pods)
    state = interned(reported_state(report, holders, PodsMatch.ASSUMED, []))
    return Coverage(state, {pod.metadata.uid: ReportedPod(pod_request, None) for pod, pod_request in holders})


def has_fingerprint(topology: NodeResourceTopology) -> bool:
    return _fingerprint(topology, [])[0] is not None


def fingerprinted(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> list[Pod] | None:
    """The pods whose names give a usable report's fingerprint. None if it has none, or if it does not match."""
    layout, (published, method) = _parse(topology, node, ()).layout, _fingerprint(topology, [])
    missing = _missing(layout, published, method, pods, _holders(layout, pods)) if published else None
    return None if missing is None else [pod for pod in pods if pod.key not in missing]


def _fingerprint(topology: NodeResourceTopology, warnings: list[str]) -> tuple[str | None, str]:
    settings = {each.name: each.value for each in topology.attributes}
    published = settings.get(FINGERPRINT) or topology.metadata.annotations.get(_OLD_FINGERPRINT)
    method = settings.get(FINGERPRINT_METHOD) or "all"
    if published and (method not in ("all", _EXCLUSIVE) or not published.startswith("pfp0v001")):
        warnings.append("the pod fingerprint is of an unknown version or method and is ignored")
        published = None
    return published or None, method


def _parse(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> ParsedTopology:
    attributes = tuple([each for each in topology.attributes if each.name not in _PER_POD])
    report = parse(attributes, topology.topology_policies, topology.zones, facts_of(node))
    if report.layout.complete:
        return report
    # Only the Resource Topology Exporter leaves pods without exclusive resources out of its fingerprint.
    charges_each = _fingerprint(topology, [])[1] == _EXCLUSIVE
    return report._replace(layout=with_whole_cores(report.layout, pods), charges_each=charges_each)


def _unusable(error: UnusableError) -> TopologyState:
    return TopologyState(None, {}, [f"the NodeResourceTopology is not used: {error}"])


def _holders(layout: NumaLayout, pods: Sequence[Pod]) -> Holders:
    """The pods that hold something here, oldest first."""
    pod_requests = [(pod, pod_request_of(pod.spec)) for pod in sorted(pods, key=arrival) if not pod.finished]
    return [
        (pod, mine)
        for pod, pod_request in pod_requests
        if pod_request and (mine := managed(layout, pod_request)).containers
    ]


def _charged(state: NumaState, holders: Holders, holdings: dict[str, Holding]) -> tuple[NumaState, dict[str, Holding]]:
    for pod, pod_request in holders:
        state, holdings[pod.key] = charge(state, pod_request)
    return interned(state), holdings


def _with_holdings(
    report: ParsedTopology, listed: dict[str, dict[str, Counts]], holders: Holders
) -> tuple[NumaState, dict[str, Holding]]:
    """Move what each listed pod holds from `reported` to `charged`, and charge the others on top."""
    holdings, used = {}, dict(report.used)
    for pod, pod_request in holders:
        if (held := listed.get(pod.metadata.uid)) is not None:
            holdings[pod.key] = _listed_holding(report, held, pod_request)
            used |= {name: minus(used[name], counts) for name, counts in held.items()}
    if any(each < 0 for counts in used.values() for each in counts):
        raise ValueError("its pods hold more than the zones have in use")
    state = believed_state(report._replace(used=used))
    memory = [counts for name, counts in used.items() if is_memory(name)]
    kept = [group if any(total(counts, group) for counts in memory) else UNGROUPED for group in report.spans]
    state = state.replace(reported_groups=tuple(kept))
    for holding in holdings.values():
        state = state.adjusted(holding, +1)
    return _charged(state, [each for each in holders if each[0].key not in holdings], holdings)


def _listed_holding(report: ParsedTopology, held: dict[str, Counts], pod_request: PodRequest) -> Holding:
    slots = report.layout.size + 1
    for name, amount in pod_request.peak().items():
        if report.allocatable[name][-1]:
            with_affinity = held.get(name, (0,) * slots)[:-1]
            held = {**held, name: (*with_affinity, max(0, amount - sum(with_affinity)))}
    shares, spanned = [], 0
    for name, counts in held.items():
        groups = report.spans if is_memory(name) else ()
        shares.append((name, Share(either([in_groups(counts, groups)]), counts)))
        for numa_node in numa_nodes_of(nonzero(counts) if groups else 0):
            spanned |= groups[numa_node] | 1 << numa_node
    pins = exactly([spanned >> numa_node & 1 for numa_node in range(slots)])
    broken = any(report.groups[numa_node] != report.spans[numa_node] for numa_node in numa_nodes_of(spanned))
    bounds = either([pins, nothing(slots)]) if broken else pins
    return Holding(tuple(shares), Share(bounds, pins.low) if spanned else None)


def _missing(layout: NumaLayout, published: str, method: str, pods: Sequence[Pod], holders: Holders) -> set[str] | None:
    """The pods that arrived after the report, if leaving out the newest ones gives its fingerprint."""
    if method == _EXCLUSIVE:
        with_affinity = {name for name, counts in layout.capacity if any(counts[:-1])}
        kept = [
            (pod, [container for container in pod_request.containers if not container.is_init])
            for pod, pod_request in holders
        ]
        views = [
            [
                pod
                for pod, containers in kept
                if any(name in with_affinity for container in containers for name, _ in container.amounts)
            ]
        ]
    else:
        # Whether an exporter sees finished pods depends on the kubelet's version.
        every = sorted(pods, key=arrival)
        views = [[pod for pod in every if not pod.finished], every]
    for view in views:
        names = [(pod.namespace, pod.name) for pod in view]
        for covered in range(len(view), -1, -1):
            if fingerprint(names[:covered]) == published:
                return {pod.key for pod in view[covered:]}
    return None


def _with_unknown_coverage(report: ParsedTopology, holders: Holders) -> tuple[NumaState, dict[str, Holding]]:
    """The state when the fingerprint does not match, so that the report may or may not count the newest pods.

    The newest pod is charged to the lower bounds, and so are as many more as it takes for the rest to fit in what is
    in use. The prediction includes them only if the counts show that the report misses a pod.
    """

    def fits(some: Holders) -> bool:
        with_affinity = [
            (name, least) for name, (least, _) in requested_amounts(some).items() if not report.allocatable[name][-1]
        ]
        return all(least <= sum(report.used[name]) for name, least in with_affinity)

    explained = next(count for count in range(len(holders), -1, -1) if fits(holders[:count]))
    covered = max(0, min(explained, len(holders) - 1))
    state = before = reported_state(report, holders[:covered], PodsMatch.STALE, [], holders[covered:])
    charged, holdings = _charged(state, holders[covered:], {})
    likely = explained < len(holders)

    def maybe_held(share: Share) -> Share:
        empty = nothing(len(share.guess))
        return Share(either([empty, share.bounds]), share.guess if likely else empty.low)

    for key, (shares, pins, *_) in holdings.items():
        holdings[key] = Holding(
            tuple([(name, maybe_held(share)) for name, share in shares]), pins and maybe_held(pins), True
        )
        state = state.adjusted(holdings[key], +1)
    groups = tuple([old | new for old, new in zip(before.groups, charged.groups, strict=True)])
    state = state.replace(groups=groups, predicted_groups=(charged if likely else before).predicted_groups)
    return interned(state), holdings
