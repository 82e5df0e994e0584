"""What a node's labels say: which kind of machine it is, and where it stands."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from kubestow.api.node import INSTANCE_TYPE, ZONE
from kubestow.api.node_group import ARCH, OS

CAPACITY_TYPES = (
    "karpenter.sh/capacity-type",
    "eks.amazonaws.com/capacityType",
    "cloud.google.com/gke-provisioning",
    "cloud.google.com/gke-spot",
    "cloud.google.com/gke-preemptible",
    "kubernetes.azure.com/scalesetpriority",
    "node.kubernetes.io/lifecycle",
    "node-lifecycle",
)

_LOCATION = re.compile(
    r"topology\.k8s\.aws/(network-node-layer-\d+|ultraserver-id)|cloud\.google\.com/gce-topology-.+"
    r"|network\.topology\.nvidia\.com/.+|oci\.oraclecloud\.com/rdma\..+_id"
    r"|(?!feature\.node\.)(.*[-_./])?(rack|(sub|super)?block|leaf|spine|switch|clique|chassis)([-_.]?(id|name))?",
    re.IGNORECASE,
)


class Variant(NamedTuple):
    """The kinds of node that one group can have side by side. A part that no label gives is empty."""

    zone: str = ""
    instance_type: str = ""
    capacity_type: str = ""
    platform: tuple[str, str] = ("", "")


def variant_of(labels: Mapping[str, str]) -> Variant:
    return Variant(
        labels.get(ZONE, ""),
        labels.get(INSTANCE_TYPE, ""),
        next((labels[key] for key in CAPACITY_TYPES if key in labels), ""),
        (labels.get(OS, ""), labels.get(ARCH, "")),
    )


@lru_cache(maxsize=1 << 12)
def is_location(key: str) -> bool:
    """Whether the label names a place within a zone, such as a rack, which the cloud chooses for each machine."""
    return bool(_LOCATION.fullmatch(key))


def follows_zone(key: str) -> bool:
    return key.endswith(("zone", "zone-id", "region"))
