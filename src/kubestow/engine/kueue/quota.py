"""Quota in a tree of cohorts, with borrowing and lending. Upstream: pkg/cache/scheduler/resource_node.go."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from kubestow.api.kueue.objects import ClusterQueue, Cohort, ResourceGroup
from kubestow.api.resources import amount_of


class FlavorResource(NamedTuple):
    flavor: str
    resource: str


class QuotaNode:
    """A ClusterQueue or a cohort."""

    def __init__(self, groups: Iterable[ResourceGroup] = (), *, shows_fair_sharing: bool = False) -> None:
        self.parent: QuotaNode | None = None
        self.children: list[QuotaNode] = []
        self.shows_fair_sharing = shows_fair_sharing
        self.used = Counter[FlavorResource]()
        """A cohort counts only what its members use beyond what they keep to themselves."""
        self._own = {
            FlavorResource(flavor.name, each.name): each
            for group in groups
            for flavor in group.flavors
            for each in flavor.resources
        }
        self._quotas: dict[FlavorResource, int] = {}

    @property
    def root(self) -> "QuotaNode":
        return self.parent.root if self.parent else self

    @cached_property
    def height(self) -> int:
        return max((each.height + 1 for each in self.children), default=0)

    def walk(self) -> Iterator["QuotaNode"]:
        yield self
        for each in self.children:
            yield from each.walk()

    def quota(self, of: FlavorResource) -> int:
        """Its own, and what its members lend."""
        if of not in self._quotas:
            nominal = amount_of(of.resource, own.nominal_quota) if (own := self._own.get(of)) else 0
            self._quotas[of] = nominal + sum(each.quota(of) - each._kept(of) for each in self.children)
        return self._quotas[of]

    def available(self, of: FlavorResource, *, if_unused: bool = False) -> int:
        used = 0 if if_unused else self.used[of]
        if not self.parent:
            return self.quota(of) - used
        kept, own = self._kept(of), self._own.get(of)
        shared = self.parent.available(of, if_unused=if_unused)
        if own and own.borrowing_limit is not None:
            shared = min(shared, self.quota(of) + amount_of(of.resource, own.borrowing_limit) - max(used, kept))
        return max(0, kept - used) + shared

    def borrowing_height(self, of: FlavorResource, amount: int) -> int:
        """How far up the tree it must go for this much more: 0 if it does not borrow."""
        if not self.parent or self.used[of] + amount <= self.quota(of):
            return self.height
        return self.parent.borrowing_height(of, amount - max(0, self._kept(of) - self.used[of]))

    def add(self, usage: Mapping[FlavorResource, int], sign: int = 1) -> None:
        beyond = {}
        for of, amount in usage.items():
            kept, before = self._kept(of), self.used[of]
            self.used[of] += sign * amount
            beyond[of] = max(kept, self.used[of]) - max(kept, before)
        if self.parent:
            self.parent.add(beyond)

    def _kept(self, of: FlavorResource) -> int:
        if (own := self._own.get(of)) and own.lending_limit is not None:
            return max(0, self.quota(of) - amount_of(of.resource, own.lending_limit))
        return 0


def quota_nodes(queues: Iterable[ClusterQueue], cohorts: Mapping[str, Cohort]) -> dict[str, QuotaNode]:
    """By ClusterQueue. One whose cohorts form a cycle is left out. A cohort needs no object."""
    made: dict[str, QuotaNode] = {}
    nodes = {}
    for queue in queues:
        path, name = [], queue.parent
        while name and name not in path:
            path.append(name)
            name = cohorts[name].parent if name in cohorts else ""
        if name:
            continue
        node = nodes[queue.name] = QuotaNode(queue.spec.resource_groups, shows_fair_sharing=queue.shows_fair_sharing)
        for name in path:
            if name not in made:
                spec = cohorts.get(name, Cohort()).spec
                made[name] = QuotaNode(spec.resource_groups, shows_fair_sharing=bool(spec.fair_sharing))
            if not node.parent:
                node.parent = made[name]
                made[name].children.append(node)
            node = made[name]
    return nodes
