"""The nodes to add as an order: how many of which instance type, where, and at what cost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kubestow.api.node import INSTANCE_TYPE, REGION, ZONE
from kubestow.engine.scaling.catalog.lookup import Price
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.prices import Labels, product_of
from kubestow.engine.scaling.up.offerings import Offering
from kubestow.engine.snapshot import Snapshot

HOURS_A_MONTH = 730

PricedNode = tuple[Labels, Price]


@dataclass(frozen=True)
class OrderLine:
    """A part that no label gives is None."""

    instance_type: str | None
    capacity_type: str | None
    zone: str | None
    count: int
    hourly_cost: float | None
    """Of all these nodes, and None if they are unpriced."""
    price_source: str | None


@dataclass(frozen=True)
class ScaleUpOption:
    group: str
    nodes: list[str]
    zones: dict[str, int]
    hourly_cost: float | None
    """Of all these nodes."""
    offerings: list[OrderLine] = field(default_factory=list)


@dataclass(frozen=True)
class Total:
    nodes: int = 0
    unpriced_nodes: int = 0
    priced_hourly_cost: float = 0
    """Of the other nodes."""

    @classmethod
    def of(cls, prices: Iterable[Price]) -> "Total":
        costs = [each.hourly_cost for each in prices]
        return cls(len(costs), costs.count(None), round(sum(filter(None, costs)), 6))

    @property
    def hourly_cost(self) -> float | None:
        return None if self.unpriced_nodes else self.priced_hourly_cost


@dataclass(frozen=True)
class ClusterCost:
    before: Total
    """With the upcoming nodes."""
    after: Total
    awaited: list[ScaleUpOption]
    """The part of `before` that has no Node yet, such as what an eksctl file starts with."""


def monthly(hourly_cost: float | None) -> float | None:
    return None if hourly_cost is None else round(hourly_cost * HOURS_A_MONTH, 2)


def order_of(nodes: Mapping[str, Offering]) -> list[ScaleUpOption]:
    """By group, for the nodes that `add_nodes` has named."""
    by_group: defaultdict[str, dict[str, PricedNode]] = defaultdict(dict)
    for name, offering in nodes.items():
        by_group[offering.group.name][name] = offering.template.empty.node.labels, offering.price
    return [_option(*each) for each in by_group.items()]


def cluster_cost(
    node_groups: NodeGroups, added: Iterable[Offering], removed: Iterable[str], snapshot: Snapshot
) -> ClusterCost:
    prices = {name: node_groups.price_of(node) for name, node in node_groups.nodes.items()}
    awaited: defaultdict[str, dict[str, PricedNode]] = defaultdict(dict)
    starting = {}
    for name in (name for name in node_groups.nodes if name in node_groups.awaited):
        group = node_groups.group_of.get(name)
        node = node_groups.nodes[name]
        awaited[group.name if group else ""][name] = node.node.labels, prices[name]
        starts = group and group.launchables and group.launchables.options.desired_size
        if group and starts and (template := node_groups.template_of(node)):
            starting[template] = Offering(group, template, {}, prices[name])
    warn_of_order(starting.values(), snapshot)
    gone = set(removed)
    after = [*(price for name, price in prices.items() if name not in gone), *(each.price for each in added)]
    for source in sorted({each.source for each in (*prices.values(), *after) if each.is_list_price}):
        snapshot.warn(f"costs use {source}; --catalog gives your own prices")
    return ClusterCost(Total.of(prices.values()), Total.of(after), [_option(*each) for each in awaited.items()])


def warn_of_order(offerings: Iterable[Offering], snapshot: Snapshot) -> None:
    """Name what is unpriced or assumed, and who has the last word on the type."""
    for offering in dict.fromkeys(offerings):
        group, labels, price = offering.group, offering.template.empty.node.labels, offering.price
        if (kind := labels.get(INSTANCE_TYPE)) and price.hourly_cost is None:
            where = " ".join(filter(None, [product_of(labels)[1], labels.get(ZONE) and f"in {labels[ZONE]}"]))
            snapshot.warn("these offerings are unpriced; --catalog gives prices", f"{kind} {where}".strip())
        if group.spec.hourly_cost is not None and price.source != "hourlyCost":
            snapshot.warn(
                "hourlyCost is not used, as there are several instance types or capacity types in", group.name
            )
        if not (launchables := group.launchables):
            if len(group.templates) > 1:
                snapshot.warn("the provider chooses the zone or instance type of new nodes in these groups", group.name)
            continue
        launch, machine = launchables.options, launchables.machine(kind or "")
        for message in machine.assumptions if machine else ():
            snapshot.warn(message, kind or "")
        messages = [
            *launch.assumptions,
            "only the few built-in instance types were considered; give --catalog for" * launchables.is_from_built_in,
            "the input does not tell the zones, so they are assumed, for" * launchables.is_assumed(offering.zone or ""),
        ]
        if price.hourly_cost is None and price.estimate and REGION not in labels:
            messages.append("the region is not known; give --region for")
        if len(launchables.all) > 1:
            who = "Karpenter" if launch.by_karpenter else "the provider"
            messages.append(f"{who} chooses the zone, instance type and capacity type of new nodes in these groups")
        for message in filter(None, messages):
            snapshot.warn(message, group.name)


def _option(group: str, nodes: Mapping[str, PricedNode]) -> ScaleUpOption:
    counts = Counter((*product_of(labels), labels.get(ZONE, ""), price) for labels, price in nodes.values())
    lines = [
        OrderLine(
            kind or None,
            capacity_type or None,
            zone or None,
            count,
            None if price.hourly_cost is None else round(price.hourly_cost * count, 6),
            price.source or None,
        )
        for (kind, capacity_type, zone, price), count in sorted(counts.items(), key=lambda each: each[0][:3])
    ]
    zones = Counter(labels[ZONE] for labels, _ in nodes.values() if labels.get(ZONE))
    return ScaleUpOption(
        group, list(nodes), dict(zones), Total.of(price for _, price in nodes.values()).hourly_cost, lines
    )
