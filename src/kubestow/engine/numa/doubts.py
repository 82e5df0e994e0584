"""What is unknown about a kubelet, or in dispute, and cannot be expressed as bounds. Each concerns only some pods."""

from kubestow.api.resources import CPU
from kubestow.engine.numa.cpus import beside_reserved
from kubestow.engine.numa.masks import masks_with, narrowest
from kubestow.engine.numa.pod_request import PodRequest
from kubestow.engine.numa.state import Doubt, NumaState

POD_LEVEL = (
    "the kubelet's CPU Manager and Memory Manager may act on pod-level resources, which is not modelled "
    "(PodLevelResourceManagers, or a kubelet before 1.34)"
)


class AboutResources(Doubt, frozen=True):
    names: frozenset[str]

    def concerns(self, state: NumaState, pod_request: PodRequest, admitted: bool) -> bool:
        return not self.names.isdisjoint(pod_request.peak())


class AboutWholeCores(Doubt, frozen=True):
    """The option full-pcpus-only may be on. It can only turn an admission into a rejection."""

    threads: int

    def concerns(self, state: NumaState, pod_request: PodRequest, admitted: bool) -> bool:
        counts = [amount for container in pod_request.containers for name, amount in container.amounts if name == CPU]
        if not (admitted and counts):
            return False
        account = state.account_of[CPU]
        _, unusable = beside_reserved(state.layout.replace(threads=self.threads), account.allocatable)
        return any(count % self.threads for count in counts) or sum(counts) > account.free.least() - unusable


class AboutUnhealthyDevices(Doubt, frozen=True):
    """Devices that no zone lists still count when the kubelet works out how few NUMA nodes could hold a request."""

    name: str
    count: int

    def concerns(self, state: NumaState, pod_request: PodRequest, admitted: bool) -> bool:
        listed = sorted(state.layout.capacity_of[self.name][:-1])
        asked = {dict(container.amounts).get(self.name, 0) for container in pod_request.containers}
        asked.add(pod_request.peak().get(self.name, 0))
        cases = tuple(listed), (*listed[:-1], listed[-1] + self.count)
        return any(len({narrowest(masks_with(each, amount), len(each)) for each in cases}) > 1 for amount in asked)


class AboutLargerPods(Doubt, frozen=True):
    """The kubelet has rejected a pod of this size, which the report has room for."""

    amounts: tuple[tuple[str, int], ...]

    def concerns(self, state: NumaState, pod_request: PodRequest, admitted: bool) -> bool:
        return admitted and self.is_reached_by(pod_request)

    def is_reached_by(self, pod_request: PodRequest) -> bool:
        return all(pod_request.peak().get(name, 0) >= amount for name, amount in self.amounts)


def cause_of_doubt(state: NumaState, pod_request: PodRequest, admitted: bool) -> str | None:
    if pod_request.approximate:
        return POD_LEVEL
    return next((doubt.cause for doubt in state.doubts if doubt.concerns(state, pod_request, admitted)), None)
