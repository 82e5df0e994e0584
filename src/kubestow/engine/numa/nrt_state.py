"""From a topology report and a node's pods to a Machine: which pods the report covers, and what the others hold."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kubestow.api.fingerprint import FINGERPRINT, FINGERPRINT_METHOD, fingerprint
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.resources import is_extended, is_huge_pages
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa.admission import charge, extent, managed
from kubestow.engine.numa.bounds import Bounds, Counts, either, exactly, minus, nothing, somewhere, summed
from kubestow.engine.numa.masks import nonzero, total, zones_of
from kubestow.engine.numa.nrt import POD_HOLDINGS, ParsedTopology, UnusableError, parse, parse_holdings
from kubestow.engine.numa.pod_request import ContainerRequest, PodRequest, is_memory, pod_request_of
from kubestow.engine.numa.state import UNGROUPED, Account, Holding, NumaLayout, NumaState, Share, ShareSum, shared

_OLD_FINGERPRINT = "topology.node.k8s.io/fingerprint"
_PER_POD = (POD_HOLDINGS, FINGERPRINT, FINGERPRINT_METHOD)
_EXCLUSIVE = "with-exclusive-resources"

Holders = list[tuple[Pod, PodRequest]]
ClaimedAmounts = dict[str, tuple[int, int]]


class TopologyState(NamedTuple):
    machine: NumaState | None
    """None when the policy is unknown or the object cannot be used; a warning then says why."""
    holdings: dict[str, Holding]
    """By `pod.key`, for the pods whose zones are known."""
    warnings: list[str]


class ReportedPod(NamedTuple):
    """A pod that a report covers, in the terms of `release`."""

    pod_request: PodRequest
    holding: Holding | None


class Coverage(NamedTuple):
    """The machine as a report shows it, with nothing charged on top."""

    machine: NumaState
    stays: dict[str, ReportedPod]
    """By pod UID."""


def read_topology(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> TopologyState:
    """The state of a node that publishes its topology. `pods` are those bound to it."""
    try:
        report = _parse(topology, node)
    except UnusableError as error:
        return _unusable(error)
    warnings, holders = list(report.warnings), _holders(report.layout, pods)
    settings = {each.name: each.value for each in topology.attributes if each.name in _PER_POD}
    if POD_HOLDINGS in settings:
        try:
            listed = parse_holdings(settings[POD_HOLDINGS], report.layout)
            return TopologyState(*_with_holdings(report, listed, holders), warnings)
        except ValueError as error:
            warnings.append(f"{POD_HOLDINGS} is ignored: {error}")
    published, method = _fingerprint(topology, warnings)
    missing = _missing(report.layout, published, method, pods, holders) if published else set()
    if missing is None:
        return TopologyState(*_with_doubt(report, holders), warnings)
    machine = _machine(report, _claims([each for each in holders if each[0].key not in missing]))
    return TopologyState(*_charged(machine, [each for each in holders if each[0].key in missing], {}), warnings)


def replay_topology(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> TopologyState:
    """The state of a node for which a template stands in: its pods are admitted again, in the order they started."""
    try:
        report = _parse(topology, node)
    except UnusableError as error:
        return _unusable(error)
    layout = report.layout.replace(assumed=True)
    unused = dict.fromkeys(report.used, nothing(layout.size + 1).low)
    machine = _machine(report._replace(layout=layout, used=unused, groups=(UNGROUPED,) * layout.size), {})
    return TopologyState(*_charged(machine, _holders(layout, pods), {}), list(report.warnings))


def read_listed(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> Coverage | None:
    """A usable report with the pods in its `podHoldings`, be they among `pods` or not. None if it has no such list."""
    report = _parse(topology, node)
    demands = {pod.metadata.uid: pod_request for pod, pod_request in _holders(report.layout, pods)}
    try:
        listed = parse_holdings({each.name: each.value for each in topology.attributes}[POD_HOLDINGS], report.layout)
        for uid in listed.keys() - demands.keys():
            demands[uid] = PodRequest(
                (ContainerRequest("", tuple([(name, sum(counts)) for name, counts in listed[uid].items()])),)
            )
        holders = [(Pod(ObjectMeta(uid, uid=uid)), demands[uid]) for uid in listed]
        machine, holdings = _with_holdings(report, listed, holders)
    except (KeyError, ValueError):
        return None
    return Coverage(machine, {uid: ReportedPod(demands[uid], holdings[uid]) for uid in listed})


def read_covering(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> Coverage:
    """A usable report, taken to have been made with just these pods on the node."""
    report = _parse(topology, node)
    holders = _holders(report.layout, pods)
    machine = shared(_machine(report, _claims(holders)))
    return Coverage(machine, {pod.metadata.uid: ReportedPod(pod_request, None) for pod, pod_request in holders})


def has_fingerprint(topology: NodeResourceTopology) -> bool:
    return _fingerprint(topology, [])[0] is not None


def fingerprinted(topology: NodeResourceTopology, node: Node, pods: Sequence[Pod]) -> list[Pod] | None:
    """Those of the pods that a usable report covers by their names. None if its fingerprint does not tell."""
    layout, (published, method) = _parse(topology, node).layout, _fingerprint(topology, [])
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


def _parse(topology: NodeResourceTopology, node: Node) -> ParsedTopology:
    attributes = tuple([each for each in topology.attributes if each.name not in _PER_POD])
    offered = [
        (name, each.value) for name, each in node.allocatable.items() if is_extended(name) or is_huge_pages(name)
    ]
    return parse(attributes, topology.topology_policies, topology.zones, tuple(offered))


def _unusable(error: UnusableError) -> TopologyState:
    return TopologyState(None, {}, [f"the NodeResourceTopology is not used: {error}"])


def _holders(layout: NumaLayout, pods: Sequence[Pod]) -> Holders:
    """The pods that hold something here, oldest first."""
    demands = [(pod, pod_request_of(pod.spec)) for pod in sorted(pods, key=_age) if not pod.finished]
    return [(pod, mine) for pod, pod_request in demands if pod_request and (mine := managed(layout, pod_request)).asks]


def _age(pod: Pod) -> tuple[float, float]:
    """A pod that has not started is newer than all that have."""
    started, created = pod.status.start_time, pod.metadata.creation_timestamp
    if started is None and pod.status.phase == "Running":
        started = created
    return started.timestamp() if started else float("inf"), created.timestamp() if created else float("inf")


def _claims(holders: Holders) -> ClaimedAmounts:
    claims: ClaimedAmounts = {}
    for _, pod_request in holders:
        for name, (least, most) in extent(pod_request).items():
            before = claims.get(name, (0, 0))
            claims[name] = before[0] + least, before[1] + most
    return claims


def _charged(
    machine: NumaState, holders: Holders, holdings: dict[str, Holding]
) -> tuple[NumaState, dict[str, Holding]]:
    for pod, pod_request in holders:
        machine, holdings[pod.key] = charge(machine, pod_request)
    return shared(machine), holdings


def _machine(report: ParsedTopology, claims: ClaimedAmounts, *, stale: bool = False) -> NumaState:
    """The machine in which pods with unknown zones hold all that the report has in use."""
    accounts = [
        (name, _account(report.allocatable[name], used, report.spans if is_memory(name) else (), claimed, stale))
        for name, used in report.used.items()
        for claimed in [claims.get(name, (0, 0))]
    ]
    groups = tuple([frozenset((group,)) for group in report.groups])
    pins = ShareSum(nothing(report.layout.size + 1).low)
    return NumaState(report.layout, tuple(accounts), groups, report.groups, report.spans, pins)


@lru_cache(maxsize=1 << 12)
def _account(allocatable: Counts, used: Counts, groups: Counts, claimed: tuple[int, int], stale: bool) -> Account:
    least, most = claimed
    bounds = _in_groups(used, groups)
    if allocatable[-1]:
        # No report counts devices outside the zones: the pods have there what they do not have inside.
        fewest, loose = (min(allocatable[-1], max(0, each - sum(used))) for each in claimed)
        fewest = fewest if any(allocatable[:-1]) else loose
        used, bounds = (*used[:-1], loose), Bounds((*used[:-1], fewest), (*used[:-1], loose))
    if stale and sum(used) > most:
        bounds = bounds.less(somewhere(len(used), bounds.everywhere, 0, sum(used) - least))  # pods that have left
    borne_out = not stale and least <= sum(used)
    claim = (least, max(most, sum(used))) if borne_out else None
    return Account(allocatable, Share(bounds, used), claim, ShareSum(nothing(len(used)).low))


def _in_groups(used: Counts, groups: Counts) -> Bounds:
    """The kubelet does not tell how a block is split over its group, so a report's split is only a guess."""
    wide = {group for group in groups if group.bit_count() > 1 and all(groups[z] == group for z in zones_of(group))}
    if not wide:
        return exactly(used)
    alone = exactly([0 if any(group >> zone & 1 for group in wide) else each for zone, each in enumerate(used)])
    return summed([alone, *[somewhere(len(used), group, total(used, group), total(used, group)) for group in wide]])


def _with_holdings(
    report: ParsedTopology, listed: dict[str, dict[str, Counts]], holders: Holders
) -> tuple[NumaState, dict[str, Holding]]:
    """Move what each listed pod holds from the report to the ledgers, and charge the others on top."""
    holdings, used = {}, dict(report.used)
    for pod, pod_request in holders:
        if (held := listed.get(pod.metadata.uid)) is not None:
            holdings[pod.key] = _listed_holding(report, held, pod_request)
            used |= {name: minus(used[name], counts) for name, counts in held.items()}
    if any(each < 0 for counts in used.values() for each in counts):
        raise ValueError("its pods hold more than the zones have in use")
    machine = _machine(report._replace(used=used), {})
    memory = [counts for name, counts in used.items() if is_memory(name)]
    kept = [group if any(total(counts, group) for counts in memory) else UNGROUPED for group in report.spans]
    machine = machine.replace(reported_groups=tuple(kept))
    for holding in holdings.values():
        machine = machine.posted(holding, +1)
    return _charged(machine, [each for each in holders if each[0].key not in holdings], holdings)


def _listed_holding(report: ParsedTopology, held: dict[str, Counts], pod_request: PodRequest) -> Holding:
    slots = report.layout.size + 1
    for name, amount in pod_request.peak().items():
        if report.allocatable[name][-1]:
            zoned = held.get(name, (0,) * slots)[:-1]
            held = {**held, name: (*zoned, max(0, amount - sum(zoned)))}
    shares, spanned = [], 0
    for name, counts in held.items():
        groups = report.spans if is_memory(name) else ()
        shares.append((name, Share(either([_in_groups(counts, groups)]), counts)))
        for zone in zones_of(nonzero(counts) if groups else 0):
            spanned |= groups[zone] | 1 << zone
    pins = exactly([spanned >> zone & 1 for zone in range(slots)])
    broken = any(report.groups[zone] != report.spans[zone] for zone in zones_of(spanned))
    bounds = either([pins, nothing(slots)]) if broken else pins
    return Holding(tuple(shares), Share(bounds, pins.low) if spanned else None)


def _missing(layout: NumaLayout, published: str, method: str, pods: Sequence[Pod], holders: Holders) -> set[str] | None:
    """The pods that arrived after the report, if leaving out the newest ones gives its fingerprint."""
    if method == _EXCLUSIVE:
        zoned = {name for name, counts in layout.capacity if any(counts[:-1])}
        kept = [(pod, [ask for ask in pod_request.asks if not ask.passing]) for pod, pod_request in holders]
        views = [[pod for pod, asks in kept if any(name in zoned for ask in asks for name, _ in ask.amounts)]]
    else:
        # Whether an exporter sees finished pods depends on the kubelet's version.
        every = sorted(pods, key=_age)
        views = [[pod for pod in every if not pod.finished], every]
    for view in views:
        names = [(pod.namespace, pod.name) for pod in view]
        for covered in range(len(view), -1, -1):
            if fingerprint(names[:covered]) == published:
                return {pod.key for pod in view[covered:]}
    return None


def _with_doubt(report: ParsedTopology, holders: Holders) -> tuple[NumaState, dict[str, Holding]]:
    """The report covers other pods than these. Charge to the lower bounds the newest one, and as many more as it
    takes for the rest to fit in what is in use. Only those that the counts show to be missing are predicted to be."""

    def fits(some: Holders) -> bool:
        zoned = [(name, least) for name, (least, _) in _claims(some).items() if not report.allocatable[name][-1]]
        return all(least <= sum(report.used[name]) for name, least in zoned)

    explained = next(count for count in range(len(holders), -1, -1) if fits(holders[:count]))
    covered = max(0, min(explained, len(holders) - 1))
    machine = before = _machine(report, _claims(holders[:covered]), stale=True)
    charged, holdings = _charged(machine, holders[covered:], {})
    likely = explained < len(holders)

    def doubted(share: Share) -> Share:
        empty = nothing(len(share.guess))
        return Share(either([empty, share.bounds]), share.guess if likely else empty.low)

    for key, (shares, pins, _) in holdings.items():
        holdings[key] = Holding(tuple([(name, doubted(share)) for name, share in shares]), pins and doubted(pins), True)
        machine = machine.posted(holdings[key], +1)
    groups = tuple([old | new for old, new in zip(before.groups, charged.groups, strict=True)])
    machine = machine.replace(groups=groups, predicted_groups=(charged if likely else before).predicted_groups)
    return shared(machine), holdings
