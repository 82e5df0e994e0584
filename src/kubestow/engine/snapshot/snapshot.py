"""Nodes and pods, with fork, revert and commit.

Each node has a row, which indexes every array. The snapshot keeps only what a change must be able to undo; the arrays
that plugins read belong to trackers.
"""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import ClassVar, TypeVar

import numpy as np

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.dra import ResourceClaim, ResourceSlice
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.policy import Controller
from kubestow.api.text import some
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.arrays import Mask
from kubestow.engine.numa import Holding, NumaState
from kubestow.engine.snapshot import claims, topology_labels
from kubestow.engine.snapshot.infos import NodeInfo, PodInfo
from kubestow.engine.snapshot.journal import Journal
from kubestow.engine.snapshot.numa_states import NumaStates
from kubestow.engine.snapshot.reservations import Reservations

T = TypeVar("T", bound="Tracker")

_REMEMBERED_CHANGES = 1 << 14
_CHANGING_KINDS = (
    kinds.RESOURCE_CLAIM,
    kinds.PERSISTENT_VOLUME,
    kinds.PERSISTENT_VOLUME_CLAIM,
    kinds.CSI_NODE,
    kinds.POD_DISRUPTION_BUDGET,
)


class Tracker:
    """An index over a snapshot, built when first asked for and kept up to date from then on.

    Get one with `snapshot.tracker(cls)`, and do not keep it beyond the snapshot's `epoch`.

    `sign` is 1 for an arrival and -1 for a departure. A revert plays the opposite change, so a tracker needs no undo
    log, and a new one is shown all that is already there: nodes, then pods, then claims. A node is empty when it comes
    and when it goes. Arrays have `snapshot.size` rows.
    """

    kinds: ClassVar[tuple[Kind[Object], ...]] = ()
    """The kinds that it reads only once. When an object of one changes, the tracker is built anew."""

    def __init__(self, snapshot: "Snapshot") -> None:
        self.snapshot = snapshot

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        pass

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        pass

    def on_numa_state(self, row: int) -> None:
        """The node's NUMA state has been replaced, though its pods are the same."""

    def on_claim(self, claim: ResourceClaim, sign: int) -> None:
        """A changed claim departs in its old form and arrives in its new one."""


class Snapshot:
    """The state that pods are placed on. It has one writer."""

    def __init__(
        self, cluster: Cluster | None = None, assumed_topologies: Mapping[str, NodeResourceTopology] | None = None
    ) -> None:
        """`assumed_topologies`, by name, are for nodes that publish none."""
        given = cluster or Cluster()
        self.cluster = copy.copy(given)
        """The other objects. Claims, volumes and budgets follow the placements; nodes, pods and slices do not."""
        for kind in _CHANGING_KINDS:
            setattr(self.cluster, kind.field, dict(given.objects(kind)))
        self.cluster.custom = {kind: dict(objects) for kind, objects in given.custom.items()}

        self.journal = Journal()
        self.reservations = Reservations(self.journal)
        self.numa_states = NumaStates(self.journal, given)
        self.infos: list[NodeInfo | None] = []
        self.alive: Mask = np.zeros(0, bool)
        self.rows: dict[str, int] = {}
        self.pod_rows: dict[str, int] = {}
        self.nominated: dict[str, PodInfo] = {}
        """The pending pods that have a `nominatedNodeName`, by key."""
        self.shared_slices = [each for each in given.slices.values() if not each.spec.node_name]
        self.epoch = object()
        """Replaced when the nodes change, which invalidates all that was computed from them."""
        self.selectors_epoch = object()
        """Replaced when a Service or a controller changes, which few plugins read."""
        self.version = 0
        """Counts the changes to the pods that are on a node or nominated for it."""
        self._changed_rows: list[int] = []
        self._trackers: dict[type[Tracker], Tracker] = {}
        self._pod_trackers: list[Tracker] = []
        """Those of them that follow pods."""
        self._claim_trackers: list[Tracker] = []
        self._warnings: dict[str, dict[str, None]] = {}
        self.copies_topology_labels = topology_labels.are_selected(given)
        self._load(given, assumed_topologies or {})

    def _load(self, cluster: Cluster, assumed_topologies: Mapping[str, NodeResourceTopology]) -> None:
        pods: defaultdict[str, list[PodInfo]] = defaultdict(list)
        slices: defaultdict[str, list[ResourceSlice]] = defaultdict(list)
        for pod in cluster.bound.values():
            if pod.spec.node_name not in cluster.nodes:
                self.warn("pods are bound to nodes that are not in the input, and are left out", pod.key)
            pods[pod.spec.node_name].append(self.pod_info(pod))
        for each in cluster.slices.values():
            slices[each.spec.node_name].append(each)
        self._grow(len(cluster.nodes))
        # Rows break ties between nodes, so they go by name and not by the order of the input.
        for name, node in sorted(cluster.nodes.items()):
            topology = assumed_topologies.get(name) or cluster.topologies.get(name)
            self.add_node(
                NodeInfo(node, slices[name], pods[name], topology=topology, assumed_topology=name in assumed_topologies)
            )
        for pod in cluster.pending.values():
            if pod.status.nominated_node_name:
                self.nominated[pod.key] = self.pod_info(pod)

    # Reading

    @property
    def size(self) -> int:
        """The length of every array. Rows that are not `alive` hold no node."""
        return len(self.infos)

    @property
    def nodes(self) -> list[NodeInfo]:
        return [info for info in self.infos if info]

    def node(self, name: str) -> NodeInfo:
        if name not in self.rows:
            raise KeyError(f"there is no node {name}")
        return self.at(self.rows[name])

    def at(self, row: int) -> NodeInfo:
        return self.infos[row]  # type: ignore[return-value]

    def names(self, mask: Mask) -> list[str]:
        return [self.at(row).name for row in np.flatnonzero(mask).tolist()]

    def pod_info(self, pod: Pod) -> PodInfo:
        """The pod with those of its claims that can be found, or made from a template."""
        found = []
        for reference in pod.spec.resource_claims:
            with contextlib.suppress(claims.MissingClaim):
                if claim := claims.claim_for(pod, reference, self.cluster):
                    found.append(claim)
        if pod.spec.node_name and (made := claims.extended_resource_claim_of(pod, self.cluster)):
            found.append(made)
        return PodInfo(pod, found, self.cluster.features if pod.spec.node_name else None)

    def changed_since(self, version: int) -> list[int] | None:
        """The rows whose pods have changed, with repeats; None when that is too long ago to tell."""
        known = len(self._changed_rows)
        return self._changed_rows[known - (self.version - version) :] if self.version - version <= known else None

    def tracker(self, kind: type[T]) -> T:
        if (tracker := self._trackers.get(kind)) is None:
            tracker = kind(self)
            nodes = [(row, info) for row, info in enumerate(self.infos) if info]
            for row, info in nodes:
                tracker.on_node(row, info, 1)
            if kind.on_pod is not Tracker.on_pod:
                for row, info in nodes:
                    for pod in info.by_key.values():
                        tracker.on_pod(row, pod, 1)
            for claim in self.cluster.claims.values():
                tracker.on_claim(claim, 1)
            self._set_trackers(self._trackers | {kind: tracker})
        return tracker  # type: ignore[return-value]

    def warn(self, message: str, subject: str = "") -> None:
        """Note something that the answers cannot be sure of. A message is given once, with its subjects."""
        self._warnings.setdefault(message, {})[subject] = None

    @property
    def warning_count(self) -> int:
        """Of all messages' subjects."""
        return sum(map(len, self._warnings.values()))

    @property
    def warnings(self) -> list[str]:
        return list(self.warnings_by_message.values())

    @property
    def warnings_by_message(self) -> dict[str, str]:
        return {text: text if "" in on else f"{text}: {some(list(on))}" for text, on in self._warnings.items()}

    # Forking

    def fork(self) -> None:
        self.journal.fork()

    def revert(self) -> None:
        """Undo all since the last fork, and end that fork."""
        self.journal.revert()

    def commit(self) -> None:
        """End the last fork and keep its changes, as part of the fork around it if there is one."""
        self.journal.commit()

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """A fork that is reverted unless it is committed, with any left open inside it."""
        depth = len(self.journal.marks)
        self.fork()
        try:
            yield
        finally:
            while len(self.journal.marks) > depth:
                self.revert()

    # Changing

    def add_node(self, node: NodeInfo) -> None:
        """Add a node with its pods. Its topology is taken to be a report that was made with them there."""
        if node.name in self.rows:
            raise ValueError(f"node {node.name} is already in the snapshot")
        if twice := [key for key in node.by_key if key in self.pod_rows]:
            raise ValueError(f"pod {twice[0]} is already in the snapshot")
        if len(self.rows) == self.size:
            self._grow(self.size + self.size // 4 + 16)
        row = int(self.alive.argmin())
        self._change(self._set_node, row, node.with_pods(()))
        for warning in self.numa_states.add_node(row, node):
            self.warn(warning, node.name)
        for pod in node.by_key.values():
            self._attach(row, pod)

    def remove_node(self, name: str) -> NodeInfo:
        """Remove a node with its slices and pods, and return it as it was."""
        node, row = self.node(name), self.rows[name]
        before = node.with_pods(node.pods)
        self.numa_states.change(row, None)
        for pod in before.pods:
            self.journal.put(self.numa_states.holdings, pod.key, None)
            self.remove_pod(pod.key)
        self._change(self._set_node, row, node, -1)
        return before

    def set_node(self, node: Node) -> None:
        """Replace a Node object, and keep all that is on it."""
        info = self.node(node.name)
        self.journal.record(self._swap_node, info, info.node)
        self._swap_node(info, node)

    def add_pod(self, pod: PodInfo, node: str) -> None:
        """Put a pod on a node without asking whether it fits."""
        if pod.key in self.pod_rows:
            raise ValueError(f"pod {pod.key} is already in the snapshot")
        row = self.rows[node]
        if self.copies_topology_labels and not (pod.spec.node_name and pod.pod.metadata.uid):
            pod = PodInfo(topology_labels.with_labels_of(self.at(row).node, pod.pod), pod.claims)
        self.numa_states.add_pod(row, pod)
        if pod.key in self.nominated:
            self.clear_nomination(pod.key)
        self._attach(row, pod)

    def remove_pod(self, key: str, *, keep_claims: bool = False) -> PodInfo:
        """Take a pod off its node. Claims that were its own, or that have no other consumer, are deallocated.

        With `keep_claims`, as in a preemption dry run, its claims and what plugins reserved for it stay.
        """
        if key not in self.pod_rows:
            raise KeyError(f"pod {key} is on no node")
        row = self.pod_rows[key]
        node = self.at(row)
        pod = node.by_key[key]
        self.numa_states.remove_pod(row, pod)
        for claim in () if keep_claims else pod.claims:
            self.set_claim(claims.released(self.cluster.claims[claim.key], pod.pod))
        # Restoring the whole map brings back the pods' order too.
        self.journal.record(setattr, node, "by_key", dict(node.by_key))
        self._change(self._set_pod, row, pod, -1)
        if not keep_claims:
            self.reservations.unreserve(key)
        return pod

    def nominate(self, pod: PodInfo) -> None:
        """Keep the pod's resources free on its `nominatedNodeName`."""
        self._change_nomination(pod.key, pod)

    def clear_nomination(self, key: str) -> PodInfo | None:
        if before := self.nominated.get(key):
            self._change_nomination(key, None)
        return before

    def put_object(self, kind: Kind[Object], key: str, new: Object | None) -> None:
        """Set an object of `cluster`, or with None delete it. Trackers that have read its kind need `invalidate`."""
        self.journal.put(self.cluster.objects(kind), key, new)

    def set_claim(self, claim: ResourceClaim) -> None:
        before = self.cluster.claims.get(claim.key)
        if before is not claim:
            self.journal.record(self._swap_claim, claim, before)
            self._swap_claim(before, claim)

    # Following a live cluster. These are for between cycles: no revert undoes them.

    def set_numa_state(self, name: str, state: NumaState | None, holdings: Mapping[str, Holding]) -> None:
        """Replace a node's NUMA state, and what each of its pods holds. The other nodes' verdicts stand."""
        row = self.rows[name]
        if state and len(self.numa_states.states) == 1:
            self.epoch = object()  # until now no plugin had a topology to look at
        self.numa_states.change(row, state)
        for key in self.at(row).by_key:
            self.journal.put(self.numa_states.holdings, key, holdings.get(key))
        self._touch(row)
        for tracker in self._trackers.values():
            tracker.on_numa_state(row)

    def set_slices(self, name: str, slices: Iterable[ResourceSlice]) -> None:
        """Replace a node's own ResourceSlices or, for the empty name, those that belong to no one node."""
        if name:
            self.node(name).slices = tuple(slices)
            self._swap_node(self.node(name), self.node(name).node)
        else:
            self.shared_slices = list(slices)
            self.invalidate(kinds.RESOURCE_SLICE)

    def refresh_node(self, node: Node) -> None:
        """Replace a Node object that has changed in nothing that plugins read."""
        self.node(node.name).node = node

    def put_controller(self, key: str, new: Controller | None) -> None:
        self.journal.put(self.cluster.controllers, key, new)

    def invalidate_selectors(self, kind: Kind[Object]) -> None:
        """As `invalidate`, for Services and controllers. What was computed from nodes and pods alone stands."""
        self.selectors_epoch = object()
        self._set_trackers({cls: each for cls, each in self._trackers.items() if kind not in cls.kinds})

    def drop_claim(self, key: str) -> None:
        self._swap_claim(self.cluster.claims.get(key), None)

    def invalidate(self, kind: Kind[Object] | None = None) -> None:
        """Drop what was computed from objects of a kind that has changed; without a kind, everything.

        Trackers and warnings keep something of every pod that they have seen, so a live role does that now and then.
        """
        self.epoch = object()
        self._set_trackers({cls: each for cls, each in self._trackers.items() if kind and kind not in cls.kinds})
        if not kind:
            self._warnings.clear()

    def _attach(self, row: int, pod: PodInfo) -> None:
        if pod.claims:
            known = self.cluster.claims
            held = [claims.reserved(known.get(claim.key, claim), pod.pod) for claim in pod.claims]
            pod = PodInfo(pod.pod, held, self.cluster.features)
            for claim in pod.claims:
                self.set_claim(claim)
        self._change(self._set_pod, row, pod)

    def _change_nomination(self, key: str, pod: PodInfo | None) -> None:
        self.journal.record(self._set_nomination, key, self.nominated.get(key))
        self._set_nomination(key, pod)

    # The steps below record nothing, since a revert runs them too.

    def _change(self, step: Callable[..., None], row: int, subject: NodeInfo | PodInfo, sign: int = 1) -> None:
        self.journal.record(step, row, subject, -sign)
        step(row, subject, sign)

    def _set_node(self, row: int, node: NodeInfo, sign: int) -> None:
        if sign > 0:
            self.rows[node.name] = row
        else:
            del self.rows[node.name]
        self.infos[row] = node if sign > 0 else None
        self.alive[row] = sign > 0
        self.epoch = object()
        for tracker in self._trackers.values():
            tracker.on_node(row, node, sign)

    def _set_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        if sign > 0:
            self.at(row).add_pod(pod)
            self.pod_rows[pod.key] = row
        else:
            self.at(row).remove_pod(pod.key)
            del self.pod_rows[pod.key]
        self._touch(row)
        for tracker in self._pod_trackers:
            tracker.on_pod(row, pod, sign)

    def _set_nomination(self, key: str, pod: PodInfo | None) -> None:
        for each in filter(None, (self.nominated.pop(key, None), pod)):
            if (row := self.rows.get(each.pod.status.nominated_node_name)) is not None:
                self._touch(row)
        if pod:
            self.nominated[key] = pod

    def _set_trackers(self, trackers: dict[type[Tracker], Tracker]) -> None:
        self._trackers = trackers
        self._pod_trackers = [each for cls, each in trackers.items() if cls.on_pod is not Tracker.on_pod]
        self._claim_trackers = [each for cls, each in trackers.items() if cls.on_claim is not Tracker.on_claim]

    def _touch(self, row: int) -> None:
        self.version += 1
        self._changed_rows.append(row)
        if len(self._changed_rows) > 2 * _REMEMBERED_CHANGES:
            del self._changed_rows[:_REMEMBERED_CHANGES]

    def _swap_node(self, info: NodeInfo, node: Node) -> None:
        row, pods = self.rows[node.name], info.pods
        for pod in pods:
            self._set_pod(row, pod, -1)
        self._set_node(row, info, -1)
        info.node = node
        self._set_node(row, info, 1)
        for pod in pods:
            self._set_pod(row, pod, 1)

    def _swap_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new:
            self.cluster.claims[new.key] = new
        elif old:
            del self.cluster.claims[old.key]
        for claim, sign in ((old, -1), (new, 1)):
            if claim:
                for tracker in self._claim_trackers:
                    tracker.on_claim(claim, sign)

    def _grow(self, size: int) -> None:
        self.alive = np.pad(self.alive, (0, size - self.size))
        self.infos += [None] * (size - self.size)
        self.numa_states.resize(size)
        self._set_trackers({})
