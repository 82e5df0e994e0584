"""Whether so many nodes are unready that scaling should stop, as in Cluster Autoscaler's clusterstate.go."""

from collections.abc import Collection

from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving, is_ready


def unready_nodes(node_groups: NodeGroups) -> set[str]:
    """A node that is still starting, or is on its way out, is not among them."""
    return {
        name
        for name, node in node_groups.nodes.items()
        if name not in node_groups.upcoming and not is_leaving(node.node)
        if not is_ready(node.node, node_groups.options) or node_groups.resources.missing(node, None)
    }


def unhealthy_reason(nodes: Collection[str], unready: set[str], settings: AutoscalerSettings) -> str:
    count = len(unready.intersection(nodes))
    too_many = count > settings.ok_unready and 100 * count > settings.max_unready_percentage * len(nodes)
    return f"{count} of {len(nodes)} nodes are unready" if too_many else ""
