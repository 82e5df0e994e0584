"""Nodes that the provider's lists do not explain. A list may be late or short, so any of them may be a group's."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.autoscaler.clocks import Clock, Stopwatch
from kubestow.autoscaler.provider import Busy, Machine, NoAnswer, Provider, ProviderError, ProviderGroup

log = logging.getLogger(__name__)

# The labels of nodes that no provider's group makes, each with its value if that matters.
_OF_NO_GROUP = {
    "node-role.kubernetes.io/control-plane": None,
    "node-role.kubernetes.io/master": None,
    "karpenter.sh/nodepool": None,
    "eks.amazonaws.com/compute-type": "fargate",
    "type": "virtual-kubelet",
}
_ASK_AGAIN = timedelta(minutes=5)


def unmatched_nodes(
    groups: Iterable[ProviderGroup], nodes: Mapping[str, Node], deleted: Collection[str | None] = ()
) -> dict[str, Node]:
    """The nodes that no group lists, or several do. `deleted` are those whose machines we have had deleted."""
    listings = Counter(name for group in groups for name in {each.node for each in group.machines})
    return {name: node for name, node in nodes.items() if listings[name] > 1 or not (listings[name] or name in deleted)}


def may_be_member(node: Node, group: NodeGroup, last_complete: datetime | None) -> bool:
    """A node that was there while the group had all its nodes without it is not one of them."""
    labels, created = node.labels, node.metadata.creation_timestamp
    if last_complete and created and created < last_complete.replace(microsecond=0):
        return False
    if any(key in labels and value in (None, labels[key]) for key, value in _OF_NO_GROUP.items()):
        return False
    return group.owns(node) or not group.spec.node_selector


def may_be_node_of(machine: Machine, node: Node) -> bool:
    """A providerID that is missing, or spelled otherwise, makes a working machine look unregistered."""
    own = machine.id.rpartition("/")[2].casefold()
    return not node.spec.provider_id or own in (node.spec.provider_id.rpartition("/")[2].casefold(), node.name)


def is_reporting(node: Node) -> bool:
    """Whether its kubelet is alive. The Node of a machine that has ended can stay for long."""
    return any(each.type == "Ready" and each.status != "Unknown" for each in node.status.conditions)


class GroupLookup:
    """The provider's answers to `group_of`, kept for a while."""

    def __init__(self, provider: Provider, clock: Clock) -> None:
        self._provider, self._clock = provider, clock
        self._answers: dict[tuple[str, str], tuple[str | None, Stopwatch]] = {}

    async def groups_of(self, nodes: Mapping[str, Node]) -> dict[str, str]:
        """By node name, as far as the provider can tell."""
        self._answers = {key: each for key, each in self._answers.items() if each[1].elapsed < _ASK_AGAIN}
        keys = {name: (name, node.spec.provider_id) for name, node in nodes.items()}
        # A provider of another package need not derive from Provider, and may be older than this method.
        for name, key in keys.items() if hasattr(self._provider, "group_of") else ():
            if key not in self._answers:
                try:
                    answer = await self._provider.group_of(nodes[name])
                except (Busy, NoAnswer):
                    break
                except ProviderError as error:
                    log.debug("The provider does not know a node", extra={"node": name, "error": str(error)})
                    answer = None
                self._answers[key] = answer, Stopwatch(self._clock)
        return {name: id for name, key in keys.items() if key in self._answers and (id := self._answers[key][0])}
