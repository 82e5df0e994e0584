"""Which pods the published topology accounts for, and what each of them holds."""

from collections.abc import Iterable, Mapping

from kubestow.agent.topology.checkpoints import Checkpoints
from kubestow.agent.topology.holdings import Holdings, PodRef
from kubestow.api.pod import MIRRORED_UID, Pod

_NOTHING = Holdings()


def is_admitted(pod: Pod) -> bool:
    return bool(pod.status.container_statuses) or pod.status.phase == "Running"


class AdmittedPods:
    """The kubelet admits a pod one container and one manager at a time, and keeps a rejected pod's allocations.

    So a pod counts, with all that it holds, once its status shows that the admission is over. One that holds
    something for `grace_period` seconds without such a status counts too: its kubelet may be cut off from the API
    server, or it is a static pod without a mirror.
    """

    def __init__(self, grace_period: float = 3.0) -> None:
        self._grace_period = grace_period
        self._waiting: dict[PodRef, float] = {}
        self._seen: set[str] = set()
        self.settled = True

    def knows_all_pods(self, pods: Iterable[Pod], checkpoints: Checkpoints) -> bool:
        """Whether the checkpoints are complete and have only pods seen in the API, so that `listed` is not needed."""
        known = self._seen.union(map(_kubelets_uid, pods))
        return checkpoints.complete and checkpoints.uids <= known

    def update(
        self, pods: Iterable[Pod], checkpoints: Checkpoints, listed: Mapping[tuple[str, str], Holdings], now: float
    ) -> dict[PodRef, tuple[Pod | None, Holdings]]:
        """`pods` must have been read before the other two, so that no admitted pod is newer than they are."""
        counted: dict[PodRef, tuple[Pod | None, Holdings]] = {}
        unconfirmed: dict[PodRef, tuple[Pod | None, Holdings]] = {}
        unclaimed, unknown = checkpoints.uids, dict(listed)
        self._seen &= unclaimed
        for pod in pods:
            uid = _kubelets_uid(pod)
            self._seen.add(pod.metadata.uid)  # a mirror pod's own UID: its static pod may outlive it
            unclaimed.discard(uid)
            held = checkpoints.holdings(uid, otherwise=unknown.pop((pod.namespace, pod.name), _NOTHING))
            ref = PodRef(pod.namespace, pod.name, pod.metadata.uid)
            if pod.finished:
                continue
            if is_admitted(pod):
                counted[ref] = pod, held
            elif held:
                unconfirmed[ref] = pod, held
        for (namespace, name), held in unknown.items():
            if held:
                owners = (uid for uid in sorted(unclaimed) if checkpoints.holdings(uid, _NOTHING).covers(held))
                owner = next(owners, None)
                unclaimed -= {owner}
                ref = PodRef(namespace, name, owner or f"{namespace}/{name}")
                unconfirmed[ref] = None, checkpoints.holdings(owner, held) if owner else held
        self._waiting = {ref: self._waiting.get(ref, now) for ref in unconfirmed}
        overdue = {ref: unconfirmed[ref] for ref, since in self._waiting.items() if now - since >= self._grace_period}
        self.settled = len(overdue) == len(unconfirmed)
        return counted | overdue


def _kubelets_uid(pod: Pod) -> str:
    return pod.metadata.annotations.get(MIRRORED_UID, pod.metadata.uid)
