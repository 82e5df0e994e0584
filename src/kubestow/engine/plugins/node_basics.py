"""The plugins that each read one field: SchedulingGates and NodeUnschedulable.

Upstream: pkg/scheduler/framework/plugins/schedulinggates and nodeunschedulable.
"""

from kubestow.api.taints import UNSCHEDULABLE, tolerated
from kubestow.engine.framework.interface import BuiltIn, Filter
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex

UNCORDON = "uncordon it"


class SchedulingGates(BuiltIn):
    name = "SchedulingGates"

    def pre_enqueue(self, pod: PodInfo) -> str | None:
        gates = pod.spec.scheduling_gates
        return f"waiting for scheduling gates: [{' '.join(gate.name for gate in gates)}]" if gates else None


class NodeUnschedulable(BuiltIn):
    name = "NodeUnschedulable"
    reads = ("spec.tolerations",)

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        if tolerated(UNSCHEDULABLE, pod.spec.tolerations):
            return None
        cordoned = snapshot.tracker(NodeIndex).attribute("cordoned", lambda node: node.spec.unschedulable, False)
        return Fixed(
            {"node(s) were unschedulable": cordoned.codes > 0},
            lambda row: ("is cordoned", UNCORDON),
            lambda: cordoned.codes,
        )
