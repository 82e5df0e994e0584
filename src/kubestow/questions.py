"""The operator's further questions. They are the command line's, and no part of the Python API."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kubestow.engine.plan.node_selection import select_nodes
from kubestow.engine.plan.warnings import all_warnings
from kubestow.planner import Answer, Planner, Progress

if TYPE_CHECKING:
    from kubestow.engine.plan.cluster_usage import ClusterUsage
    from kubestow.engine.plan.occupancy import NodeOccupancy
    from kubestow.engine.plan.outage import Outage
    from kubestow.engine.plan.rescheduling import Readmission
    from kubestow.engine.scaling.down.waves import WavePlan


class Questions(Planner):
    def usage(self) -> "Answer[ClusterUsage]":
        """What do the running pods request, and what of the rest is stranded?"""
        from kubestow.engine.plan.cluster_usage import cluster_usage

        with self._simulating() as handle:
            found = cluster_usage(self._node_groups, handle.snapshot)
            return Answer(found, all_warnings(handle))

    def occupancy(self) -> "list[NodeOccupancy]":
        """How full is each node today?"""
        from kubestow.engine.plan.occupancy import occupancy

        with self._simulating() as handle:
            return occupancy(handle.snapshot, ())

    def outage(
        self, *nodes: str, selector: str | None = None, progress: Progress | None = None
    ) -> "Answer[list[Outage]]":
        """What if these nodes are lost? For a selector that is only a key: if those of each value are, worst first."""
        from kubestow.engine.plan.outage import outages

        return Answer(*outages(nodes, selector, self._node_groups, self._handle, progress))

    def waves(self, *nodes: str, selector: str | None = None, progress: Progress | None = None) -> "Answer[WavePlan]":
        """In which turns can these nodes, or else all, be drained, if each comes back empty?"""
        from kubestow.engine.scaling.down.waves import plan_waves

        names = select_nodes(self.cluster.nodes, nodes, selector) or sorted(self.cluster.nodes)
        with self._simulating() as handle:
            found = plan_waves(names, self._node_groups.options, handle, self._simulating, progress)
            placed = [move.placement for each in found.waves for move in each.moves]
            return Answer(found, all_warnings(handle, ((each.pod.key, each.node, each.certainty) for each in placed)))

    def what_if(
        self, kubelet: Sequence[str] = (), selector: str | None = None, *, reschedule: bool = False
    ) -> "tuple[Planner, list[Readmission]]":
        """A planner for the cluster with these `NAME=VALUE` kubelet settings, or with its running pods pending.

        With it come the running pods that their own kubelets would then reject.
        """
        if not (kubelet or reschedule):
            return self, []
        from kubestow.engine.plan.rescheduling import changed_cluster

        cluster, rejected = changed_cluster(self._node_groups, kubelet, selector, reschedule=reschedule)
        return Planner(cluster, self._handle, self._node_groups.options), rejected
