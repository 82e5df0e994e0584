"""What the cluster's other nodes tell of a new node, where neither its declaration nor a member does."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from kubestow.api.cluster import Cluster
from kubestow.api.node import INSTANCE_TYPE, ZONE, Node
from kubestow.api.quantity import Quantity
from kubestow.api.resources import STORAGE
from kubestow.api.storage import CSINode, CSINodeDriver, CSINodeSpec
from kubestow.engine.scaling.groups.labels import follows_zone, is_location

_ZONE_ALIASES = (
    "topology.ebs.csi.aws.com/zone",
    "topology.gke.io/zone",
    "topology.disk.csi.azure.com/zone",
    "topology.cinder.csi.openstack.org/zone",
    "failure-domain.beta.kubernetes.io/zone",
)


class OtherNodes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @cached_property
    def location_labels(self) -> frozenset[str]:
        return frozenset(filter(is_location, self._label_keys))

    def labels_of_zone(self, zone: str) -> dict[str, str]:
        """Those that follow from the zone: its region, and its name under the keys of CSI drivers."""
        values = {key: by_zone.get(zone, ()) for key, by_zone in self._by_zone.items()}
        known = {key: next(iter(each)) for key, each in values.items() if len(each) == 1}
        return dict.fromkeys(self._zone_aliases, zone) | known

    def ephemeral_storage(self, instance_type: str) -> Quantity | None:
        """The least that a node of this type has, or else that any has."""
        sizes = self._storage
        return sizes.get(instance_type) or min(sizes.values(), default=None)

    def csi_node(self, instance_type: str) -> CSINode | None:
        """The lowest attach limits among the nodes of this type, or else among all."""
        by_type = self._csi_nodes
        return by_type.get(instance_type) or lowest_limits(by_type.values())

    @cached_property
    def _label_keys(self) -> set[str]:
        return set().union(*(node.labels for node in self._cluster.nodes.values()))

    @cached_property
    def _by_zone(self) -> dict[str, dict[str, set[str]]]:
        """By label and zone, the values that nodes have."""
        found: dict[str, dict[str, set[str]]] = {}
        for key in sorted(filter(_is_topology, self._label_keys)):
            for node in self._cluster.nodes.values():
                if key in node.labels and ZONE in node.labels:
                    found.setdefault(key, {}).setdefault(node.labels[ZONE], set()).add(node.labels[key])
        return found

    @cached_property
    def _zone_aliases(self) -> list[str]:
        """Labels that repeat the zone on every node, or that are known to and that volumes ask for."""
        cluster = self._cluster
        selectors = filter(None, (each.spec.node_affinity.required for each in cluster.volumes.values()))
        asked = {r.key for each in selectors for term in each.node_selector_terms for r in term.match_expressions}
        terms = (term for each in cluster.storage_classes.values() for term in each.allowed_topologies)
        asked |= {each.key for term in terms for each in term.match_label_expressions}
        repeating = [key for key, each in self._by_zone.items() if all(each[zone] == {zone} for zone in each)]
        return [*repeating, *(key for key in _ZONE_ALIASES if key in asked and key not in self._by_zone)]

    @cached_property
    def _by_type(self) -> dict[str, list[Node]]:
        by_type = defaultdict(list)
        for node in self._cluster.nodes.values():
            by_type[node.labels.get(INSTANCE_TYPE, "unknown")].append(node)
        return by_type

    @cached_property
    def _storage(self) -> Mapping[str, Quantity]:
        sizes = {kind: [each.allocatable.get(STORAGE) for each in nodes] for kind, nodes in self._by_type.items()}
        return {kind: min(filter(None, each)) for kind, each in sizes.items() if any(each)}

    @cached_property
    def _csi_nodes(self) -> Mapping[str, CSINode]:
        found = self._cluster.csi_nodes
        limits = {kind: lowest_limits(found.get(each.name) for each in nodes) for kind, nodes in self._by_type.items()}
        return {kind: each for kind, each in limits.items() if each}


def _is_topology(key: str) -> bool:
    """A label such as `example.com/security-zone` may repeat on a zone's nodes by chance."""
    return follows_zone(key) and ("topology" in key or "csi" in key or key.startswith("failure-domain."))


def lowest_limits(csi_nodes: Iterable[CSINode | None]) -> CSINode | None:
    """Every driver that any of them has, with its lowest attach limit."""
    drivers: defaultdict[str, list[CSINodeDriver]] = defaultdict(list)
    for each in filter(None, csi_nodes):
        for driver in each.spec.drivers:
            drivers[driver.name].append(driver)
    lowest = tuple(
        min(each, key=lambda driver: (driver.allocatable.count is None, driver.allocatable.count or 0))
        for _, each in sorted(drivers.items())
    )
    return CSINode(spec=CSINodeSpec(lowest)) if lowest else None
