"""Runs the scheduling cycle for pod after pod, and simulates what follows from it: evictions, and further attempts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kubestow.api.dra import AllocatedDevice
from kubestow.api.gang import Gang, GangName
from kubestow.api.gangs.membership import gang_name
from kubestow.api.pod import Pod
from kubestow.engine.arrays import Mask
from kubestow.engine.dra.doubts import has_doubtful_devices
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import (
    Deallocation,
    Invalidates,
    Nomination,
    PostFilterResult,
)
from kubestow.engine.numa import Certainty
from kubestow.engine.plugins.kubelet_admission import rejection_certainty
from kubestow.engine.plugins.preemption import displaced
from kubestow.engine.scheduling.assigned_domain import assigned_domain_message
from kubestow.engine.scheduling.cycle import ScheduleResult, SchedulingCycle
from kubestow.engine.scheduling.diagnosis import Obstacle, advice, obstacles
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.known_failures import KnownFailures
from kubestow.engine.scheduling.runs import assume_run, runs
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.claims import released
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.gang_index import GangIndex

_MOST_DIAGNOSES = 200
_IN_VAIN = "the scheduler would preempt these pods for one that stays unschedulable, and the plan lets them stay"


@dataclass(frozen=True)
class FitError:
    """Why a pod is unschedulable."""

    message: str
    certainty: Certainty = Certainty.EXACT
    obstacles: list[Obstacle] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    may_pass_later: bool = False
    """It may fit once other pods have been placed, as with pod affinity."""
    diagnosed_later: bool = False
    """The obstacles and the advice are those at the end of the plan, while the message is that of the pod's turn."""


@dataclass(slots=True)
class Placement:
    pod: Pod
    node: str | None = None
    certainty: Certainty = Certainty.EXACT
    numa: dict[str, list[int]] = field(default_factory=dict)
    """For each container, the NUMA nodes where it holds CPUs, memory or devices."""
    devices: dict[str, tuple[AllocatedDevice, ...]] = field(default_factory=dict)
    """The DRA devices of each of its claims."""
    victims: tuple[Pod, ...] = ()
    group: str | None = None
    """The node group, when the node is a planned one."""
    cause: FitError | None = None
    """On a planned node: why no node that exists would do."""
    failure: FitError | None = None
    results: dict[str, Any] = field(default_factory=dict)
    """The plugins' own, by their keys in the JSON output."""
    gang: GangName | None = None

    @property
    def cpu_zones(self) -> dict[str, int] | None:
        return self.results.get("cpuZones")

    @property
    def message(self) -> str | None:
        return self.failure.message if self.failure else None


def queue_order(pods: Iterable[Pod]) -> list[Pod]:
    """By priority, then creation time (a pod without one is yet to be created), then as given."""

    def rank(pod: Pod) -> tuple[int, float]:
        created = pod.metadata.creation_timestamp
        return -pod.priority, created.timestamp() if created else float("inf")

    return sorted(pods, key=rank)


def with_gangs(pods: Sequence[Pod], snapshot: Snapshot) -> Sequence[Pod | tuple[Gang, list[Pod]]]:
    """The pods in their order, with each gang's together in the place of its first."""
    cluster = snapshot.cluster
    if not any(names := [gang_name(pod, cluster) for pod in pods]):
        return pods
    members: dict[GangName, list[Pod]] = {}
    for name, pod in zip(names, pods, strict=True):
        if name:
            members.setdefault(name, []).append(pod)
    gangs = {name: snapshot.tracker(GangIndex).gang(name, own) for name, own in members.items()}
    entries: list[Pod | tuple[Gang, list[Pod]]] = []
    for name, pod in zip(names, pods, strict=True):
        if not (name and (gang := gangs[name])):
            entries.append(pod)
        elif pod is members[name][0]:
            entries.append((gang, members[name]))
    return entries


class Placer:
    """Places pods on the handle's snapshot. Without `diagnose`, a failure has only its message."""

    def __init__(self, handle: Handle, *, preempt: bool = True, diagnose: bool = True) -> None:
        self._handle = handle
        self._cycle = SchedulingCycle(handle)
        self._preempt = preempt
        self._diagnose = diagnose
        self._failures: dict[tuple[object, ...], FitError] = {}
        self._failures_state: object = None
        self._diagnoses: dict[tuple[object, ...], tuple[list[Obstacle], list[str]]] = {}

    def place(self, pod: PodInfo, among: Mask | None = None) -> Placement:
        """Put the pod on the best node that takes it; with `among`, on the best of those rows."""
        [result] = self._cycle.schedule([pod], among)
        return self._conclude(pod, result)

    def _known_failures(self) -> KnownFailures[FitError]:
        return KnownFailures(self._handle, across_workloads=not (self._preempt or self._diagnose))

    def _place_unless_known(self, pod: Pod, known: KnownFailures[FitError]) -> Placement:
        if failure := known.of(pod):
            return Placement(pod, failure=failure)
        [result] = self._cycle.schedule([info := self._handle.snapshot.pod_info(pod)])
        placement = self._conclude(info, result)
        if placement.failure and placement.certainty is Certainty.EXACT and not result.reason:
            known.note(result, placement.failure)
        return placement

    def _conclude(self, pod: PodInfo, result: ScheduleResult) -> Placement:
        if result.assignment or result.reason:
            return _placement(pod, result)
        if self._preempt and (remedy := result.post_filter()) and (placement := self._retry(pod, remedy)):
            return placement
        snapshot, failure = self._handle.snapshot, self._failure(result.filtered)
        if self._preempt and pod.key in snapshot.nominated and result.loses_nomination():
            snapshot.clear_nomination(pod.key)
        return Placement(pod.pod, certainty=failure.certainty, failure=failure)

    def place_all(self, pods: Iterable[Pod], progress: Callable[[int], None] | None = None) -> list[Placement]:
        """Place the pods in queue order, a gang in the turn of its first member.

        As in the scheduler, those that later ones may have helped are tried again.
        """
        snapshot = self._handle.snapshot
        placements: list[Placement] = []
        nominated, known = len(snapshot.nominated), self._known_failures()
        for placed in self._place_in_turn(with_gangs(queue_order(pods), snapshot), known):
            placements.append(placed)
            if progress and len(placements) % 256 == 1:
                progress(len(placements))
        if progress:
            progress(len(placements))
        latest = placements
        while any(each.node for each in latest) or len(snapshot.nominated) < nominated:
            freed = any(each.victims for each in latest) or len(snapshot.nominated) < nominated
            latest, nominated = [], len(snapshot.nominated)
            tried: set[GangName | None] = set()
            for index, each in enumerate(placements):
                if not (each.failure and (each.failure.may_pass_later or freed)) or (each.gang and each.gang in tried):
                    continue
                tried.add(each.gang)
                latest += (again := self._place_again(index, placements, known))
                if again[0].victims:
                    unplan_victims(again[0], placements)
        return placements

    def _place_in_turn(
        self, entries: Iterable[Pod | tuple[Gang, list[Pod]]], known: KnownFailures[FitError]
    ) -> Iterator[Placement]:
        for entry in runs(entries):
            if isinstance(entry, tuple):
                yield from self.place_gang(*entry)
                continue
            assumed = [Placement(*each) for each in assume_run(entry, self._handle)] if entry[1:] else []
            yield from assumed
            for pod in entry[len(assumed) :]:
                yield self._place_unless_known(pod, known)

    def place_gang(self, gang: Gang, pods: Sequence[Pod]) -> list[Placement]:
        """Place at least the gang's minimum, or nothing. The placed pods come first, and the first has the victims."""
        from kubestow.engine.scheduling.gangs.simulation import simulate

        infos = [self._handle.snapshot.pod_info(pod) for pod in pods]
        assigned = self._handle.snapshot.cluster.assigned_domains
        if assigned and gang.min_count == len(gang.all_members) and all(pod.key in assigned for pod in pods):
            return self._place_assigned(gang, infos)
        results, victims, left, why = simulate(self._cycle, gang, infos, preempt=self._preempt, diagnose=self._diagnose)
        given = {each.key: each for each in infos}
        placements = [_placement(given[each.pod.key], each) for each in results]
        if why:
            failure = FitError(why.message, why.certainty, why.obstacles, why.advice, why.may_pass_later)
            placements += [Placement(each.pod, certainty=why.certainty, failure=failure) for each in left]
        placements[0].victims = tuple(each.pod for each in victims)
        for each in placements:
            each.gang = gang.name
        return placements

    def _place_assigned(self, gang: Gang, pods: Sequence[PodInfo]) -> list[Placement]:
        """Kueue has chosen each pod's domain, so there is nothing to search for."""
        snapshot, placements = self._handle.snapshot, []
        with snapshot.trial():
            for pod in pods:
                if not (each := self.place(pod)).node:
                    return [replace(each, pod=pod.pod, gang=gang.name) for pod in pods]
                placements.append(each)
            snapshot.commit()
        victims = tuple(victim for each in placements for victim in each.victims)
        return [replace(each, gang=gang.name, victims=() if n else victims) for n, each in enumerate(placements)]

    def _place_again(self, index: int, placements: list[Placement], known: KnownFailures[FitError]) -> list[Placement]:
        """One pod, or with it the rest of its gang that has no node."""
        snapshot, name, indexes = self._handle.snapshot, placements[index].gang, [index]
        if name:
            indexes = [other for other, each in enumerate(placements) if each.gang == name and not each.node]
        pods = [placements[each].pod for each in indexes]
        if name and (gang := snapshot.tracker(GangIndex).gang(name, pods)):
            again = self.place_gang(gang, pods)
        else:
            again = [self._place_unless_known(pod, known) for pod in pods]
        for other, each in zip(indexes, again, strict=True):
            placements[other] = each
        return again

    def _retry(self, pod: PodInfo, remedy: PostFilterResult | None) -> Placement | None:
        """As in kube-scheduler, the pod gets a new cycle once its victims have left, and may have to preempt again.

        If it stays unschedulable, nothing changes.
        """
        snapshot, attempt = self._handle.snapshot, pod
        victims: list[Pod] = []
        placement = None
        snapshot.fork()
        while remedy:
            attempt = self._carry_out(remedy, attempt)
            victims += [each.pod for each in remedy.victims] if isinstance(remedy, Nomination) else []
            [result] = self._cycle.schedule([attempt])
            if result.assignment or result.reason:
                placement = _placement(pod, result)
                break
            changed = isinstance(remedy, Deallocation) or remedy.victims
            remedy = result.post_filter() if changed else None
        if placement and placement.node:
            placement.victims = tuple(victims)
            snapshot.commit()
            return placement
        snapshot.revert()
        for each in victims:
            snapshot.warn(_IN_VAIN, each.key)
        return placement

    def _carry_out(self, remedy: PostFilterResult, pod: PodInfo) -> PodInfo:
        """Returns the pod as the next cycle sees it."""
        snapshot = self._handle.snapshot
        if isinstance(remedy, Deallocation):
            for claim in remedy.claims:
                snapshot.set_claim(released(claim, pod.pod))
            return pod
        for victim in remedy.victims:
            snapshot.tracker(DisruptionBudgets).evict(victim)
        for other in displaced(pod, remedy.node, snapshot):
            snapshot.clear_nomination(other.key)
        return PodInfo(pod.pod.replace(status=pod.pod.status.replace(nominated_node_name=remedy.node)), pod.claims)

    def _failure(self, filtered: FilterResult) -> FitError:
        """Replicas share their filters, so while nothing changes they share one answer."""
        state = filtered.snapshot.epoch, filtered.snapshot.version
        if state != self._failures_state:
            self._failures, self._failures_state = {}, state
        key = (
            filtered.general_reason,
            filtered.pod.priority,
            filtered.pod.pod.status.nominated_node_name,
            *filtered.filters,
        )
        if key not in self._failures:
            self._failures[key] = self._diagnosed(fit_error(filtered, diagnose=False), key, filtered)
        return self._failures[key]

    def _diagnosed(self, failure: FitError, key: tuple[object, ...], filtered: FilterResult) -> FitError:
        """A diagnosis is slow and meant for people, so equal pods share one, and there is a limit to their number."""
        if self._diagnose and key not in self._diagnoses and len(self._diagnoses) < _MOST_DIAGNOSES:
            self._diagnoses[key] = obstacles(filtered), advice(filtered)
        if found := self._diagnoses.get(key):
            return replace(failure, obstacles=found[0], advice=found[1])
        return failure


def _placement(pod: PodInfo, result: ScheduleResult) -> Placement:
    if not (found := result.assignment):
        return Placement(pod.pod, failure=FitError(result.reason))
    claims = result.pod.claims
    devices = {c.name: c.status.allocation.devices.results for c in claims if c.status.allocation} if claims else {}
    return Placement(pod.pod, found.node, found.certainty, found.numa, devices, results=found.results)


def unplan_victims(preemptor: Placement, placements: list[Placement]) -> None:
    """A pod that is tried again may displace pods of this plan. They never ran, so they are placed anew."""
    victims = {each.key: each for each in preemptor.victims}
    for index, each in enumerate(placements):
        if each.node and victims.pop(each.pod.key, None):
            victims |= {victim.key: victim for victim in each.victims}
            placements[index] = Placement(each.pod, failure=FitError("displaced", may_pass_later=True), gang=each.gang)
    preemptor.victims = tuple(victims.values())


def fit_error(filtered: FilterResult, *, diagnose: bool = True) -> FitError:
    rejecting = [each.prepared.filter for each in filtered.rejections if each.prepared]
    return FitError(
        assigned_domain_message(filtered) or filtered.message,
        Certainty.UNCERTAIN if has_doubtful_devices(filtered.pod, filtered.snapshot) else rejection_certainty(filtered),
        obstacles(filtered) if diagnose else [],
        advice(filtered) if diagnose else [],
        any(each.invalidates is Invalidates.CLUSTER and not each.costly for each in rejecting),
    )
