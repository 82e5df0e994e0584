"""Adding nodes for gangs: all that one needs or none, and in one domain where it must.

Pods and gangs without a required topology are solved for together. Any other gang, and any that this leaves out,
has a turn of its own. For each domain that a group pins:

1. Solve for its pods as if they were no gang, since that can make progress pod by pod.
2. Add those nodes, or more if need be, and place the gang. Keep only the nodes that it takes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from kubestow.api.gang import Gang
from kubestow.api.node import HOSTNAME, Node
from kubestow.api.pod import Pod
from kubestow.engine.scaling.groups.labels import follows_zone, is_location
from kubestow.engine.scaling.groups.limits import exceeded
from kubestow.engine.scaling.up.local_search import cost_of
from kubestow.engine.scaling.up.no_scale_up_reasons import TAKEN_BY_OTHERS
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes
from kubestow.engine.scaling.up.scale_up import ScaleUp, ScaleUpResult
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.engine.scheduling.gangs.levels import Domain, Level, Levels
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer, queue_order, with_gangs
from kubestow.engine.snapshot import NodeInfo

_MOST_DOMAINS = 32


class GangScaleUp:
    """As `ScaleUp`, for pods among which are gangs."""

    def __init__(self, search: ScaleUp, pods: Sequence[Pod], handle: Handle) -> None:
        self._handle = handle
        self._entries = with_gangs(queue_order(pods), handle.snapshot)
        self._gangs = [each for each in self._entries if not isinstance(each, Pod)]
        levels = {level for gang, _ in self._gangs for level in gang.levels}
        self._search = search.narrowed([_without_unpinned(each, levels) for each in search.offerings], NodeCounts())
        self._result = ScaleUpResult(NodeCounts(), [])

    def run(self) -> ScaleUpResult:
        for alone, turn in groupby(self._entries, lambda each: not isinstance(each, Pod) and bool(_required(each[0]))):
            entries = list(turn)
            if not alone:
                pods = [pod for each in entries for pod in ([each] if isinstance(each, Pod) else each[1])]
                self._keep(self._search.narrowed(self._search.offerings, self._result.counts).run(pods))
            for each in entries:
                if not isinstance(each, Pod) and not any(pod.key in self._handle.snapshot.pod_rows for pod in each[1]):
                    self._add_for(*each)
        return self._result

    def reword(self, reasons: dict[str, dict[str, list[str]]]) -> None:
        """By pod key and group: where one pod would fit a new node, say why that does not help its gang."""
        for gang, pods in self._gangs:
            unknown = {
                each.group.name: level
                for each in self._search.offerings
                for level in _required(gang)
                if level != HOSTNAME and level not in each.template.empty.node.labels
            }
            for key in reasons.keys() & {pod.key for pod in pods}:
                reasons[key] = {
                    group: [_why_not(unknown.get(group)) if each == TAKEN_BY_OTHERS else each for each in own]
                    for group, own in reasons[key].items()
                }

    def _keep(self, result: ScaleUpResult) -> None:
        self._result.counts += result.counts
        self._result.placements += [each for each in result.placements if each.node]
        self._result.nodes |= result.nodes

    def _add_for(self, gang: Gang, pods: list[Pod]) -> None:
        snapshot, best = self._handle.snapshot, None
        if GangSearch(SchedulingCycle(self._handle), gang, list(map(snapshot.pod_info, pods))).waits_for:
            return
        with snapshot.trial():  # the nodes that were added for others may do
            if not (result := self._replay(NodeCounts(), pods)).left:
                snapshot.commit()
                self._keep(result)
                return
        for offerings, domain in self._choices(gang):
            for counts in self._proposals(gang, pods, offerings, domain):
                with snapshot.trial():
                    result = self._replay(counts, pods)
                if len(result.left) < len(pods):
                    rank = len(result.left), cost_of(result.used, self._search.pricing.prices)
                    best = min(best or (rank, counts), (rank, counts), key=lambda each: each[0])
                    break
        if best:
            result = self._replay(best[1], pods)
            for name in result.nodes.keys() - {each.node for each in result.placements}:
                snapshot.remove_node(name)
                del result.nodes[name]
            self._keep(replace(result, counts=result.used))

    def _replay(self, counts: NodeCounts, pods: Iterable[Pod]) -> ScaleUpResult:
        nodes = add_nodes(counts, self._handle)
        return ScaleUpResult(counts, Placer(self._handle, preempt=False, diagnose=False).place_all(pods), nodes)

    def _level(self, gang: Gang) -> Level | None:
        """The widest that is required, if it is more than a node."""
        required = set(_required(gang)) - {HOSTNAME}
        return next((each for each in self._handle.snapshot.tracker(Levels).of(gang) if each.key in required), None)

    def _choices(self, gang: Gang) -> list[tuple[list[Offering], Domain]]:
        """The offerings of each domain, and all that have one unless the whole gang must be in the same."""
        snapshot, by_domain = self._handle.snapshot, defaultdict[Domain, list[Offering]](list)
        with snapshot.trial():
            samples = add_nodes(NodeCounts(self._search.offerings), self._handle)
            if not (level := self._level(gang)):
                return [(self._search.offerings, None)]
            for name, offering in samples.items():
                if code := level.codes.item(snapshot.rows[name]):
                    by_domain[level.attribute.values[code]].append(offering)
        choices = [(offerings, domain) for domain, offerings in by_domain.items()]
        if len(choices) > _MOST_DOMAINS:
            snapshot.warn(f"new nodes were tried in only {_MOST_DOMAINS} domains for", str(gang.name))
        everywhere = [offering for offerings in by_domain.values() for offering in offerings]
        return choices[:_MOST_DOMAINS] + ([] if gang.topology.required == level.key else [(everywhere, None)])

    def _proposals(
        self, gang: Gang, pods: list[Pod], offerings: list[Offering], domain: Domain
    ) -> Iterator[NodeCounts]:
        """Slices and subgroups may need more than single pods would."""
        search = self._search.narrowed(offerings, self._result.counts, partial(self._place_singly, gang, domain))
        with self._handle.snapshot.trial():
            counts = search.run(pods).counts
        yield counts
        if gang.subgroups or gang.topology.slices or gang.topology.required == HOSTNAME:
            yield _topped_up(counts, counts.elements(), search)
            cheapest_first = sorted(offerings, key=search.pricing.prices.__getitem__)
            for kinds in (*([each] for each in cheapest_first[:_MOST_DOMAINS]), cheapest_first):
                yield _topped_up(NodeCounts(), (each for each in kinds for _ in pods), search)

    def _place_singly(self, gang: Gang, domain: Domain, pods: Iterable[Pod]) -> list[Placement]:
        snapshot, placer = self._handle.snapshot, Placer(self._handle, preempt=False, diagnose=False)
        level = self._level(gang) if domain else None
        among = level.attribute.among((domain,)) if level else None
        return [placer.place(snapshot.pod_info(pod), among) for pod in pods]


def _required(gang: Gang) -> list[str]:
    requests = (each.topology for each in gang.walk())
    return [key for each in requests for key in (each.required, *(one.required for one in each.slices)) if key]


def _topped_up(counts: NodeCounts, more: Iterable[Offering], search: ScaleUp) -> NodeCounts:
    """With as many of these nodes as the limits allow."""
    counts = counts.copy()
    for offering in more:
        if not exceeded(offering.usage, search.headroom(counts)):
            counts[offering] += 1
    return counts


def _without_unpinned(offering: Offering, levels: set[str]) -> Offering:
    """That a group's members share a domain does not tell where its next node will be."""
    template, node = offering.template, offering.template.empty.node
    spec = offering.group.spec
    pinned = {HOSTNAME, *template.name_labels, *spec.node_selector, *(spec.template.node or Node()).labels}
    pinned.update(offering.group.launchables.options.labels if offering.group.launchables else ())
    # A template has a zone, or a label that is known to name a place, only if that is certain.
    unknown = {key for key in levels - pinned if not (follows_zone(key) or is_location(key))} & node.labels.keys()
    if not (unknown and template.members):
        return offering
    labels = {key: value for key, value in node.labels.items() if key not in unknown}
    node = node.replace(metadata=node.metadata.replace(labels=labels))
    empty = NodeInfo(node, template.empty.slices, topology=template.empty.topology)
    return replace(offering, template=replace(template, empty=empty))


def _why_not(unknown_level: str | None) -> str:
    if unknown_level:
        return f"its {unknown_level} is not known; set it in the group's template or nodeSelector, if it is fixed"
    return "the gang could not start even with all the nodes that may be added"
