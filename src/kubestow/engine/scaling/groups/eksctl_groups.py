"""The node groups of an eksctl ClusterConfig. Upstream: pkg/apis/eksctl.io/v1alpha5 in eksctl-io/eksctl."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from kubestow.api.catalog import AMD_GPU, NVIDIA_GPU, ON_DEMAND, SPOT, InstanceType, region_of
from kubestow.api.cluster import Cluster
from kubestow.api.eksctl import ClusterConfig, EksctlGroup, InstanceSelector
from kubestow.api.errors import InputError
from kubestow.api.kubelet_config import KubeletConfiguration
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import INSTANCE_TYPE
from kubestow.api.node_group import NodeGroup, NodeGroupSpec
from kubestow.api.text import printable
from kubestow.engine.scaling.catalog.allocatable import GIB, NodeSetup
from kubestow.engine.scaling.groups.launch_options import LaunchOptions

_DEFAULT_TYPE, _DEFAULT_SIZE, _DEFAULT_DISK_GIB = "m5.large", 2, 80
_NAME, _MANAGED_NAME = "alpha.eksctl.io/nodegroup-name", "eks.amazonaws.com/nodegroup"
_MEMORY = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) *(?:([mgt])i?b?)?", re.IGNORECASE)


def of_cluster_config(
    config: ClusterConfig, cluster: Cluster, warn: Callable[[str, str], None]
) -> Iterator[tuple[NodeGroup, LaunchOptions]]:
    if config.fargate_profiles:
        warn("Fargate profiles are not read, so their pods are planned for nodes, in the ClusterConfig", config.name)
    if config.auto_mode_config.enabled:
        warn("the NodePools of EKS Auto Mode count only if the input has them, for the ClusterConfig", config.name)
    elif not (config.managed_node_groups or config.node_groups):
        warn("there are no nodeGroups or managedNodeGroups in the ClusterConfig", config.name)
    if not (cluster.nodes or "kube-system/aws-node" in cluster.daemon_sets):
        warn("EKS's own pods (aws-node, kube-proxy, CoreDNS) are not in the input, so no room is kept for them", "")
    groups = [(each, True) for each in config.managed_node_groups] + [(each, False) for each in config.node_groups]
    for number, (group, managed) in enumerate(groups, 1):
        name = group.name or f"ng-{number}"
        least, desired, most = _sizes(group)
        selector = {_MANAGED_NAME if managed else _NAME: name}
        try:
            launch = _launch_options(config, group.replace(name=name), cluster, selector, desired)
        except ValueError as error:
            raise InputError(printable(f"ClusterConfig {config.name}: node group {name}: {error}")) from None
        yield NodeGroup(ObjectMeta(name), NodeGroupSpec(least, most, node_selector=selector)), launch


def _sizes(group: EksctlGroup) -> tuple[int, int, int]:
    """The least, the desired and the most. A size that is not given follows from the others."""
    least, desired, most = group.min_size, group.desired_capacity, group.max_size
    if least is None:
        least = min(_DEFAULT_SIZE, _DEFAULT_SIZE if most is None else most) if desired is None else desired
    desired = least if desired is None else desired
    return least, desired, desired if most is None else most


def _launch_options(
    config: ClusterConfig, group: EksctlGroup, cluster: Cluster, selector: dict[str, str], desired: int
) -> LaunchOptions:
    mix, family = group.instances_distribution, group.ami_family.lower()
    named = group.instance_types or (mix.instance_types if mix else ())
    if not named and group.instance_type not in ("", "mixed"):
        named = (group.instance_type,)
    if group.launch_template and not (named or group.instance_selector):
        members = (each.labels for each in cluster.nodes.values() if selector.items() <= each.labels.items())
        named = tuple(sorted({each[INSTANCE_TYPE] for each in members if INSTANCE_TYPE in each}))
    open_ended = group.instance_selector or group.launch_template
    on_demand_share = mix.on_demand_percentage_above_base_capacity if mix else 100
    all_spot = group.spot or (mix is not None and not (on_demand_share or mix.on_demand_base_capacity))
    kubelet = KubeletConfiguration(max_pods=group.max_pods_per_node or None)
    assumptions = [
        "on-demand and spot are mixed, and all nodes are taken to be on-demand, in"
        * (on_demand_share < 100 and not all_spot),
        "the launch template is not read, so defaults are assumed for" * bool(group.launch_template),
    ]
    labels = {key: str(value).lower() if isinstance(value, int) else value for key, value in group.labels.items()}
    return LaunchOptions(
        setup=NodeSetup(
            platform="eks-managed" if _MANAGED_NAME in selector else "eks",
            kubelet=kubelet.over(group.kubelet_extra_config).over(group.bootstrap_kubelet),
            version=cluster.version,
            image="windows" if family.startswith("windows") else "bottlerocket" if "bottlerocket" in family else "",
            disk_bytes=(group.volume_size or _DEFAULT_DISK_GIB) * GIB,
            efa=None if group.efa_enabled else 0,
        ),
        cloud="aws",
        instance_types=named or (() if open_ended else (_DEFAULT_TYPE,)),
        selects=_selects(group.instance_selector) if group.instance_selector and not named else None,
        labels=labels | {"alpha.eksctl.io/cluster-name": config.name, _NAME: group.name} | selector,
        taints=group.taints,
        region=config.region,
        zones=_zones(config, group),
        capacity_types=(SPOT if all_spot else ON_DEMAND,),
        desired_size=desired,
        closed="its instance type is in a launch template, which is not read; add instanceTypes"
        * bool(group.launch_template and not named and not group.instance_selector),
        assumptions=tuple(filter(None, assumptions)),
    )


def _zones(config: ClusterConfig, group: EksctlGroup) -> tuple[str, ...]:
    """A subnet is named after its zone, or has it as `az`."""
    subnets = [*config.vpc.subnets.private.items(), *config.vpc.subnets.public.items()]
    zone_of = {key: each.az or name for name, each in subnets for key in (name, each.id) if each.az or region_of(name)}
    own = group.availability_zones or group.local_zones or [zone_of[each] for each in group.subnets if each in zone_of]
    zones = own or config.availability_zones or list(zone_of.values())
    return tuple(dict.fromkeys(zones))


def _selects(selector: InstanceSelector) -> Callable[[InstanceType], bool]:
    memory = _MEMORY.fullmatch(str(selector.memory))
    if selector.memory and not memory:
        raise ValueError(f"instanceSelector.memory {str(selector.memory)[:40]!r} is not a size such as 4GiB")
    try:
        allow, deny = re.compile(selector.allow), re.compile(selector.deny or "^$")
    except re.error as error:
        raise ValueError(f"instanceSelector.allow or deny is not a regular expression ({error})") from None
    mib = float(memory[1]) * 1024 ** "mgt".index((memory[2] or "g").lower()) if memory else 0
    return partial(_is_selected, selector, mib, allow, deny)


def _is_selected(
    selector: InstanceSelector, mib: float, allow: re.Pattern[str], deny: re.Pattern[str], kind: InstanceType
) -> bool:
    gpus = sum((kind.devices or {}).get(name, 0) for name in (NVIDIA_GPU, AMD_GPU))
    return (
        selector.cpus in (0, kind.cpus)
        and mib in (0, kind.memory_mib)
        and selector.gpus in (None, gpus)
        and kind.architecture == ("arm64" if selector.cpu_architecture == "arm64" else "amd64")
        and bool(allow.search(kind.name))
        and not deny.search(kind.name)
    )
