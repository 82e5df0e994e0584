"""NodeName: a pod that names its node goes there or nowhere, and no scheduler allocates its claims.

Upstream: pkg/scheduler/framework/plugins/nodename.
"""

from kubestow.engine.framework.interface import BuiltIn, Filter
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.plugins.volumes.static import StaticVolumes
from kubestow.engine.plugins.volumes.supply import VolumeSupply
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.claims import are_allocated
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.volumes import claims_of

_STUCK = "pods with a nodeName meet no scheduler, so these take their room but cannot start without {}"


class NodeName(BuiltIn):
    name = "NodeName"
    triggers = "spec.node_name"

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter:
        name = pod.spec.node_name
        if (row := snapshot.rows.get(name)) is not None:
            if not _has_devices(pod, row, snapshot):
                snapshot.warn(_STUCK.format("claims that are already allocated within the node's reach"), pod.key)
            if not _has_volumes(pod, row, snapshot):
                snapshot.warn(_STUCK.format("volumes that get bound within the node's reach"), pod.key)
        return Fixed(
            {"node(s) didn't match the requested node name": ~snapshot.tracker(NodeIndex).names.among((name,))},
            lambda row: (f"is not {name}", "drop nodeName"),
        )


def _has_devices(pod: PodInfo, row: int, snapshot: Snapshot) -> bool:
    ties = (each.status.allocation.node_selector for each in pod.claims if each.status.allocation)
    return are_allocated(pod.claims, pod.pod) and all(snapshot.tracker(NodeIndex).matching(tie)[row] for tie in ties)


def _has_volumes(pod: PodInfo, row: int, snapshot: Snapshot) -> bool:
    for _, claim in claims_of(pod.pod, snapshot.cluster):
        if not claim:
            return False
        supply, volume = snapshot.tracker(VolumeSupply), snapshot.cluster.volumes.get(claim.spec.volume_name)
        if row not in snapshot.tracker(StaticVolumes).reach(volume) if volume else supply.waits_for_consumer(claim):
            return False
    return True
