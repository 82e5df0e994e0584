"""Kueue's turn, which comes before the scheduler's: the pods that it lets through, and those that it holds back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from heapq import heappop, heappush

from kubestow.api.cluster import Cluster
from kubestow.api.pod import Pod
from kubestow.api.text import counted, some
from kubestow.engine.kueue.admission import KueueScheduler, QueueVerdict
from kubestow.engine.kueue.pods import admitted_pods
from kubestow.engine.numa import Certainty
from kubestow.engine.scheduling.explain import Explanation
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import FitError, Placer, queue_order
from kubestow.engine.snapshot import Snapshot

_UNKNOWN = "is not in the input, so these workloads are judged as if Kueue had admitted them"
_PARTIAL = "Kueue admits these Jobs with fewer pods than their parallelism"


class Queueing:
    """`snapshot` makes one of the cluster as it is. It is needed only where pods precede a topology assignment."""

    def __init__(self, cluster: Cluster, handle: Handle, snapshot: Callable[[], Snapshot]) -> None:
        self.verdicts: dict[str, QueueVerdict] = {}
        """By the key of each pending pod that a queue manages."""
        self.held: list[Pod] = []
        self._pods = dict(cluster.pending)
        self._domains: dict[str, Mapping[str, str]] = {}
        self._gangs = dict(cluster.gangs)
        self._partial: list[str] = []
        self._handle, self._make_snapshot, self._is_simulating = handle, snapshot, False
        self._kueue = KueueScheduler(cluster, self._schedule_earlier_pods)
        managed = {pod.key for workload in cluster.queued for pod in workload.pods}
        self._turns = {pod.key: turn for turn, pod in enumerate(queue_order(cluster.pending.values()))}
        # The pods that the scheduler is yet to see, with and without a domain: heaps of turns and keys.
        self._assigned: list[tuple[int, str]] = []
        self._unassigned: list[tuple[int, str]] = []
        self._enqueue(key for key in cluster.pending if key not in managed)
        self._arriving: list[Pod] = []
        with ExitStack() as self._simulation:
            for workload in cluster.queued:
                self._arriving = [pod for pod in workload.pods if pod.key in cluster.pending]
                self._follow(self._kueue.arrive(workload))
        self._kueue.conclude()
        held = {pod.key for pod in self.held}
        self.cluster = replace(
            cluster,
            pending={key: pod for key, pod in self._pods.items() if key not in held},
            stages=[each for each in cluster.stages if held.isdisjoint(each.pods)],
            gangs=self._gangs,
            assigned_domains=self._domains,
            warnings=cluster.warnings + self._warnings(),
        )
        """With the pending pods as the scheduler gets them."""

    def as_admitted(self, pod: Pod) -> Pod:
        return self._pods.get(pod.key, pod) if pod.key in self.verdicts else pod

    def refusal(self, pod: Pod) -> FitError | None:
        if not (verdict := self.verdicts.get(pod.key)):
            return None
        certainty = Certainty.UNCERTAIN if verdict.doubts else Certainty.EXACT
        if verdict.admitted is False:
            return FitError(f"Kueue does not admit {verdict.workload.title}: {verdict.reason}", certainty)
        return None if pod.key in self._pods else FitError("Kueue admits its Job with fewer pods", certainty)

    def with_verdict(self, found: Explanation) -> Explanation:
        if not (verdict := self.verdicts.get(found.pod.key)):
            return found
        if failure := self.refusal(found.pod):
            found = Explanation(found.pod, failure=failure)
        elif verdict.doubts:
            found.certainties = dict.fromkeys(found.certainties, Certainty.UNCERTAIN)
        found.admitted, found.flavors = verdict.admitted, verdict.flavors_of(found.pod)
        return found

    def domains_of(self, verdict: QueueVerdict) -> set[tuple[str, str]]:
        """The levels that an admitted workload asks for, with the values that it is assigned."""
        queues = self._kueue.queues
        return {
            (level, value)
            for grant in (verdict.reservation.grants if verdict.reservation else ())
            for labels, _ in grant.domains
            if (tree := queues.tree_of(grant))
            for level, value in tree.path(labels).items()
            if level in grant.pod_set.topology.levels
        }

    def _warnings(self) -> list[str]:
        """Of the workloads that wait, and of the running ones that those put at risk."""
        subjects, waiting = defaultdict[str, list[str]](list), set(self.verdicts.values())
        for verdict in self._kueue.verdicts.values():
            if verdict in waiting or verdict.may_be_preempted:
                for message in [f"{verdict.reason} {_UNKNOWN}"] if verdict.admitted is None else verdict.doubts:
                    subjects[message].append(verdict.workload.title)
        subjects[_PARTIAL] = self._partial
        return [f"{message}: {some(titles)}" for message, titles in subjects.items() if titles]

    def _follow(self, verdict: QueueVerdict) -> None:
        pods, workload = self._arriving, verdict.workload
        self.verdicts |= dict.fromkeys((pod.key for pod in pods), verdict)
        if verdict.admitted is False:
            self.held += pods
            return
        for grant in verdict.reservation.grants if verdict.reservation else ():
            if workload.min_count and (surplus := grant.pod_set.pods[grant.pod_set.count :]):
                self._partial.append(f"{workload.title} ({counted(grant.pod_set.count, 'pod')})")
                self._leave_out({pod.key for pod in surplus})
            for pod, domain in admitted_pods(grant, self._kueue.queues.flavors):
                if pod.key in self._pods:
                    self._pods[pod.key] = pod
                    if domain:
                        self._domains[pod.key] = domain
        self._enqueue(pod.key for pod in pods if pod.key in self._pods)

    def _leave_out(self, keys: set[str]) -> None:
        """These pods of a Job are never made."""
        for key in keys:
            self._pods.pop(key, None)
        if gang := self._gangs.get(min(keys)):
            members = tuple(key for key in gang.members if key not in keys)
            smaller = replace(gang, members=members, min_count=min(gang.min_count, len(members)))
            self._gangs |= dict.fromkeys(members, smaller)

    def _enqueue(self, keys: Iterable[str]) -> None:
        for key in keys:
            heappush(self._assigned if key in self._domains else self._unassigned, (self._turns[key], key))

    def _schedule_earlier_pods(self) -> None:
        """Kueue counts the pods that the scheduler has bound by then, and those that it has itself assigned."""
        if not (earlier := _before(self._unassigned, min((self._turns[pod.key] for pod in self._arriving), default=0))):
            return
        if not self._is_simulating:
            self._simulation.enter_context(self._handle.simulating(self._make_snapshot()))
            self._handle.snapshot.cluster.assigned_domains = self._domains
            self._is_simulating = True
        pods = [self._pods[key] for _, key in sorted(earlier + _before(self._assigned, earlier[-1][0]))]
        for each in Placer(self._handle, preempt=False, diagnose=False).place_all(pods):
            if each.node and each.pod.key not in self._domains:
                self._kueue.queues.free.take_for(each.pod, each.node)


def _before(heap: list[tuple[int, str]], turn: int) -> list[tuple[int, str]]:
    taken = []
    while heap and heap[0][0] < turn:
        taken.append(heappop(heap))
    return taken
