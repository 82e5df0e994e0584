"""Indexes over a snapshot, built when first asked for and kept up to date from then on."""

from typing import TYPE_CHECKING, ClassVar

from kubestow.api.dra import ResourceClaim
from kubestow.engine.snapshot.infos import NodeInfo, PodInfo

if TYPE_CHECKING:
    from kubestow.engine.snapshot.snapshot import Snapshot


class Tracker:
    """Get one with `snapshot.tracker(cls)`, and do not keep it beyond the snapshot's `epoch`.

    `sign` is 1 for an arrival and -1 for a departure. A revert plays the opposite change, so a tracker needs no undo
    log, and a new one is shown all that is already there: nodes, then pods, then claims. A node is empty when it comes
    and when it goes. Arrays have `snapshot.size` rows.
    """

    tables: ClassVar[tuple[str, ...]] = ()
    """The fields of Cluster that it reads only once. When one of them changes, the tracker is built anew."""

    def __init__(self, snapshot: "Snapshot") -> None:
        self.snapshot = snapshot

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        pass

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        pass

    def on_reading(self, row: int) -> None:
        """The node's NUMA state has been replaced, though its pods are the same."""

    def on_claim(self, claim: ResourceClaim, sign: int) -> None:
        """A changed claim departs in its old form and arrives in its new one."""
