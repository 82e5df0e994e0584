"""Warnings about input that uses a feature which the cluster's version, known or assumed, has off."""

from collections.abc import Iterator
from itertools import chain

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.declared_features import RESTART_ALL_CONTAINERS, required_features
from kubestow.api.pod import PodSpec, Resources
from kubestow.api.version_messages import why_off
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.warnings import Warnings

_GateUse = tuple[str, str]
"""A gate, and the object that uses it."""

_QOS_FIX = "PodLevelResourcesFixKubeletQOSClass"
_REJECTED = "the API server would reject it"
_EFFECTS = {
    "DRAConsumableCapacity": "its devices are not shared",
    "DRADeviceBindingConditions": "its devices with binding conditions are not used",
    "DRADeviceTaints": "its device taints keep no pod away",
    "DRAExtendedResource": "it serves no extended resource",
    "DRAPartitionableDevices": "its partitions are not used",
    "ImageVolume": f"it is planned with its image volume, though {_REJECTED}",
    "MaxUnavailableStatefulSet": "its pods are replaced one at a time",
    "NodeDeclaredFeatures": "the features that it declares are not checked",
    _QOS_FIX: "its empty spec.resources makes it BestEffort, though it is planned with its containers' QoS class",
    RESTART_ALL_CONTAINERS: f"it is planned, though {_REJECTED} for RestartAllContainers",
    "StatefulSetRecreateStrategy": f"it is planned with the strategy Recreate, though {_REJECTED}",
    "TaintTolerationComparisonOperators": f"it is planned with its Gt and Lt tolerations, though {_REJECTED}",
    "VolumeLimitScaling": "its preventPodSchedulingIfMissing is ignored",
}


def warn_of_later_features(cluster: Cluster, store: Store, warnings: Warnings) -> None:
    features = cluster.features
    hints = () if cluster.version else _in_hardware(cluster)
    for gate, subject in chain(_in_pods(cluster), _in_other_objects(cluster, store), hints):
        if not features[gate]:
            warnings.add(f"{_EFFECTS[gate]}: {why_off(gate, cluster.version)}", subject)


def _in_pods(cluster: Cluster) -> Iterator[_GateUse]:
    """A stored pod has been accepted, so only the assumed version can be wrong about it."""
    pods = chain(cluster.pending.values(), *(each.new for each in cluster.rollouts))
    for pod in {id(pod.spec): pod for pod in pods if not (pod.metadata.uid and cluster.version)}.values():
        for gate in _gates_of(pod.spec):
            yield gate, " ".join(cluster.workload_of(pod))


def _gates_of(spec: PodSpec) -> Iterator[str]:
    if any(each.compares for each in spec.tolerations):
        yield "TaintTolerationComparisonOperators"
    if spec.resources == Resources():
        yield _QOS_FIX
    if any(each.image for each in spec.volumes):
        yield "ImageVolume"
    if RESTART_ALL_CONTAINERS in required_features(spec):
        yield RESTART_ALL_CONTAINERS


def _in_other_objects(cluster: Cluster, store: Store) -> Iterator[_GateUse]:
    rolling = {each.key for each in cluster.rollouts if each.kind == "StatefulSet"}
    for key, found in store.all(kinds.STATEFUL_SET).items():
        strategy = found.spec.update_strategy
        if strategy.type == "Recreate" and not found.metadata.uid:
            yield "StatefulSetRecreateStrategy", f"StatefulSet {key}"
        if strategy.rolling_update.max_unavailable not in (None, 1) and key in rolling:
            yield "MaxUnavailableStatefulSet", f"StatefulSet {key}"
    for name, driver in cluster.csi_drivers.items():
        if driver.spec.prevent_pod_scheduling_if_missing:
            yield "VolumeLimitScaling", f"CSIDriver {name}"


def _in_hardware(cluster: Cluster) -> Iterator[_GateUse]:
    """With a version, the plugins say which of these features a pod has missed."""
    yield from (
        ("NodeDeclaredFeatures", f"Node {each.name}")
        for each in cluster.nodes.values()
        if each.status.declared_features
    )
    for name, device_class in cluster.device_classes.items():
        if device_class.spec.extended_resource_name:
            yield "DRAExtendedResource", f"DeviceClass {name}"
    yield from (("DRADeviceTaints", f"DeviceTaintRule {name}") for name in cluster.device_taint_rules)
    for name, found in cluster.slices.items():
        for device in found.spec.devices:
            uses = {
                "DRAConsumableCapacity": device.allow_multiple_allocations,
                "DRADeviceBindingConditions": device.binding_conditions,
                "DRADeviceTaints": device.taints,
                "DRAPartitionableDevices": device.consumes_counters,
            }
            yield from ((gate, f"ResourceSlice {name}") for gate, used in uses.items() if used)
