"""How many GPUs each node is expected to strand as it is, and how many more with a pod on it."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from kubestow.api.gpus import is_gpu
from kubestow.api.resources import CPU, MEMORY, PODS
from kubestow.engine.arrays import Floats, Integers, Mask
from kubestow.engine.dra.devices import DeviceState
from kubestow.engine.dra.inventory import Inventory
from kubestow.engine.dra.requests import RequestContext, SubRequest
from kubestow.engine.packing.dra_devices import DraGpus, Picker, dra_gpus
from kubestow.engine.packing.equal_nodes import EqualNodes
from kubestow.engine.packing.extended_resources import ExtendedResourceGpus, PodShape
from kubestow.engine.packing.scarcity import Scarcity
from kubestow.engine.packing.tables import Shape, fragmentation_table
from kubestow.engine.packing.workload_mix import Sample, node_constraints_key
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.usage import Usage

_MOST_NODE_CONSTRAINTS = 64
_FEW_ROWS = 8


class GpuType:
    """One extended resource or DRA driver, and the pods that request its GPUs.

    Its figures have a column for each node. The first row is the GPUs that the node will strand; the others are the
    GPUs available on it to each class of `Scarcity`.
    """

    def __init__(self, gpus: ExtendedResourceGpus | DraGpus, sample: Sample, snapshot: Snapshot) -> None:
        usage = snapshot.tracker(Usage)
        self._gpus = gpus
        self.present: Mask = gpus.installed > 0
        pod_shapes = _placeable(list(gpus.pod_shapes(sample)), gpus.installed, snapshot)
        shapes = Counter[Shape]()
        for each in pod_shapes:
            shapes[each.shape] += each.count_seen
        shapes = shapes or Counter([_fair_share(gpus.installed, usage)])
        resources = sorted({name for shape in shapes for name, _ in shape.needs})
        maxima = tuple([(name, int(usage.allocatable[name][self.present].max())) for name in resources])
        self._table = fragmentation_table(tuple(sorted(shapes.items())), maxima, int(gpus.installed.max()))
        self._scarcity = Scarcity(pod_shapes, resources, self.present)
        self._free = [usage.free[name] for name in resources]
        self.figures = np.zeros((1 + len(self._scarcity), snapshot.size))
        self._whole = np.zeros(snapshot.size)
        self._available = np.zeros(len(self._scarcity))
        self.prices = np.zeros(len(self.figures))
        """What one more of each figure costs."""
        self.equal_nodes = EqualNodes(snapshot.size)

    def update(self, rows: Integers) -> None:
        if (rows := rows[self.present[rows]]).size:
            figures, whole = self.assess(rows)
            # These are whole numbers, so their running sums are exact.
            self._available += (figures[1:] - self.figures[1:, rows]).sum(axis=1)
            self.figures[:, rows], self._whole[rows] = figures, whole
            self.prices[0] = 1
            self.prices[1:] = -self._scarcity.prices(self._available, self._whole.sum())
        for row in rows.tolist():
            self.equal_nodes.set(row, self._state(row))

    def _state(self, row: int) -> Hashable:
        """All that `assess` reads of a node."""
        return self._gpus.state(row), self._scarcity.classes_on(row), *(each.item(row) for each in self._free)

    def assess(self, rows: Integers, pod: PodInfo | None = None, picker: Picker | None = None) -> tuple[Floats, Floats]:
        """The figures and the whole GPUs of these nodes, with the pod on each."""
        gpus, table, scarcity = self._gpus, self._table, self._scarcity
        examples, example_of = rows, None
        if len(rows) > _FEW_ROWS:
            _, firsts, example_of = np.unique(gpus.states(rows), return_index=True, return_inverse=True)
            examples = rows[firsts]
        if isinstance(gpus, DraGpus):
            free_gpus = [gpus.free_gpus(row, table, picker) for row in examples.tolist()]
        else:
            free_gpus = [gpus.free_gpus(row, table, pod) for row in examples.tolist()]
        figures = np.array([each[:3] + scarcity.pod_counts(*each[2:]) for each in free_gpus], float).T
        if example_of is not None:
            figures = figures.take(example_of, axis=1)
        free = np.array([each.take(rows) for each in self._free])
        if pod:
            free -= [[1 if name == PODS else pod.resources.requests.get(name, 0)] for name in table.resources]
        whole = figures[2].copy()
        figures[2] = figures[0] + table.stranded(figures[1], whole.astype(np.int64), free)
        if len(scarcity):
            figures[3:] = scarcity.available(rows, figures[3:], free)
        return figures[2:], whole


def _placeable(pod_shapes: list[PodShape], installed: Integers, snapshot: Snapshot) -> list[PodShape]:
    """Each with only the nodes that its affinity and tolerations allow. Shapes too large for any node are left out."""
    node_index, allocatable = snapshot.tracker(NodeIndex), snapshot.tracker(Usage).allocatable
    keys = [node_constraints_key(each.pod) for each in pod_shapes]
    specs, counts = {}, Counter[bytes]()
    for key, each in zip(keys, pod_shapes, strict=True):
        specs[key] = each.pod.spec
        counts[key] += each.count_seen
    allowed = {
        key: node_index.wanted_by(specs[key]) > node_index.tainted_against(specs[key].tolerations)
        for key, _ in counts.most_common(_MOST_NODE_CONSTRAINTS)
    }
    found = []
    for key, each in zip(keys, pod_shapes, strict=True):
        rows = each.rows & allowed.get(key, True)
        large = rows & (installed >= each.shape.size)
        for name, amount in each.shape.needs:
            large &= allocatable[name] >= amount
        if large.any():
            found.append(each._replace(rows=rows))
    return found


def _fair_share(installed: Integers, usage: Usage) -> Shape:
    """The shape assumed until a pod requests these GPUs: one GPU, with the least CPU and memory per GPU of any node."""
    present = installed > 0
    needs = [(name, int((usage.allocatable[name][present] // installed[present]).min())) for name in (CPU, MEMORY)]
    return Shape(1, (*needs, (PODS, 1)), tuple(needs))


class CostModel:
    """Valid for one sample of the workload mix, while `is_current`."""

    def __init__(
        self, snapshot: Snapshot, sample: Sample, inventory: Inventory | None, context: RequestContext
    ) -> None:
        self.snapshot = snapshot
        self._sample, self._epoch, self._inventory = sample, snapshot.epoch, inventory
        self._dra_gpus = dra_gpus(inventory, context) if inventory else []
        self._states = inventory and inventory.states
        installed = snapshot.tracker(Usage).allocatable
        extended = [ExtendedResourceGpus(name, snapshot) for name in sorted(filter(is_gpu, installed))]
        all_gpus: list[ExtendedResourceGpus | DraGpus] = [*extended, *self._dra_gpus]
        self.gpu_types = [GpuType(gpus, sample, snapshot) for gpus in all_gpus if (gpus.installed > 0).any()]
        self._version: int | None = None
        self._numbers = np.zeros(snapshot.size, np.int64)

    def is_current(self, snapshot: Snapshot, sample: Sample) -> bool:
        if snapshot.epoch is not self._epoch or sample is not self._sample:
            return False
        if self._inventory:
            self._inventory.numbers()  # which may renumber the states
        return not self._inventory or self._inventory.states is self._states

    def update(self) -> None:
        snapshot = self.snapshot
        changed = None if self._version is None else snapshot.changed_since(self._version)
        self._version = snapshot.version
        if self._inventory:
            numbers = self._inventory.numbers()
            if changed is not None:
                changed = changed + (numbers != self._numbers).nonzero()[0].tolist()
            self._numbers = numbers.copy()
        rows = np.arange(snapshot.size) if changed is None else np.array(list(set(changed)), np.int64)
        for gpu_type in self.gpu_types:
            gpu_type.update(rows)

    def order(self, subrequest: SubRequest, device_states: Sequence[DeviceState], candidates: list[int]) -> list[int]:
        ranks: dict[int, tuple[float, ...]] = {}
        for gpus in self._dra_gpus if len(candidates) > 1 else ():
            ranks |= gpus.ranks(subrequest, device_states, candidates)
        # If some candidates are not GPUs that are packed, the order of the slices is kept.
        return sorted(candidates, key=ranks.__getitem__) if len(ranks) == len(candidates) else candidates


class Costs:
    """What pods with equal requests change in a node's figures, worked out once for each set of equal nodes."""

    def __init__(self, model: CostModel) -> None:
        self.model = model
        self._changes = [np.empty(gpu_type.figures.shape[::-1]) for gpu_type in model.gpu_types]
        self._revisions = [np.zeros(model.snapshot.size, np.int64) for _ in model.gpu_types]

    def of(self, pod: PodInfo, picker: Picker | None, feasible: Mask) -> Floats:
        """In GPUs. It is right only for the feasible nodes."""
        self.model.update()
        costs = np.zeros(len(feasible))
        for gpu_type, changes, revisions in zip(self.model.gpu_types, self._changes, self._revisions, strict=True):
            equal, rows = gpu_type.equal_nodes, (feasible & gpu_type.present).nonzero()[0]
            example = np.full(len(feasible), -1)
            example[numbers := equal.numbers.take(rows)] = rows
            used = (example >= 0).nonzero()[0]
            if (stale := used[revisions[used] != equal.revisions[used]]).size:
                after, _ = gpu_type.assess(example[stale], pod, picker)
                changes[stale] = (after - gpu_type.figures.take(example[stale], axis=1)).T
                revisions[stale] = equal.revisions[stale]
            by_number = np.empty(len(feasible))
            by_number[used] = np.einsum("ij,j->i", changes.take(used, axis=0), gpu_type.prices)
            costs[rows] += by_number.take(numbers)
        return costs
