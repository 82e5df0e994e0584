"""Placing pods one after another."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from kubestow.api.crane import numa_result
from kubestow.api.dra import AllocatedDevice
from kubestow.api.pod import Pod
from kubestow.engine.arrays import Mask
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import Invalidates, Nomination, PluginFailure, Unschedulable
from kubestow.engine.numa import Certainty
from kubestow.engine.plugins.kubelet_admission import admission, rejection_certainty
from kubestow.engine.plugins.preemption import displaced, loses_nomination
from kubestow.engine.plugins.topology_match import cpu_zones, with_zones
from kubestow.engine.scheduling.diagnosis import Obstacle, advice, obstacles
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets

_MOST_DIAGNOSES = 200
_IN_VAIN = "the scheduler would preempt these pods for one that still gets no place, and the plan lets them stay"


@dataclass(frozen=True)
class FitError:
    """Why a pod has no place."""

    message: str
    certainty: Certainty = Certainty.EXACT
    obstacles: list[Obstacle] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    may_pass_later: bool = False
    """Other pods' arrival could make room for it, as with pod affinity."""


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
    cpu_zones: dict[str, int] | None = None
    """The CPUs that NodeResourceTopologyMatch keeps for it, by zone."""

    @property
    def message(self) -> str | None:
        return self.failure.message if self.failure else None


def queue_order(pods: Iterable[Pod]) -> list[Pod]:
    """By priority, then creation time (a pod without one is yet to be created), then as given."""

    def rank(pod: Pod) -> tuple[int, float]:
        created = pod.metadata.creation_timestamp
        return -pod.priority, created.timestamp() if created else float("inf")

    return sorted(pods, key=rank)


class Placer:
    """Places pods on the handle's snapshot. Without `diagnose`, a failure has only its message."""

    def __init__(self, handle: Handle, *, preempt: bool = True, diagnose: bool = True) -> None:
        self._handle = handle
        self._preempt = preempt
        self._diagnose = diagnose
        self._failures: dict[tuple[object, ...], FitError] = {}
        self._failures_state: object = None
        self._diagnoses: dict[tuple[object, ...], tuple[list[Obstacle], list[str]]] = {}

    def place(self, pod: PodInfo, among: Mask | None = None) -> Placement:
        """Put the pod on the best node that takes it; with `among`, on the best of those rows."""
        snapshot, framework = self._handle.snapshot, self._handle.framework(pod)
        if reason := framework.gate(pod):
            return Placement(pod.pod, failure=FitError(reason))
        verdict = framework.filter(pod, snapshot)
        if (row := framework.choose(verdict, among)) is not None:
            return self._bind(pod, row)
        nomination = framework.post_filter(verdict) if self._preempt else None
        if nomination and (placement := self._by_preempting(pod, nomination)):
            return placement
        failure = self._failure(verdict)
        if self._preempt and pod.key in snapshot.nominated and loses_nomination(verdict, framework):
            snapshot.journal.put(snapshot.nominated, pod.key, None)
        return Placement(pod.pod, certainty=failure.certainty, failure=failure)

    def place_all(self, pods: Iterable[Pod], progress: Callable[[int], None] | None = None) -> list[Placement]:
        """Place the pods in queue order. As in the scheduler, those that later ones may have helped are tried again."""
        snapshot = self._handle.snapshot
        placements, nominated = [], len(snapshot.nominated)
        for done, pod in enumerate(queue_order(pods)):
            placements.append(self.place(snapshot.pod_info(pod)))
            if progress and done % 256 == 0:
                progress(done)
        news = placements
        while any(each.node for each in news) or len(snapshot.nominated) < nominated:
            freed = any(each.victims for each in news) or len(snapshot.nominated) < nominated
            news, nominated = [], len(snapshot.nominated)
            for index, each in enumerate(placements):
                if each.failure and (each.failure.may_pass_later or freed):
                    placements[index] = self.place(snapshot.pod_info(each.pod))
                    news.append(placements[index])
                    if placements[index].victims:
                        unplan_victims(placements[index], placements)
        return placements

    def _by_preempting(self, pod: PodInfo, nomination: Nomination | None) -> Placement | None:
        """As in kube-scheduler, the pod is judged anew once its victims have left, and may have to preempt again.

        If it gets no place in the end, the victims stay.
        """
        snapshot, framework = self._handle.snapshot, self._handle.framework(pod)
        victims: list[Pod] = []
        row = None
        snapshot.fork()
        while nomination:
            for victim in nomination.victims:
                snapshot.tracker(DisruptionBudgets).evict(victim)
                victims.append(victim.pod)
            for rival in displaced(pod, nomination.node, snapshot):
                snapshot.journal.put(snapshot.nominated, rival.key, None)
            status = pod.pod.status.replace(nominated_node_name=nomination.node)
            verdict = framework.filter(PodInfo(pod.pod.replace(status=status), pod.claims), snapshot)
            row = framework.choose(verdict)
            nomination = framework.post_filter(verdict) if row is None and nomination.victims else None
        placement = None if row is None else self._bind(pod, row)
        if placement and placement.node:
            placement.victims = tuple(victims)
            snapshot.commit()
            return placement
        snapshot.revert()
        for each in victims:
            snapshot.warn(_IN_VAIN, each.key)
        return placement

    def _bind(self, pod: PodInfo, row: int) -> Placement:
        snapshot = self._handle.snapshot
        node = snapshot.at(row)
        certainty, numa = admission(pod, snapshot, row)
        try:
            self._handle.framework(pod).bind(pod, node.name, snapshot)
        except (Unschedulable, PluginFailure) as error:
            return Placement(pod.pod, failure=FitError(str(error)))
        claims = node.by_key[pod.key].claims if pod.claims else ()
        devices = {each.name: each.status.allocation.devices.results for each in claims if each.status.allocation}
        placement = Placement(pod.pod, node.name, certainty, numa, devices)
        if (seated := node.by_key[pod.key].pod) is not pod.pod and (shares := numa_result(seated)):
            placement.numa, placement.cpu_zones = with_zones(numa, seated, shares), cpu_zones(shares)
        return placement

    def _failure(self, verdict: FilterResult) -> FitError:
        """Replicas share their checks, and while nothing changes they share one answer."""
        state = verdict.snapshot.epoch, verdict.snapshot.version
        if state != self._failures_state:
            self._failures, self._failures_state = {}, state
        key = (
            verdict.general_reason,
            verdict.pod.priority,
            verdict.pod.pod.status.nominated_node_name,
            *verdict.checks,
        )
        if key not in self._failures:
            self._failures[key] = self._diagnosed(fit_error(verdict, diagnose=False), key, verdict)
        return self._failures[key]

    def _diagnosed(self, failure: FitError, key: tuple[object, ...], verdict: FilterResult) -> FitError:
        """A diagnosis is slow and meant for people, so only the first pod of each of the first kinds gets one."""
        if self._diagnose and key not in self._diagnoses and len(self._diagnoses) < _MOST_DIAGNOSES:
            self._diagnoses[key] = obstacles(verdict), advice(verdict)
        if found := self._diagnoses.get(key):
            return replace(failure, obstacles=found[0], advice=found[1])
        return failure


def unplan_victims(preemptor: Placement, placements: list[Placement]) -> None:
    """A pod that is tried again may displace pods of this plan. They never ran, so they are placed anew."""
    victims = {each.key: each for each in preemptor.victims}
    for index, each in enumerate(placements):
        if each.node and victims.pop(each.pod.key, None):
            victims |= {victim.key: victim for victim in each.victims}
            placements[index] = Placement(each.pod, failure=FitError("displaced", may_pass_later=True))
    preemptor.victims = tuple(victims.values())


def fit_error(verdict: FilterResult, *, diagnose: bool = True) -> FitError:
    rejecting = [each.check.filter for each in verdict.rejections if each.check]
    return FitError(
        verdict.message,
        rejection_certainty(verdict),
        obstacles(verdict) if diagnose else [],
        advice(verdict) if diagnose else [],
        any(each.invalidates is Invalidates.CLUSTER and not each.costly for each in rejecting),
    )
