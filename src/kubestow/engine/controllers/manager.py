"""Applying manifests: the controllers, the API server's quotas and the scheduler take turns until nothing changes."""

import heapq
from collections import defaultdict, deque

from kubestow.api.cluster import Cluster
from kubestow.api.pod import Pod
from kubestow.api.text import some
from kubestow.engine.controllers.resource_quota import Quotas, is_stored
from kubestow.engine.controllers.rollouts import RolloutController, RolloutResult
from kubestow.engine.controllers.stages import StageController
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import FitError, Placement, Placer, unplan_victims, with_gangs


class ControllerManager:
    """`admitted` are the cluster's pending pods that exist, or that the quotas let be created."""

    def __init__(self, cluster: Cluster, handle: Handle) -> None:
        self._cluster = cluster
        self._handle = handle
        self._quotas = Quotas(cluster)
        self._rejected: list[tuple[Pod, str]] = []
        stored = [pod for pod in cluster.pending.values() if is_stored(pod)]
        self.stages = StageController(handle.snapshot)
        wanted = [pod for key, pod in cluster.pending.items() if not is_stored(pod) and key not in self.stages.waiting]
        self.admitted = [pod for pod in stored if pod.key not in self.stages.waiting] + self._create(wanted)
        self._controllers = [RolloutController(each, self._runs) for each in cluster.rollouts]

    def advance(self, placements: list[Placement]) -> bool:
        """Carry the rollouts as far as they go, and keep `placements` up to date. Returns whether they moved."""
        moved = False
        while self._controllers_act(placements):
            moved, queue = True, _Queue(placements, self._handle)
            queue.schedule()
            while self._controllers_act(placements):
                queue.schedule()
            self._diagnose(placements)
        return moved

    def next_stage(self) -> list[Pod]:
        """The pods that are created once those before them have completed."""
        completed, wanted = self.stages.step()
        for pod in completed:
            self._quotas.release(pod)
        return [pod for pod in wanted if is_stored(pod)] + self._create([pod for pod in wanted if not is_stored(pod)])

    def conclude(self, placements: list[Placement]) -> list[RolloutResult]:
        """Add the pods that never come to exist."""
        refused = (*self._rejected, *self.stages.never_created)
        placements += [Placement(pod, failure=FitError(reason)) for pod, reason in refused]
        results = [each.result() for each in self._controllers]
        for controller, result in zip(self._controllers, results, strict=True):
            rollout = controller.rollout
            stall = f"the rollout of {rollout.workload} stalls at {result.updated} of {len(rollout.new)} new pods"
            failure = FitError(f"not created, as {stall}")
            placements += [Placement(pod, failure=failure) for pod in rollout.new[controller.created :]]
        self._try_surges()
        for key, names in self._quotas.unchecked():
            self._handle.snapshot.warn(f"ResourceQuota {key} also limits {some(names)}, which is not checked")
        return results

    def _runs(self, pod: Pod) -> bool:
        """A StatefulSet's new pod has the name of its old one."""
        snapshot = self._handle.snapshot
        row = snapshot.pod_rows.get(pod.key)
        return row is not None and snapshot.at(row).by_key[pod.key].pod.spec.node_name == pod.spec.node_name

    def _create(self, pods: list[Pod]) -> list[Pod]:
        verdicts = [(pod, self._quotas.admit(pod)) for pod in pods]
        self._rejected += [(pod, rejection) for pod, rejection in verdicts if rejection]
        return [pod for pod, rejection in verdicts if not rejection]

    def _controllers_act(self, placements: list[Placement]) -> bool:
        snapshot = self._handle.snapshot
        steps = [each.step() for each in self._controllers]
        deleted, wanted = [pod for pods, _ in steps for pod in pods], [pod for _, pods in steps for pod in pods]
        for pod in deleted:
            self._quotas.release(pod)
            if self._runs(pod):  # else it was waiting, or has been preempted
                snapshot.remove_pod(pod.key)
        if not deleted and not wanted:
            return False
        again, self._rejected = [pod for pod, _ in self._rejected], []
        placements += map(Placement, self._create(again + wanted))
        return True

    def _diagnose(self, placements: list[Placement]) -> None:
        waiting = {each.pod.key: index for index, each in enumerate(placements) if not each.node}
        for each in Placer(self._handle, preempt=False).place_all(placements[index].pod for index in waiting.values()):
            placements[waiting[each.pod.key]] = each

    def _try_surges(self) -> None:
        snapshot, placer = self._handle.snapshot, Placer(self._handle, diagnose=False)
        for workload, pod in self._cluster.surges.items():
            with snapshot.trial():
                stuck = self._quotas.rejection(pod) or not placer.place(snapshot.pod_info(pod)).node
            if stuck:
                snapshot.warn(
                    "no change was seen in these templates, but environment, commands and the like are not compared, "
                    "and a rollout would find no node or no quota for its first pod",
                    workload,
                )


class _Queue:
    """The unschedulable pods. Those that waited longer come first, and may take what a rollout frees."""

    def __init__(self, placements: list[Placement], handle: Handle) -> None:
        self._placements = placements
        self._handle = handle
        self._alike: defaultdict[bytes, deque[int]] = defaultdict(deque)
        self._seen = 0

    def schedule(self) -> None:
        """When a pod fails, those equivalent to it are not tried, since a rollout may have thousands of rounds."""
        placements, placer = self._placements, Placer(self._handle, diagnose=False)
        for index in range(self._seen, len(placements)):
            if not placements[index].node and not self._is_in_gang(placements[index].pod):
                self._alike[self._handle.equivalence_key(placements[index].pod)].append(index)
        self._seen = len(placements)
        heads = sorted(map(self._head, self._alike))
        while heads:
            _, index, equivalence_key = heapq.heappop(heads)
            placement = placer.place(self._handle.snapshot.pod_info(placements[index].pod))
            if not placement.node:
                continue
            placements[self._alike[equivalence_key].popleft()] = placement
            if placement.victims:
                unplan_victims(placement, placements)
            if self._alike[equivalence_key]:
                heapq.heappush(heads, self._head(equivalence_key))
            else:
                del self._alike[equivalence_key]

    def _is_in_gang(self, pod: Pod) -> bool:
        """Such a pod waits for the attempt that is made for all pods together."""
        return not isinstance(with_gangs([pod], self._handle.snapshot)[0], Pod)

    def _head(self, equivalence_key: bytes) -> tuple[int, int, bytes]:
        index = self._alike[equivalence_key][0]
        return -self._placements[index].pod.priority, index, equivalence_key
