"""PodTopologySpread, with the default constraints for pods that belong to a service or a controller.

Upstream: pkg/scheduler/framework/plugins/podtopologyspread.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import iadd
from typing import Literal, NamedTuple

import numpy as np

from kubestow.api.errors import InputError
from kubestow.api.kinds import SERVICE
from kubestow.api.meta import signature
from kubestow.api.node import HOSTNAME, ZONE
from kubestow.api.pod import PodSpec, TopologySpreadConstraint
from kubestow.api.scheduler_config import repeated
from kubestow.api.selectors import Requirement, Requirements, equal_to, satisfies
from kubestow.engine.arrays import Floats, Integers, Mask, Rows
from kubestow.engine.framework.interface import MAX_SCORE, BuiltIn, Filter, PluginSettings, Scorer, Scores, Status
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.node_index import NodeAttribute, NodeIndex
from kubestow.engine.snapshot.pod_index import PodCounts, PodIndex, PodQuery, with_victims

_SKEWED = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = (
    TopologySpreadConstraint(3, HOSTNAME, "ScheduleAnyway"),
    TopologySpreadConstraint(5, ZONE, "ScheduleAnyway"),
)
_REMEMBERED_DOMAINS = 128
_SPREADING_OWNERS = ("ReplicaSet", "StatefulSet", "ReplicationController")


class PodTopologySpreadArgs(Arguments, frozen=True):
    default_constraints: tuple[TopologySpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"


class PodTopologySpread(BuiltIn):
    name = "PodTopologySpread"
    weight = 2
    reads_selectors = True
    reads = (
        "namespace",
        "labels",
        "owner",
        "spec.topology_spread_constraints",
        "spec.node_selector",
        "spec.affinity.node_affinity",
        "spec.tolerations",
    )

    def __init__(self, settings: PluginSettings) -> None:
        arguments = PodTopologySpreadArgs.of(settings)
        self._system = arguments.defaulting_type == "System"
        if self._system and arguments.default_constraints:
            raise InputError("defaultConstraints needs defaultingType: List")
        if any(each.label_selector for each in arguments.default_constraints):
            raise InputError("defaultConstraints cannot have a labelSelector")
        if twice := repeated(f"{c.topology_key} with {c.when_unsatisfiable}" for c in arguments.default_constraints):
            raise InputError(f"defaultConstraints has {twice} twice")
        self._defaults = _SYSTEM_DEFAULTS if self._system else arguments.default_constraints

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        if not (constraints := self._constraints(pod, snapshot, "DoNotSchedule")):
            return None
        return WithinSkew([Spread(*each, pod, snapshot, _keys(constraints)) for each in constraints], snapshot)

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        if not (constraints := self._constraints(pod, snapshot, "ScheduleAnyway")):
            return None
        # The built-in defaults must still spread over hosts in a cluster without zones.
        lenient = self._system and not pod.spec.topology_spread_constraints
        keys = () if lenient else _keys(constraints)
        spreads = [Spread(*each, pod, snapshot, keys) for each in constraints]
        return LeastCrowded(spreads, _with_all(keys, snapshot) if keys else None)

    def _constraints(
        self, pod: PodInfo, snapshot: Snapshot, action: str
    ) -> list[tuple[TopologySpreadConstraint, Requirements | None]]:
        if own := pod.spec.topology_spread_constraints:
            return [(each, _selector(each, pod)) for each in own if each.when_unsatisfiable == action]
        defaults = [each for each in self._defaults if each.when_unsatisfiable == action]
        siblings = _siblings(pod, snapshot) if defaults else ()
        return [(each, siblings) for each in defaults if siblings]


def _selector(constraint: TopologySpreadConstraint, pod: PodInfo) -> Requirements | None:
    if not constraint.label_selector:
        return None
    own = {key: pod.labels[key] for key in constraint.match_label_keys if key in pod.labels}
    return constraint.label_selector.requirements + equal_to(own)


def _siblings(pod: PodInfo, snapshot: Snapshot) -> Requirements:
    """What the pod's services and its controller select."""
    requirements: list[Requirement] = []
    for selector in snapshot.tracker(_Services).selectors.get(pod.namespace, ()):
        if selector.items() <= pod.labels.items():
            requirements += equal_to(selector)
    if (owner := pod.owner) and owner[0] in _SPREADING_OWNERS:
        controller = snapshot.cluster.controllers.get(f"{owner[0]}/{pod.namespace}/{owner[1]}")
        if not controller:
            snapshot.warn(
                "default spreading is left out for pods whose controller is not in the input", " ".join(owner)
            )
        elif controller.selector:
            requirements += controller.selector.requirements
    return tuple(sorted(set(requirements)))


class _Services(Tracker):
    kinds = (SERVICE,)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.selectors: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
        for service in snapshot.cluster.services.values():
            self.selectors[service.namespace].append(service.spec.selector)


def _keys(constraints: list[tuple[TopologySpreadConstraint, Requirements | None]]) -> tuple[str, ...]:
    return tuple([constraint.topology_key for constraint, _ in constraints])


def _with_all(keys: tuple[str, ...], snapshot: Snapshot) -> Mask:
    return snapshot.tracker(NodeIndex).satisfying(tuple(Requirement(key, "Exists") for key in keys))


class _Domains(NamedTuple):
    """Of one topology key, for pods with the same rules about nodes."""

    attribute: NodeAttribute[str | None]
    unlabelled: Mask
    any_unlabelled: bool
    codes: Integers
    """Those of the nodes that count."""
    eligible: Mask | None
    """The nodes that count, unless all do."""


class _KnownDomains(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._known: dict[bytes, _Domains] = {}

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._known.clear()

    def of(self, constraint: TopologySpreadConstraint, spec: PodSpec, keys: tuple[str, ...]) -> _Domains:
        """Only nodes with all of the `keys` count."""
        by_affinity, by_taints = constraint.node_affinity_policy == "Honor", constraint.node_taints_policy == "Honor"
        rules = by_affinity and (spec.node_selector, spec.affinity.node_affinity), by_taints and spec.tolerations
        if (key := signature((constraint.topology_key, keys, rules))) not in self._known:
            if len(self._known) >= _REMEMBERED_DOMAINS:
                self._known.clear()
            node_index, alive = self.snapshot.tracker(NodeIndex), self.snapshot.alive
            eligible = _with_all(keys, self.snapshot)
            if by_affinity:
                eligible &= node_index.wanted_by(spec)
            if by_taints:
                eligible &= ~node_index.tainted_against(spec.tolerations)
            attribute = node_index.label(constraint.topology_key)
            unlabelled = alive & (attribute.codes == 0)
            codes = np.bincount(attribute.codes[eligible]).nonzero()[0]
            some = None if (eligible == alive).all() else eligible
            self._known[key] = _Domains(attribute, unlabelled, bool(unlabelled.any()), codes, some)
        return self._known[key]


class Spread:
    """One constraint: its domains, the nodes that count towards them, and the pods that it counts."""

    def __init__(
        self,
        constraint: TopologySpreadConstraint,
        selector: Requirements | None,
        pod: PodInfo,
        snapshot: Snapshot,
        keys: tuple[str, ...],
    ) -> None:
        self.constraint = constraint
        domains = snapshot.tracker(_KnownDomains).of(constraint, pod.spec, keys)
        self.attribute, self.unlabelled, self.any_unlabelled, self.domains, self.eligible = domains
        self.itself = int(selector is not None and satisfies(pod.labels, selector))
        self._selector, self._namespace = selector, pod.namespace
        # An empty selector matches the pod itself, yet kube-scheduler counts no other pod for it.
        query = PodQuery(selector, (pod.namespace,), None, False)
        self.counts = snapshot.tracker(PodIndex).matching(query) if selector else PodCounts(snapshot.size)

    @property
    def counts_itself(self) -> bool:
        return bool(self.itself and self._selector)

    def matches_uncounted(self, pod: PodInfo) -> bool:
        if self._selector is None or (self._selector and not pod.pod.terminating):
            return False
        return pod.namespace == self._namespace and satisfies(pod.labels, self._selector)

    def matching(self, pod_index: PodIndex) -> PodCounts:
        """The pods that match, counted or not."""
        return pod_index.matching(PodQuery(self._selector, (self._namespace,)))

    def by_domain(self) -> Integers:
        rows, counts = self.counts.nonzero()
        return self.attribute.by_domain_at(rows, counts if self.eligible is None else counts * self.eligible[rows])

    def is_least_crowded(self, row: int) -> bool:
        """False also where some nodes lack the label, since those are scored apart."""
        if self.any_unlabelled or self.counts.on(row):
            return False
        if not self.counts.total or self.constraint.topology_key == HOSTNAME:
            return True
        counts = self.by_domain()
        return bool(counts[self.attribute.codes[row]] == counts[1:].min())

    def skews(self) -> Integers:
        """For each domain, the skew if the pod went there."""
        counts = self.by_domain()
        return counts + (self.itself - self.fewest(counts))

    @property
    def has_min_domains(self) -> bool:
        return len(self.domains) >= self.constraint.min_domains

    def fewest(self, counts: Integers) -> int:
        return int(counts[self.domains].min()) if self.has_min_domains else 0


class WithinSkew(Filter):
    def __init__(self, spreads: list[Spread], snapshot: Snapshot) -> None:
        self.spreads, self._snapshot = spreads, snapshot

    def suppose(self, pod: PodInfo, row: int, sign: int) -> None:
        """In a what-if kube-scheduler adds or subtracts every pod that matches, even one that it never counts."""
        for counts in {spread.counts for spread in self.spreads if spread.matches_uncounted(pod)}:
            self._snapshot.journal.record(counts.add, row, -sign, pod.priority)
            counts.add(row, sign, pod.priority)

    def swayed_by_victims(self, priority: int) -> Mask:
        pod_index = self._snapshot.tracker(PodIndex)
        return with_victims((each.matching(pod_index) for each in self.spreads), priority, self._snapshot.size)

    def allowances(self, room: Integers) -> tuple[Integers, Integers] | None:
        """If copies of the pod fill each node's `room` as far as they may: each row's domain, and each domain's copies.

        None where the order of placing them may matter.
        """
        spread, *others = self.spreads
        codes, room = spread.attribute.codes, room * ~spread.unlabelled
        if others or (spread.eligible is not None and room[~spread.eligible].any()):
            return None
        most, max_skew = spread.attribute.by_domain(room), spread.constraint.max_skew
        if not spread.counts_itself:
            return codes, most * (spread.skews() <= max_skew)
        counts = spread.by_domain()
        return codes, np.clip(spread.fewest(counts + most) + max_skew - counts, 0, most)

    def count_copies(self, pod: PodInfo, row: int, copies: int) -> None:
        """Until the fork is reverted, as if they were on the node."""
        for counts in {spread.counts for spread in self.spreads if spread.counts_itself}:
            self._snapshot.journal.record(counts.add, row, -copies, pod.priority)
            counts.add(row, copies, pod.priority)

    def statuses(self, rows: Rows) -> Iterator[Status]:
        for spread in self.spreads:
            if spread.any_unlabelled:
                yield Status(f"{_SKEWED} (missing required label)", spread.unlabelled[rows], resolvable=False)
            yield Status(_SKEWED, (spread.skews() > spread.constraint.max_skew).take(spread.attribute.codes[rows]))

    def detail(self, row: int) -> str:
        return "; ".join(
            f"has no {each.topology_key} label"
            if skew is None
            else f"would make the skew over {each.topology_key} {skew}, above maxSkew {each.max_skew}"
            for each, skew in self._broken(row)
        )

    def remedy(self, row: int) -> str:
        return " and ".join(
            f"label it with {each.topology_key}"
            if skew is None
            else f"raise maxSkew over {each.topology_key} to {skew}"
            for each, skew in self._broken(row)
        )

    def _broken(self, row: int) -> Iterator[tuple[TopologySpreadConstraint, int | None]]:
        for spread in self.spreads:
            if spread.unlabelled[row]:
                yield spread.constraint, None
            elif (skew := int(spread.skews()[spread.attribute.codes[row]])) > spread.constraint.max_skew:
                yield spread.constraint, skew


def neighbour_weight(domains: int) -> float:
    """The more domains are feasible, the more one neighbour weighs."""
    return math.log(domains + 2)


class LeastCrowded(Scorer):
    """The work is in `normalize`, as the weight of a neighbour depends on the feasible nodes."""

    def __init__(self, spreads: list[Spread], eligible: Mask | None) -> None:
        self.spreads = spreads
        self._eligible = eligible

    def raw(self, rows: Rows) -> Scores:
        return np.zeros(len(self.spreads[0].unlabelled), np.int8)[rows]

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        scored = feasible if self._eligible is None else feasible & self._eligible
        if not any(each.counts.total or each.any_unlabelled for each in self.spreads):
            return scored * float(MAX_SCORE)
        if not (rows := scored.nonzero()[0]).size:
            return np.zeros(len(feasible))
        crowding = reduce(iadd, [self._crowding(spread, rows) for spread in self.spreads])
        crowding += 0.5
        among_scored = np.floor(crowding, out=crowding).take(rows)
        least, most = among_scored.min(), among_scored.max()
        if not most:
            return scored * float(MAX_SCORE)
        scores: Scores = np.subtract(most + least, crowding, out=crowding)
        scores *= MAX_SCORE
        scores /= most
        np.floor(scores, out=scores)
        scores *= scored
        return scores

    def peaks_at(self, row: int) -> bool:
        return all(each.is_least_crowded(row) for each in self.spreads)

    def _crowding(self, spread: Spread, rows: Integers) -> Floats:
        weight, offset = neighbour_weight(self._domain_count(spread, rows)), spread.constraint.max_skew - 1
        if spread.constraint.topology_key == HOSTNAME:
            crowding: Floats = spread.counts.counts.astype(float)
            crowding *= weight
            crowding += offset
        else:
            counts = spread.by_domain()
            if (blank := spread.attribute.code("")) is not None:  # a missing label is pooled with an empty one
                counts[blank] += counts[0]
            crowding = (counts.astype(float) * weight + offset).take(spread.attribute.codes)
        return crowding * ~spread.unlabelled if spread.any_unlabelled else crowding

    @staticmethod
    def _domain_count(spread: Spread, rows: Integers) -> int:
        if spread.constraint.topology_key == HOSTNAME:
            return len(rows)
        seen = np.zeros(len(spread.attribute.values), bool)
        seen[spread.attribute.codes.take(rows)] = True
        blank = spread.attribute.code("")
        return int(np.count_nonzero(seen)) - bool(blank and seen[0] and seen[blank])
