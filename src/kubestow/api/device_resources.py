"""Which extended resources a device plugin may serve. Others are only numbers that a controller writes on the Node."""

import re
from functools import lru_cache

from kubestow.api.node import Node
from kubestow.api.resources import is_extended

NFD_EXTENDED_RESOURCES = "nfd.node.kubernetes.io/extended-resources"
"""On a Node: the resources that Node Feature Discovery has written, comma-joined."""

_WRITTEN_BY_CONTROLLERS = re.compile(
    r"""([^/]+\.)?workload\.openshift\.io/.+
    | vpc\.amazonaws\.com/(pod-eni|PrivateIPv4Address)
    | networking\.gke\.io\.networks/.+\.IP
    | sgx\.intel\.com/epc | tdx\.intel\.com/keys | sev\.amd\.com/(asids|encrypted_state_ids)
    | kata\.peerpods\.io/vm
    | resource\.katalyst\.kubewharf\.io/reclaimed_.+ | gocrane\.io/(cpu|memory)""",
    re.VERBOSE,
)
# A plugin lists each of its devices in one message, and the kubelet takes at most 4 MiB.
_MOST_DEVICES = 400_000


@lru_cache(maxsize=1 << 10)
def may_be_device(name: str) -> bool:
    return is_extended(name) and not _WRITTEN_BY_CONTROLLERS.fullmatch(name)


def may_be_device_on(node: Node, name: str) -> bool:
    """A resource that the node does not advertise has no plugin there, though DRA may serve it."""
    offered = node.allocatable.get(name)
    return (
        may_be_device(name)
        and offered is not None
        and 0 < offered.value <= _MOST_DEVICES
        and name not in node.metadata.annotations.get(NFD_EXTENDED_RESOURCES, "").split(",")
    )
