"""How many more copies of a job or a gang fit, each counted only if all its pods do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from kubestow.api.cluster import Cluster
from kubestow.api.gang import Gang, GangName, Subgroup
from kubestow.api.kinds import CRON_JOB, JOB, STATEFUL_SET
from kubestow.api.lookup import NamedPods
from kubestow.api.meta import Struct
from kubestow.api.pod import Affinity, Pod
from kubestow.api.pod_traits import LEADER_WORKER_GROUP, has_independent_pods, replacement_pod
from kubestow.api.selectors import LabelSelector, Requirement
from kubestow.api.stage import stage_numbers
from kubestow.engine.scheduling.capacity import Capacity, require_bound, warn_of_shared_claims
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer, with_gangs
from kubestow.engine.snapshot import Snapshot

G = TypeVar("G", bound=Subgroup)

_GROUP_KEY = "leaderworkerset.sigs.k8s.io/group-key"
_IDENTITY = (
    *("job-name", "controller-uid", "/jobset-name", "/jobset-uid", "/job-key", "ray.io/cluster"),
    *(_GROUP_KEY, LEADER_WORKER_GROUP, "/subgroup-key"),
)
"""How the labels end whose values a controller sets anew for each job or group."""


def pods_of_one_copy(named: NamedPods, snapshot: Snapshot) -> list[Pod]:
    """One group of a LeaderWorkerSet, all of a gang or of an operator's job, and else a single pod."""
    pods = [pod for pod in named.pods if not pod.terminating] or named.pods
    if named.kind.startswith("LeaderWorkerSet."):
        group = pods[0].labels.get(LEADER_WORKER_GROUP)
        return [pod for pod in pods if pod.labels.get(LEADER_WORKER_GROUP) == group]
    by_pod = has_independent_pods(named.kind) or named.kind in (STATEFUL_SET.name, JOB.name, CRON_JOB.name, "Pod")
    return pods[:1] if by_pod and isinstance(with_gangs(pods, snapshot)[0], Pod) else pods


def workload_capacity(pods: list[Pod], handle: Handle, progress: Callable[[int], None] | None = None) -> Capacity:
    """The copies run side by side, so the stage of which the fewest fit decides. The snapshot is left as it was."""
    snapshot = handle.snapshot
    for pod in pods:
        require_bound(snapshot.pod_info(replacement_pod(pod)), handle)
    warn_of_shared_claims(pods, snapshot)
    results = (_copies_of(together, handle, progress) for together in _by_stage(pods, snapshot.cluster))
    return min(results, key=lambda each: each.count)


def _by_stage(pods: list[Pod], cluster: Cluster) -> list[list[Pod]]:
    """The pods that run at each stage, the last first."""
    numbers, found = stage_numbers(cluster.stages), []
    for number in sorted({numbers.get(pod.key, 0) for pod in pods}, reverse=True):
        completed = {key for stage in cluster.stages if stage.number <= number for key in stage.after}
        found.append([pod for pod in pods if numbers.get(pod.key, 0) <= number and pod.key not in completed])
    return found


def _copies_of(pods: list[Pod], handle: Handle, progress: Callable[[int], None] | None) -> Capacity:
    snapshot, result = handle.snapshot, Capacity(pods[0], size=len(pods))
    placer, entries = Placer(handle, preempt=False, diagnose=False), with_gangs(pods, snapshot)
    models = _unpinned(pods, [level for each in entries if not isinstance(each, Pod) for level in each[0].levels])

    def place(entry: Pod | tuple[Gang, list[Pod]], number: int) -> list[Placement]:
        suffix = f":{number}"
        if isinstance(entry, Pod):
            return [placer.place(snapshot.pod_info(_copy(models[entry.key], suffix)))]
        gang, members = entry
        renamed = replace(_renamed(gang, suffix), name=GangName(gang.name.kind, f"{gang.name.key} (copy {number:,})"))
        return placer.place_gang(renamed, [_copy(models[pod.key], suffix) for pod in members])

    with snapshot.trial():
        for number in count(1):
            with snapshot.trial():
                placements = [each for entry in entries for each in place(entry, number)]
                if failed := next((each for each in placements if not each.node), None):
                    result.message = failed.message or ""
                    result.stopped_by = handle.filter(snapshot.pod_info(failed.pod)).reasons_by_node()
                    result.end_certainty = failed.certainty
                    break
                snapshot.commit()
            for each in placements:
                result.add(each)
            if progress:
                progress(number * len(pods))
    result.stopped_by = {node: [] for node in result.copies} | result.stopped_by
    return result


def _unpinned(pods: Sequence[Pod], levels: list[str]) -> dict[str, Pod]:
    """By key, and without the node selectors by which Kueue or a LeaderWorkerSet has sent them to their domain."""
    leader = next((pod for pod in pods if _exclusive_levels(pod)), None)
    pinned = {*levels, *(_exclusive_levels(leader) if leader else ())}
    models = {}
    for pod in pods:
        spec = pod.spec
        own = pinned | ({"kubernetes.io/hostname"} if "kueue.x-k8s.io/podset" in pod.labels else set())
        if pod.metadata.uid and not own.isdisjoint(spec.node_selector):
            spec = spec.replace(node_selector={key: each for key, each in spec.node_selector.items() if key not in own})
            if leader and not _exclusive_levels(pod):
                spec = spec.replace(affinity=spec.affinity.replace(pod_affinity=leader.spec.affinity.pod_affinity))
        models[pod.key] = pod.replace(spec=spec)
    return models


def _exclusive_levels(pod: Pod) -> list[str]:
    terms = pod.spec.affinity.pod_affinity.required
    selecting = ((term.topology_key, term.label_selector.requirements) for term in terms if term.label_selector)
    return [level for level, requirements in selecting if any(each.key.endswith(_IDENTITY) for each in requirements)]


def _copy(pod: Pod, suffix: str) -> Pod:
    """As the pod of another job: affinity to its own job's pods now means the copy's."""
    own = {key: value for key, value in pod.labels.items() if key.endswith(_IDENTITY)}

    def relabelled(labels: dict[str, str]) -> dict[str, str]:
        return {key: value + suffix if own.get(key) == value else value for key, value in labels.items()}

    def reselecting(value: Any) -> Any:
        match value:
            case Requirement(key=key, values=values):
                return value.replace(values=tuple(each + suffix if own.get(key) == each else each for each in values))
            case LabelSelector():
                return LabelSelector(relabelled(value.match_labels), reselecting(value.match_expressions))
            case Struct():
                return value.replace(**{name: reselecting(getattr(value, name)) for name in value.__struct_fields__})
            case tuple():
                return tuple(map(reselecting, value))
        return value

    copy = replacement_pod(pod, pod.name + suffix)
    spec = copy.spec
    if spec.affinity != Affinity(spec.affinity.node_affinity) or spec.topology_spread_constraints:
        spread = reselecting(spec.topology_spread_constraints)
        spec = spec.replace(affinity=reselecting(spec.affinity), topology_spread_constraints=spread)
    return Pod(copy.metadata.replace(labels=relabelled(pod.labels)), spec)


def _renamed(group: G, suffix: str) -> G:
    members = tuple(key + suffix for key in group.members)
    return replace(group, members=members, subgroups=tuple(_renamed(each, suffix) for each in group.subgroups))
