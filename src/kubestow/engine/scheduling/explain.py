"""Judging one pod against the unchanged cluster."""

from dataclasses import dataclass, field

from kubestow.api.pod import Pod
from kubestow.engine.numa import Certainty
from kubestow.engine.plugins.kubelet_admission import admission
from kubestow.engine.plugins.topology_match import TopologyMatch, cpu_zones, with_zones
from kubestow.engine.scheduling.diagnosis import Obstacle, obstacles
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import FitError, fit_error
from kubestow.engine.snapshot import PodInfo


@dataclass
class Explanation:
    """The maps are by node name."""

    pod: Pod
    feasible: list[str] = field(default_factory=list)
    best: str | None = None
    scores: dict[str, dict[str, int]] = field(default_factory=dict)
    numa: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    certainties: dict[str, Certainty] = field(default_factory=dict)
    rejected: dict[str, list[str]] = field(default_factory=dict)
    obstacles: list[Obstacle] = field(default_factory=list)
    failure: FitError | None = None
    nominated_node: str | None = None
    """With no feasible node: the one that preemption would clear, of its `victims`."""
    victims: tuple[Pod, ...] = ()
    cpus_decided_by: dict[str, str] = field(default_factory=dict)
    """Under per-pod CPU policies: `NodeResourceTopologyMatch` or `kubelet`."""
    cpu_zones: dict[str, dict[str, int]] = field(default_factory=dict)
    """The CPUs that the former would keep for the pod, by zone."""

    @property
    def message(self) -> str | None:
        return self.failure.message if self.failure else None

    @property
    def certainty(self) -> Certainty:
        """Of the node that would be chosen, or of the rejection."""
        return self.failure.certainty if self.failure else self.certainties[self.best or ""]


def explain(handle: Handle, pod: PodInfo) -> Explanation:
    snapshot, framework = handle.snapshot, handle.framework(pod)
    if reason := framework.gate(pod):
        return Explanation(pod.pod, failure=FitError(reason))
    verdict = framework.filter(pod, snapshot)
    result = Explanation(pod.pod, snapshot.names(verdict.feasible), rejected=verdict.reasons_by_node())
    if match := TopologyMatch.of(framework):
        result.cpus_decided_by = match.deciders(pod, snapshot)
    if (best := framework.choose(verdict)) is None:
        result.failure = fit_error(verdict)
        result.obstacles = result.failure.obstacles
        if nomination := framework.post_filter(verdict):
            result.nominated_node = nomination.node
            result.victims = tuple(victim.pod for victim in nomination.victims)
        return result
    result.best = snapshot.at(best).name
    result.obstacles = obstacles(verdict)
    scores = {plugin: column.astype(int).tolist() for plugin, column in framework.scores(verdict).items()}
    for name in result.feasible:
        row = snapshot.rows[name]
        result.scores[name] = {plugin: column[row] for plugin, column in scores.items()}
        result.certainties[name], result.numa[name] = admission(pod, snapshot, row)
        if match and (shares := match.result(pod, name, snapshot)):
            result.numa[name] = with_zones(result.numa[name], pod.pod, shares)
            result.cpu_zones[name] = cpu_zones(shares)
    return result
