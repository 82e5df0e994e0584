"""Kueue's verdict on each workload, as they arrive. Upstream: pkg/scheduler/scheduler.go and pkg/cache/queue."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from kubestow.api.cluster import Cluster
from kubestow.api.kueue.objects import ClusterQueue
from kubestow.api.kueue.queued import QueuedWorkload
from kubestow.api.pod import Pod
from kubestow.api.text import counted, some
from kubestow.engine.kueue import preemption
from kubestow.engine.kueue.flavors import FlavorAssigner
from kubestow.engine.kueue.queues import Queues, QuotaReservation
from kubestow.engine.kueue.quota import QuotaNode
from kubestow.engine.kueue.reserved import excluded_resources, held_by, held_by_others

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_FAIR_SHARING = "fair sharing is not modelled, and could change Kueue's verdict on these workloads"
_PREEMPTS = "Kueue's preemption is not simulated, and could admit these workloads or give them another flavor"
_PREEMPTED = "Kueue's preemption is not simulated, and could evict these workloads for others that wait"
_CLAIMS = "Kueue's quota for DRA devices depends on its configuration, and is not checked for these workloads"
_GROWN = "these workloads have more pods than Kueue has admitted; it may queue them anew, which is not simulated"
_UNCOVERED = "Kueue's configuration is not known, and may exclude or transform the uncovered resources of"
_REFUSED = "Kueue has left these workloads pending so far, for a reason that the input may not show"
_HELD_BACK = "these workloads borrow, and a StrictFIFO queue of their cohort may hold that quota for one that waits"


@dataclass(eq=False)
class QueueVerdict:
    workload: QueuedWorkload
    admitted: bool | None = None
    """None if its queue is not known."""
    reservation: QuotaReservation | None = None
    reason: str = ""
    """Why it is not admitted, or what is not known."""
    doubts: list[str] = field(default_factory=list)
    """What could change the verdict."""

    @property
    def may_be_preempted(self) -> bool:
        return _PREEMPTED in self.doubts

    @property
    def flavors(self) -> dict[str, dict[str, str]]:
        """By pod set and resource."""
        return {each.pod_set.name: each.flavors for each in self.reservation.grants} if self.reservation else {}

    def flavors_of(self, pod: Pod) -> dict[str, str]:
        grants = self.reservation.grants if self.reservation else ()
        return next((each.flavors for each in grants if pod.key in each.pod_set.keys), {})


class KueueScheduler:
    """`before_topology` is called before the nodes are looked at, and may add to their usage."""

    def __init__(self, cluster: Cluster, before_topology: Callable[[], None] = lambda: None) -> None:
        self.queues = queues = Queues(cluster)
        self.verdicts: dict[QueuedWorkload, QueueVerdict] = {}
        self._before_topology = before_topology
        self._heads: dict[str, QueuedWorkload] = {}
        """The first that waits in each StrictFIFO queue."""
        self._contended: set[QuotaNode] = set()
        self._unseen = defaultdict(
            int, {name: each.status.pending_workloads for name, each in queues.cluster_queues.items()}
        )
        """How many wait in each queue that are not in the input."""
        for workload in cluster.queued:
            if reservation := held_by(workload, queues, cluster.nodes):
                queues.reserve(reservation)
                queues.excluded |= excluded_resources(reservation, queues)
                self.verdicts[workload] = QueueVerdict(
                    workload, True, reservation, doubts=self._held_doubts(reservation)
                )
            elif workload.started:
                self.verdicts[workload] = QueueVerdict(workload, True)
            elif workload.exists and (queue := queues.cluster_queue_of(workload)):
                self._unseen[queue.name] -= 1
        for queue in queues.cluster_queues.values():
            if others := held_by_others(queue, queues):
                queues.reserve(others)

    def arrive(self, workload: QueuedWorkload) -> QueueVerdict:
        if workload not in self.verdicts:
            verdict = self.verdicts[workload] = QueueVerdict(workload, doubts=list(workload.doubts))
            queue = self.queues.cluster_queue_of(workload)
            if not queue or (unknown := self._unknown(queue)):
                verdict.reason = unknown if queue else self._missing_queue(workload)
            elif reason := workload.invalid or self._inactive(queue) or self._kept_out(verdict, queue):
                verdict.admitted, verdict.reason = False, reason
            else:
                self._try(verdict, queue)
        return self.verdicts[workload]

    def conclude(self) -> None:
        """Fair sharing matters only where workloads compete."""
        shared = {root for root in self._contended if any(each.shows_fair_sharing for each in root.walk())}
        for workload, verdict in self.verdicts.items() if shared else ():
            queue = self.queues.cluster_queue_of(workload)
            if (
                queue
                and not workload.started
                and (quota := self.queues.quotas.get(queue.name))
                and quota.root in shared
            ):
                verdict.doubts.append(_FAIR_SHARING)

    def _missing_queue(self, workload: QueuedWorkload) -> str:
        key = f"{workload.namespace}/{workload.queue}"
        local = self.queues.local_queues.get(key)
        return f"ClusterQueue {local.spec.cluster_queue}" if local else f"LocalQueue {key}"

    def _missing(self, queue: ClusterQueue) -> tuple[str, bool]:
        """An object that it needs, and whether the input has others of that kind."""
        flavors, topologies = self.queues.flavors, self.queues.topologies
        for name in queue.flavor_names:
            if name not in flavors:
                return f"ResourceFlavor {name}", bool(flavors)
            if (topology := flavors[name].spec.topology_name) and not self.queues.levels(name):
                return f"Topology {topology}", bool(topologies)
        return "", False

    def _unknown(self, queue: ClusterQueue) -> str:
        """An input with no object of a kind has left the kind out, unless the queue's status says otherwise."""
        missing, has_others = self._missing(queue)
        active = {each.status for each in queue.status.conditions if each.type == "Active"}
        return missing if "True" in active or not (has_others or active) else ""

    def _inactive(self, queue: ClusterQueue) -> str:
        checks = self.queues.checks
        if queue.spec.stop_policy != "None":
            cause = f"its stopPolicy is {queue.spec.stop_policy}"
        elif queue.name not in self.queues.quotas:
            cause = "its cohorts form a cycle"
        elif missing := self._missing(queue)[0]:
            cause = f"there is no {missing}"
        elif checks and (absent := [each for each in queue.checks_on(set(queue.flavor_names)) if each not in checks]):
            cause = f"there is no AdmissionCheck {absent[0]}"
        elif stated := [
            each.reason or "its status says so"
            for each in queue.status.conditions
            if (each.type, each.status) == ("Active", "False") and not each.reason.endswith("NotFound")
        ]:
            cause = stated[0]
        else:
            return ""
        return f"ClusterQueue {queue.name} is inactive: {cause}"

    def _kept_out(self, verdict: QueueVerdict, queue: ClusterQueue) -> str:
        workload, selector = verdict.workload, queue.spec.namespace_selector
        local = self.queues.local_queues[f"{workload.namespace}/{workload.queue}"]
        if local.spec.stop_policy != "None":
            return f"LocalQueue {local.key} has the stopPolicy {local.spec.stop_policy}"
        if selector is None:
            return f"ClusterQueue {queue.name} has no namespaceSelector, and so takes no namespace; {{}} takes all"
        labels = {**(workload.namespace_labels or {}), _NAMESPACE_NAME: workload.namespace}
        known = [each for each in selector.requirements if workload.namespace_labels is not None or each.key in labels]
        if not all(each.accepts(labels.get(each.key)) for each in known):
            return f"the namespaceSelector of ClusterQueue {queue.name} does not match {workload.namespace}"
        if len(known) < len(selector.requirements):
            verdict.doubts.append(
                f"Namespace {workload.namespace} is not in the input, and is taken to match the namespaceSelector of "
                f"ClusterQueue {queue.name}"
            )
        if (head := self._heads.get(queue.name)) and head.priority >= workload.priority:
            verdict.doubts += [each for each in self.verdicts[head].doubts if each == _PREEMPTS]
            return f"it waits behind {head.title} in ClusterQueue {queue.name}, which is StrictFIFO"
        return ""

    def _try(self, verdict: QueueVerdict, queue: ClusterQueue) -> None:
        workload, root = verdict.workload, self.queues.quotas[queue.name].root
        assigner = self._assigner(workload, queue)
        grants = assigner.run()
        is_contended = bool(assigner.contended) or assigner.lacks_nodes
        if is_contended and (grants is None or queue.spec.flavor_fungibility.may_prefer_preemption):
            self._contended.add(root)
            self._consider_preemption(verdict, queue)
        if grants is None and workload.min_count:
            counts = range(workload.pod_sets[0].count - 1, workload.min_count - 1, -1)
            first = bisect_left(counts, True, key=lambda each: self._assigner(workload, queue, each).run() is not None)
            grants = self._assigner(workload, queue, counts[first]).run() if first < len(counts) else None
        verdict.admitted = grants is not None
        if grants is None:
            verdict.doubts += [_UNCOVERED] if assigner.lacks_coverage else []
            verdict.reason = f"in ClusterQueue {queue.name}, {'; '.join(assigner.reasons) or 'there is no flavor'}"
            verdict.reason += ". Preemption could change that" if _PREEMPTS in verdict.doubts else ""
            if queue.spec.queueing_strategy == "StrictFIFO":
                self._heads[queue.name] = workload
            return
        verdict.reservation = QuotaReservation(queue.name, grants, workload)
        self.queues.reserve(verdict.reservation)
        verdict.doubts += _check_doubts(queue, verdict.reservation)
        if any(each.pod.spec.resource_claims for each in workload.pod_sets):
            verdict.doubts.append(_CLAIMS)
        if workload.stored and workload.stored.has("QuotaReserved", "False"):
            verdict.doubts.append(_REFUSED)
        if assigner.borrows and any(
            self.queues.quotas[each].root is root for each in self._heads if each != queue.name
        ):
            verdict.doubts.append(_HELD_BACK)
        if queue.spec.queueing_strategy == "StrictFIFO" and (unseen := self._unseen[queue.name]) > 0:
            verdict.doubts.append(
                f"ClusterQueue {queue.name} is StrictFIFO, and the input lacks {counted(unseen, 'pending Workload')} "
                "that may be ahead of these"
            )

    def _assigner(self, workload: QueuedWorkload, queue: ClusterQueue, count: int | None = None) -> FlavorAssigner:
        pod_sets = workload.pod_sets if count is None else [replace(workload.pod_sets[0], count=count)]
        return FlavorAssigner(self.queues, queue, pod_sets, self._before_topology)

    def _consider_preemption(self, verdict: QueueVerdict, queue: ClusterQueue) -> None:
        if not (victims := preemption.candidates(verdict.workload, queue, self.queues)):
            return
        assigner = self._assigner(verdict.workload, queue)
        with preemption.without(victims, self.queues):
            # The pods of workloads that are not in the input cannot be told from others.
            if assigner.run() is None and not (assigner.lacks_nodes and any(not each.workload for each in victims)):
                return
        verdict.doubts.append(_PREEMPTS)
        for each in victims:
            if each.workload and _PREEMPTED not in (doubts := self.verdicts[each.workload].doubts):
                doubts.append(_PREEMPTED)

    def _held_doubts(self, reservation: QuotaReservation) -> list[str]:
        workload, queue = reservation.workload, self.queues.cluster_queues.get(reservation.queue)
        assert workload
        if workload.stored:
            has_grown = len(workload.pods) > sum(each.pod_set.count for each in reservation.grants)
        else:
            has_grown = not workload.exists and not all(pod.spec.node_name or pod.metadata.uid for pod in workload.pods)
        doubts = [_GROWN] if has_grown else []
        if queue and workload.stored and not (workload.started or workload.stored.has("Admitted")):
            doubts += _check_doubts(queue, reservation)
        return doubts


def _check_doubts(queue: ClusterQueue, reservation: QuotaReservation) -> list[str]:
    if checks := queue.checks_on(reservation.flavor_names):
        return [f"Kueue admits these workloads only once the admission check {some(checks)} passes, which is assumed"]
    return []
