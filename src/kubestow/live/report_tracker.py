"""The state of one node's topology report, which is its NodeResourceTopology.

                           parse: usable                 match
    any state --> UNPARSED -------------> UNMATCHED ----------------> MATCHED
           change     |                       ^                          |
                      | parse: unusable       +--------------------------+
                      v                        a pod that it covers is seen for the first time
                   MISSING

A report is *matched* once it is known which pods it covers, and then becomes the *baseline*. The baseline outlives its
report: it stays until a newer report is matched, is unusable, or shows other hardware or kubelet settings.
"""

import math
from enum import StrEnum, auto

from kubestow.api.node import Node
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import NumaState, PodRequest, TopologyState, read_topology
from kubestow.engine.numa.admission import managed
from kubestow.engine.numa.nrt_settings import facts_of
from kubestow.engine.numa.nrt_state import Coverage
from kubestow.engine.numa.state import NumaLayout

NO_TOPOLOGY = TopologyState(None, {}, [])


class ReportState(StrEnum):
    UNPARSED = auto()
    """The report, or the node's devices or version, changed since it was parsed."""
    MISSING = auto()
    """There is no report, or it does not tell how the kubelet decides."""
    UNMATCHED = auto()
    """It is usable, but it is not known which pods it covers. An older report may be the baseline."""
    MATCHED = auto()
    """It is the baseline."""


class ReportTracker:
    def __init__(self) -> None:
        self.state = ReportState.UNPARSED
        self.node: Node | None = None
        self.topology: NodeResourceTopology | None = None
        self.parsed = NO_TOPOLOGY
        """The newest report, read without any pods."""
        self.baseline: Coverage | None = None
        self.received_at = -math.inf
        self.usable_until = -math.inf
        """When a usable report was last replaced or deleted."""

    # Transitions

    def set_node(self, node: Node | None) -> None:
        if not (node and self.node and facts_of(node) == facts_of(self.node)):
            self.state, self.parsed = ReportState.UNPARSED, NO_TOPOLOGY
        self.node = node

    def set_topology(self, topology: NodeResourceTopology | None, now: float) -> None:
        if self.state in (ReportState.UNMATCHED, ReportState.MATCHED):
            self.usable_until = now
        self.topology, self.received_at = topology, now
        self.state, self.parsed = ReportState.UNPARSED, NO_TOPOLOGY

    def parse(self, node: Node) -> TopologyState:
        if self.state is ReportState.UNPARSED:
            self.parsed = read_topology(self.topology, node, []) if self.topology else NO_TOPOLOGY
            self.state = ReportState.UNMATCHED if self.parsed.state else ReportState.MISSING
        return self.parsed

    def match(self, coverage: Coverage) -> None:
        self.state, self.baseline = ReportState.MATCHED, coverage

    def unmatch(self) -> None:
        if self.state is ReportState.MATCHED:
            self.state = ReportState.UNMATCHED

    def discard_outdated_baseline(self) -> bool:
        """Drop the baseline if the newest report is unusable or describes another configuration. True if so."""
        newest = self.parsed.state
        if not self.baseline or (newest and _configuration(newest) == _configuration(self.baseline.state)):
            return False
        self.baseline = None
        return True

    # Questions

    @property
    def layout(self) -> NumaLayout | None:
        numa_state = self.parsed.state or (self.baseline and self.baseline.state)
        return numa_state.layout if numa_state else None

    def covers(self, uid: str) -> bool:
        return self.baseline is not None and uid in self.baseline.pods

    def may_manage(self, pod_request: PodRequest) -> bool:
        """Whether the kubelet allocates any of this by NUMA node. True while its settings are unknown."""
        layout = self.layout
        return layout is None or bool(managed(layout, pod_request).containers)


def _configuration(numa_state: NumaState) -> object:
    layout = numa_state.layout
    if not layout.complete:  # these come from rejected pods, not from the report
        layout = layout.replace(threads=1, full_pcpus_only=False)
    return layout, [account.allocatable for _, account in numa_state.accounts]
