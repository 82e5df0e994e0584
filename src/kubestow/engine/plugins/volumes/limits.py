"""NodeVolumeLimits: a CSI driver can attach only so many volumes to a node.

Upstream: pkg/scheduler/framework/plugins/nodevolumelimits.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kubestow.api.cluster import Cluster
from kubestow.api.kinds import CSI_NODE, PERSISTENT_VOLUME, PERSISTENT_VOLUME_CLAIM, STORAGE_CLASS, VOLUME_ATTACHMENT
from kubestow.api.pod import Pod
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import BuiltIn, Filter, Invalidates, Status
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.volumes import claims_of, class_name

_UNLIMITED = 2**62

# In-tree disks count towards the limits of the CSI drivers that replaced them: field, provisioner, driver.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_SUCCESSOR = {provisioner: driver for _, provisioner, driver in _MIGRATED}


class _Disk(NamedTuple):
    driver: str
    handle: str


class NodeVolumeLimits(BuiltIn):
    name = "NodeVolumeLimits"
    triggers = "spec.volumes"

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        disks = _disks(pod.pod, snapshot.cluster)
        if not disks:
            return None
        attached = snapshot.tracker(_Attached)
        required = _required_drivers(disks, snapshot.cluster) if self.settings.gates["VolumeLimitScaling"] else []
        return _WithinLimits(disks, attached, {driver: attached.lacking(driver) for driver in required})


def _required_drivers(disks: set[_Disk], cluster: Cluster) -> list[str]:
    drivers = (cluster.csi_drivers.get(name) for name in sorted({disk.driver for disk in disks}))
    return [each.name for each in drivers if each and each.spec.prevent_pod_scheduling_if_missing]


def _disks(pod: Pod, cluster: Cluster) -> set[_Disk]:
    """A claim without a volume yet counts as one of its class's provisioner."""
    disks = set()
    for _, claim in claims_of(pod, cluster):
        if not claim:
            continue
        if volume := cluster.volumes.get(claim.spec.volume_name):
            if volume.spec.csi:
                disks.add(_Disk(volume.spec.csi.driver, volume.spec.csi.volume_handle))
            else:
                disks |= {_Disk(driver, volume.name) for field, _, driver in _MIGRATED if getattr(volume.spec, field)}
        elif storage_class := cluster.storage_classes.get(class_name(claim, cluster)):
            driver = _SUCCESSOR.get(storage_class.provisioner, storage_class.provisioner)
            disks.add(_Disk(driver, f"claim {claim.key}"))
    return disks


class _Attached(Tracker):
    kinds = (PERSISTENT_VOLUME, PERSISTENT_VOLUME_CLAIM, VOLUME_ATTACHMENT, CSI_NODE, STORAGE_CLASS)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.limits: defaultdict[str, Integers] = defaultdict(lambda: np.full(snapshot.size, _UNLIMITED))
        self.counts: defaultdict[str, Integers] = defaultdict(lambda: np.zeros(snapshot.size, np.int64))
        self.pod_users: defaultdict[_Disk, Counter[int]] = defaultdict(Counter)
        self._users: defaultdict[_Disk, Counter[int]] = defaultdict(Counter)
        """Pods and VolumeAttachments, which may outlast them."""
        self._lacking: dict[str, Mask] = {}
        self._of_pod: dict[str, set[_Disk]] = {}
        self._lingering: defaultdict[str, set[_Disk]] = defaultdict(set)
        for attachment in snapshot.cluster.volume_attachments.values():
            volume = snapshot.cluster.volumes.get(attachment.spec.source.persistent_volume_name)
            if volume and volume.spec.csi:
                disk = _Disk(attachment.spec.attacher, volume.spec.csi.volume_handle)
                self._lingering[attachment.spec.node_name].add(disk)

    def lacking(self, driver: str) -> Mask:
        """The nodes whose CSINode does not list the driver. A planned node without one is taken to get the driver."""
        snapshot, cluster = self.snapshot, self.snapshot.cluster
        if driver not in self._lacking:
            lacking = self._lacking[driver] = np.zeros(snapshot.size, bool)
            for name, row in snapshot.rows.items():
                if csi_node := cluster.csi_nodes.get(name):
                    lacking[row] = all(each.name != driver for each in csi_node.spec.drivers)
                elif name in cluster.nodes or snapshot.at(row).node.metadata.uid:
                    lacking[row] = True
                else:
                    snapshot.warn("new nodes are taken to run these CSI drivers", driver)
            if cluster.nodes and not cluster.csi_nodes:
                snapshot.warn("the input has no CSINodes, so no node counts as running these CSI drivers", driver)
        return self._lacking[driver]

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._lacking.clear()
        csi_node = self.snapshot.cluster.csi_nodes.get(node.name)
        for limits in self.limits.values():
            limits[row] = _UNLIMITED
        for driver in csi_node.spec.drivers if csi_node and sign > 0 else ():
            if driver.allocatable.count is not None:
                self.limits[driver.name][row] = driver.allocatable.count
        for disk in self._lingering.get(node.name, ()):
            self._use(disk, row, sign)

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        if not pod.spec.volumes:
            return
        # A claim may be bound while the pod stays, so it leaves with the disks that it came with.
        if sign > 0:
            self._of_pod[pod.key] = _disks(pod.pod, self.snapshot.cluster)
        for disk in self._of_pod[pod.key] if sign > 0 else self._of_pod.pop(pod.key):
            self._use(disk, row, sign)
            self.pod_users[disk][row] += sign

    def _use(self, disk: _Disk, row: int, sign: int) -> None:
        users = self._users[disk]
        before = users[row] > 0
        users[row] += sign
        self.counts[disk.driver][row] += (users[row] > 0) - before


class _WithinLimits(Filter):
    invalidates = Invalidates.NODE

    def __init__(self, disks: set[_Disk], attached: _Attached, lacking: dict[str, Mask]) -> None:
        """`lacking` has the nodes without each driver that must be installed."""
        self._lacking = lacking
        self._disks = disks
        self._attached = attached

    def statuses(self, rows: Rows) -> Iterator[Status]:
        for driver, nodes in self._lacking.items():
            yield Status(f"{driver} CSI driver is not installed on the node", nodes[rows])
        for driver, new in self._new().items():
            over = (new > 0) & (self._attached.counts[driver] + new > self._attached.limits[driver])
            yield Status("node(s) exceed max volume count", over[rows])

    def detail(self, row: int) -> str:
        if missing := self._missing(row):
            return f"its CSINode does not list {missing}"
        counts, limits = self._attached.counts, self._attached.limits
        return "; ".join(
            f"needs {new[row]} more of {driver}'s volumes; {counts[driver][row]} of {limits[driver][row]} are attached"
            for driver, new in self._new().items()
            if new[row] and counts[driver][row] + new[row] > limits[driver][row]
        )

    def remedy(self, row: int) -> str:
        if missing := self._missing(row):
            return f"run {missing} on it"
        return "use fewer volumes, or move a pod with volumes away"

    def _missing(self, row: int) -> str:
        return ", ".join(driver for driver, nodes in self._lacking.items() if nodes[row])

    def _new(self) -> dict[str, Integers]:
        """By driver, how many of the pod's disks no other pod on each node uses."""
        new: defaultdict[str, Integers] = defaultdict(lambda: np.zeros(self._attached.snapshot.size, np.int64))
        for disk in sorted(self._disks):
            new[disk.driver] += 1
            new[disk.driver][list(+self._attached.pod_users[disk])] -= 1
        return new
