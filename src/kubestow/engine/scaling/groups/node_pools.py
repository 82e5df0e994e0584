"""Karpenter's NodePools as node groups. Upstream: pkg/apis/v1 of kubernetes-sigs/karpenter and of its AWS provider."""

import dataclasses

from kubestow.api.catalog import ON_DEMAND, RESERVED, SPOT, Cloud
from kubestow.api.cluster import Cluster
from kubestow.api.karpenter import (
    CAPACITY_TYPE_LABEL,
    EC2_NODE_CLASS,
    POOL_LABEL,
    EC2NodeClass,
    EC2NodeClassSpec,
    NodeClaimSpec,
    NodePool,
)
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import INSTANCE_TYPE, REGION, ZONE
from kubestow.api.node_group import ARCH, OS, NodeGroup, NodeGroupSpec
from kubestow.api.selectors import Requirements, equal_to
from kubestow.engine.scaling.catalog.allocatable import GIB, NodePlatform, NodeSetup
from kubestow.engine.scaling.groups.launch_options import LaunchOptions

_PROVIDERS: dict[str, tuple[Cloud, NodePlatform]] = {
    "EC2NodeClass": ("aws", "karpenter-aws"),
    "NodeClass": ("aws", "eks-auto"),
    "AKSNodeClass": ("azure", "karpenter-azure"),
    "GCENodeClass": ("gcp", "gke"),
    "": ("aws", "karpenter-aws"),
}
"""By the kind of node class."""
_OLD_KEYS = {
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "topology.ebs.csi.aws.com/zone": ZONE,
}
_DISKS = {"": ("/dev/xvda", 20 * GIB), "bottlerocket": ("/dev/xvdb", 20 * GIB), "windows": ("/dev/sda1", 50 * GIB)}
"""By image: the device that holds ephemeral storage, and its default size."""


def of_node_pool(pool: NodePool, cluster: Cluster) -> tuple[NodeGroup, LaunchOptions]:
    spec, size = pool.spec, pool.spec.replicas
    selector = {POOL_LABEL: pool.name}
    launch = of_claim_spec(spec.template.spec, spec.template.metadata.labels | selector, cluster)
    unready = next((each for each in pool.status.conditions if (each.type, each.status) == ("Ready", "False")), None)
    closed = (
        "the NodePool is being deleted"
        if pool.metadata.deletion_timestamp
        else f"the NodePool is not ready ({unready.reason})".removesuffix(" ()")
        if unready
        else ""
    )
    group = NodeGroupSpec(min_size=size or 0, max_size=size, priority=spec.weight, node_selector=selector)
    launch = dataclasses.replace(launch, limits=spec.limits, desired_size=min(size or 0, 10_000), closed=closed)
    return NodeGroup(ObjectMeta(pool.name), group), launch


def of_claim_spec(spec: NodeClaimSpec, labels: dict[str, str], cluster: Cluster) -> LaunchOptions:
    reference = spec.node_class_ref
    cloud, platform = _PROVIDERS.get(reference.kind, ("", ""))
    written = [each.replace(key=_OLD_KEYS.get(each.key, each.key)) for each in spec.requirements]
    requirements = (*(each.requirement for each in written), *equal_to(labels))
    node_class = cluster.objects(EC2_NODE_CLASS).get(reference.name) if platform == "karpenter-aws" else None
    setup = NodeSetup(platform=platform, kubelet=spec.kubelet, version=cluster.version)
    if node_class:
        setup = _with_node_class(setup, node_class.spec)
    elif _named(requirements, OS) == ("windows",):
        setup = dataclasses.replace(setup, image="windows")
    status = (node_class or EC2NodeClass()).status
    allowed = tuple(each for each in (ON_DEMAND, SPOT) if _accepts(requirements, CAPACITY_TYPE_LABEL, each))
    assumptions = [
        f"the {reference.kind or 'node class'} is not read from the input, so its defaults are assumed for"
        * (not node_class),
        "how much reserved capacity is left is not known for" * (not allowed),
    ]
    return LaunchOptions(
        setup=setup,
        cloud=cloud,
        instance_types=_named(requirements, INSTANCE_TYPE),
        requirements=requirements,
        min_values={each.key: each.min_values for each in written if each.min_values},
        labels=labels,
        taints=spec.taints,
        startup_taints=spec.startup_taints,
        region=next(iter(_named(requirements, REGION)), ""),
        zones=tuple(sorted({each.zone for each in status.subnets})) or _named(requirements, ZONE),
        capacity_types=allowed or (RESERVED,),
        reservations=frozenset((each.instance_type, each.availability_zone) for each in status.capacity_reservations),
        by_karpenter=True,
        assumptions=tuple(filter(None, assumptions)),
    )


def _named(requirements: Requirements, key: str) -> tuple[str, ...]:
    """The values that requirements list for the label."""
    lists = (each.values for each in requirements if each.key == key and each.operator == "In")
    return tuple(dict.fromkeys(value for values in lists for value in values))


def _accepts(requirements: Requirements, key: str, value: str) -> bool:
    return all(each.accepts(value) for each in requirements if each.key == key)


def _with_node_class(setup: NodeSetup, spec: EC2NodeClassSpec) -> NodeSetup:
    family = (spec.ami_family or next((each.alias for each in spec.ami_selector_terms), "")).lower()
    if family.startswith("windows"):
        setup = dataclasses.replace(setup, image="windows")
    elif family.startswith("bottlerocket"):
        setup = dataclasses.replace(setup, image="bottlerocket")
    device, default = _DISKS[setup.image]
    sized = [each for each in spec.block_device_mappings if each.ebs.volume_size]
    usual = sized[-1:] if family == "custom" else [each for each in sized if each.device_name == device]
    size = next((each.ebs.volume_size for each in [*(each for each in sized if each.root_volume), *usual]), None)
    efa = sum(each.interface_type == "efa-only" for each in spec.network_interfaces)
    return dataclasses.replace(
        setup,
        kubelet=setup.kubelet.over(spec.kubelet).over(spec.user_data_kubelet),
        disk_bytes=size.value if size else default,
        instance_store=spec.instance_store_policy == "RAID0",
        efa=efa if spec.network_interfaces else None,
    )
