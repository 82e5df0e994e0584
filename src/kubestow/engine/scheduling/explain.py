"""Judging one pod against the unchanged cluster."""

from dataclasses import dataclass, field
from typing import Any

from kubestow.api.pod import Pod
from kubestow.engine.framework.interface import Deallocation, Nomination
from kubestow.engine.numa import Certainty
from kubestow.engine.scheduling.cycle import SchedulingCycle, assignment
from kubestow.engine.scheduling.diagnosis import Obstacle, obstacles
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import FitError, fit_error
from kubestow.engine.scheduling.rejected_pod import KubeletRejection
from kubestow.engine.snapshot import PodInfo


@dataclass
class Explanation:
    """The maps are by node name, and nodes may share their values."""

    pod: Pod
    feasible: list[str] = field(default_factory=list)
    best: str | None = None
    scores: dict[str, dict[str, int]] = field(default_factory=dict)
    numa: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    certainties: dict[str, Certainty] = field(default_factory=dict)
    rejected: dict[str, list[str]] = field(default_factory=dict)
    obstacles: list[Obstacle] = field(default_factory=list)
    failure: FitError | None = None
    """With feasible nodes: why its gang does not start."""
    nominated_node: str | None = None
    """With no feasible node: the one that preemption would clear, of its `victims`."""
    victims: tuple[Pod, ...] = ()
    results: dict[str, Any] = field(default_factory=dict)
    """The plugins' own, by their keys in the JSON output."""
    kubelet_rejection: KubeletRejection | None = None
    """If a kubelet has rejected the pod. The other fields are then about its replacement."""
    admitted: bool | None = None
    """By Kueue; None if no queue manages it."""
    flavors: dict[str, str] = field(default_factory=dict)
    """By resource."""

    @property
    def cpus_decided_by(self) -> dict[str, str]:
        return dict(self.results.get("cpusDecidedBy", {}))

    @property
    def cpu_zones(self) -> dict[str, dict[str, int]]:
        return dict(self.results.get("cpuZones", {}))

    @property
    def message(self) -> str | None:
        return self.failure.message if self.failure else None

    @property
    def certainty(self) -> Certainty:
        """Of the node that would be chosen, or of the rejection."""
        return self.failure.certainty if self.failure else self.certainties[self.best or ""]


def explain(handle: Handle, pod: PodInfo) -> Explanation:
    snapshot, result = handle.snapshot, SchedulingCycle(handle).select(pod)
    if result.reason:
        return Explanation(pod.pod, failure=FitError(result.reason))
    filtered, framework = result.filtered, result.framework
    found = Explanation(pod.pod, snapshot.names(filtered.feasible), rejected=filtered.reasons_by_node())
    for plugin in framework.plugins:
        found.results |= plugin.explain_result(pod, filtered.feasible, snapshot)
    if not result.assignment:
        found.failure = fit_error(filtered)
        found.obstacles = found.failure.obstacles
        match result.post_filter():
            case Nomination(node, victims):
                found.nominated_node, found.victims = node, tuple(victim.pod for victim in victims)
            case Deallocation(claims):
                for claim in claims:
                    snapshot.warn("the scheduler would deallocate these unused claims and try again", claim.key)
        return found
    found.best = result.assignment.node
    found.obstacles = obstacles(filtered)
    rows = filtered.feasible.nonzero()[0]
    scores = {plugin: column[rows].astype(int).tolist() for plugin, column in framework.scores(filtered).items()}
    by_node = list(zip(*scores.values(), strict=True)) or [()] * len(rows)
    by_plugin = {each: dict(zip(scores, each, strict=True)) for each in set(by_node)}
    found.scores = dict(zip(found.feasible, map(by_plugin.__getitem__, by_node), strict=True))
    if not (pod.resources.pod_request or framework.has_results):  # no node has anything of its own to give
        found.certainties = dict.fromkeys(found.feasible, result.assignment.certainty)
        found.numa = dict.fromkeys(found.feasible, result.assignment.numa)
        return found
    for name, row in zip(found.feasible, rows.tolist(), strict=True):
        there = assignment(pod, row, framework, snapshot)
        found.certainties[name], found.numa[name] = there.certainty, there.numa
    return found
