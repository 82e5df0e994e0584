"""All the groups that the input declares: NodeGroups, Karpenter's NodePools, and those of eksctl files."""

import dataclasses
from collections.abc import Callable, Collection, Iterator

from kubestow.api.cluster import Cluster
from kubestow.api.eksctl import CLUSTER_CONFIG
from kubestow.api.karpenter import NODE_POOL
from kubestow.api.node_group import NodeGroup
from kubestow.engine.scaling.groups.eksctl_groups import of_cluster_config
from kubestow.engine.scaling.groups.launch_options import LaunchOptions, of_node_group
from kubestow.engine.scaling.groups.node_pools import of_node_pool
from kubestow.engine.scaling.options import ScalingOptions

Warn = Callable[[str, str], None]


def declared_groups(cluster: Cluster, warn: Warn) -> tuple[dict[str, NodeGroup], dict[str, LaunchOptions]]:
    """By name. A NodeGroup adds its price, sizes and so on to a NodePool or an eksctl group of the same name."""
    groups = dict(cluster.node_groups)
    launches = {name: of_node_group(each, cluster.version) for name, each in groups.items() if each.spec.instance_types}
    seen = set()
    for group, launch in _of_other_programs(cluster, warn):
        if group.name in seen:
            warn("several NodePools or eksctl node groups have the same name, and the first counts", group.name)
            continue
        seen.add(group.name)
        if own := groups.get(group.name):
            spec, sizes = own.spec, own.spec if own.spec.max_size is not None else group.spec
            launch = dataclasses.replace(
                launch,
                setup=dataclasses.replace(launch.setup, kubelet=spec.kubelet.over(launch.setup.kubelet)),
                instance_types=spec.instance_types or launch.instance_types,
                zones=spec.zones or launch.zones,
                capacity_types=spec.capacity_types or launch.capacity_types,
                labels={**launch.labels, **of_node_group(own, None).labels},
                taints=tuple(dict.fromkeys(launch.taints + of_node_group(own, None).taints)),
            )
            merged = spec.replace(
                node_selector=spec.node_selector or group.spec.node_selector,
                priority=spec.priority or group.spec.priority,
                min_size=sizes.min_size if sizes.max_size is not None else spec.min_size,
                max_size=sizes.max_size,
            )
            group = own.replace(spec=merged)
        groups[group.name], launches[group.name] = group, launch
    return groups, launches


def with_startup_taints(options: ScalingOptions, launches: Collection[LaunchOptions]) -> ScalingOptions:
    """With those of the NodePools, unless some group keeps such a taint for good."""
    keys = {taint.key for each in launches for taint in each.startup_taints}
    keys -= {taint.key for each in launches for taint in each.taints}
    return dataclasses.replace(options, startup_taints=(*options.startup_taints, *sorted(keys))) if keys else options


def _of_other_programs(cluster: Cluster, warn: Warn) -> Iterator[tuple[NodeGroup, LaunchOptions]]:
    for pool in cluster.objects(NODE_POOL).values():
        yield of_node_pool(pool, cluster)
    for config in cluster.objects(CLUSTER_CONFIG).values():
        yield from of_cluster_config(config, cluster, warn)
