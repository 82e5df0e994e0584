"""What a node costs: its group's hourlyCost where that can only mean such a node, and else the catalogue's price."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from kubestow.api.catalog import ON_DEMAND, Location, region_of
from kubestow.api.cluster import Cluster
from kubestow.api.karpenter import EC2_NODE_CLASS
from kubestow.api.node import INSTANCE_TYPE, REGION, ZONE
from kubestow.api.node_group import OS
from kubestow.engine.scaling.catalog.lookup import CatalogLookup, Price
from kubestow.engine.scaling.catalog.type_labels import capacity_type_of
from kubestow.engine.scaling.options import ScalingOptions

ZONE_ID = "topology.k8s.aws/zone-id"

Labels = Mapping[str, str]
Product = tuple[str, str]
"""An instance type and a capacity type. One that no label gives is empty."""


def product_of(labels: Labels) -> Product:
    return labels.get(INSTANCE_TYPE, ""), capacity_type_of(labels)


def only_product(nodes: Iterable[Labels]) -> Product | None:
    """None if the nodes differ in a label that decides their price."""
    products = set(map(product_of, nodes))
    types, capacities = ({each[part] for each in products} - {""} for part in (0, 1))
    return None if len(types) > 1 or len(capacities) > 1 else (min(types, default=""), min(capacities, default=""))


class Prices:
    def __init__(self, cluster: Cluster, options: ScalingOptions) -> None:
        self._cluster, self._options = cluster, options
        self._known: dict[tuple[Product, Location], Price] = {}

    @cached_property
    def catalog(self) -> CatalogLookup:
        return CatalogLookup(self._options.catalog, self.zone_ids)

    @cached_property
    def zone_ids(self) -> dict[str, str]:
        subnets = (each for one in self._cluster.objects(EC2_NODE_CLASS).values() for each in one.status.subnets)
        labelled = (each.labels for each in self._cluster.nodes.values() if {ZONE, ZONE_ID} <= each.labels.keys())
        return {each.zone: each.zone_id for each in subnets if each.zone_id} | {
            each[ZONE]: each[ZONE_ID] for each in labelled
        }

    @cached_property
    def region(self) -> str:
        """The cluster's: as the user gave it, else that of its nodes, else the only one in the catalogue."""
        of_nodes = {_region(each.labels) for each in self._cluster.nodes.values()} - {""}
        found = sorted(of_nodes) or self.catalog.regions
        return self._options.region or (found[0] if len(found) == 1 else "")

    def of(self, labels: Labels, hourly_cost: float | None = None, meant: Product | None = None) -> Price:
        """`hourly_cost` is the group's, and `meant` is what it is the price of, if that is clear."""
        product = kind, capacity_type = product_of(labels)
        if (
            hourly_cost is not None
            and meant
            and all(a == b or not (a and b) for a, b in zip(product, meant, strict=True))
        ):
            return Price(hourly_cost, "hourlyCost")
        if not kind:
            return Price(estimate=hourly_cost)
        key = product, Location(_region(labels) or self.region, labels.get(ZONE, ""))
        if key not in self._known:
            self._known[key] = self.catalog.price(kind, key[1], capacity_type or ON_DEMAND)
        price = self._known[key]
        if labels.get(OS) == "windows":  # catalogues have the price without its licence
            price = Price(estimate=price.guide)
        return Price(estimate=hourly_cost) if price == Price() else price


def _region(labels: Labels) -> str:
    return labels.get(REGION) or region_of(labels.get(ZONE, ""))
