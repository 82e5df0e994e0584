"""Karpenter's NodeClaims, which stand for nodes that have not registered yet."""

from collections.abc import Callable, Iterator

from kubestow.api.catalog import InstanceType
from kubestow.api.cluster import Cluster
from kubestow.api.karpenter import NODE_CLAIM, NodeClaim
from kubestow.api.node import INSTANCE_TYPE, Node
from kubestow.api.resources import amounts
from kubestow.api.selectors import satisfies
from kubestow.engine.scaling.groups.launchables import Launchable, Launchables, NodeShape
from kubestow.engine.scaling.groups.prices import Prices
from kubestow.engine.scaling.groups.templates import Template
from kubestow.engine.scaling.options import ScalingOptions


def awaited_claims(cluster: Cluster, options: ScalingOptions, warn: Callable[[str, str], None]) -> Iterator[NodeClaim]:
    if not (claims := cluster.objects(NODE_CLAIM)):
        return
    provider_ids = {each.spec.provider_id for each in cluster.nodes.values()} - {""}
    for claim in claims.values():
        status, conditions = claim.status, {each.type: each.status for each in claim.status.conditions}
        if claim.metadata.deletion_timestamp or status.provider_id in provider_ids:
            continue
        if status.node_name in cluster.nodes or claim.name in cluster.nodes:
            continue
        if conditions.get("Initialized") == "True":
            warn("the nodes of these NodeClaims are not in the input", claim.name)
        elif conditions.get("Launched") == "False":
            warn("these NodeClaims failed to launch, and are not counted on", claim.name)
        elif claim.metadata.creation_timestamp and not options.is_younger(Node(claim.metadata), options.provision_time):
            warn("these NodeClaims are past the provisioning time-out, and are not counted on", claim.name)
        else:
            yield claim


def template_of_claim(claim: NodeClaim, launchables: Launchables, prices: Prices) -> Template | None:
    """As it was launched. Until then, the cheapest type that has what the claim requests."""
    found = launchables.like(claim.labels) if INSTANCE_TYPE in claim.labels else _cheapest(claim, launchables, prices)
    if claim.status.allocatable and not (found and found.machine.observed):
        allocatable = amounts(claim.status.allocatable)
        capacity = amounts(claim.status.capacity) or allocatable
        kind = found.machine.kind if found else InstanceType(claim.labels.get(INSTANCE_TYPE, ""), 0, 0)
        machine = NodeShape(kind, {}, capacity, allocatable, found.machine.topology if found else None, None)
        return launchables.make_template(machine, (found.labels if found else {}) | claim.labels)
    return launchables.template(found._replace(labels=found.labels | claim.labels)) if found else None


def _cheapest(claim: NodeClaim, launchables: Launchables, prices: Prices) -> Launchable | None:
    needs = amounts(claim.spec.resources.requests)
    requirements = [each.requirement for each in claim.spec.requirements]

    def rank(each: Launchable) -> tuple[float, int]:
        price = prices.of(each.labels)
        return price.guide or float("inf"), each.machine.kind.cpus

    fitting = (
        each
        for each in launchables.all
        if all(amount <= each.machine.allocatable.get(name, 0) for name, amount in needs.items())
        and satisfies(each.labels, (one for one in requirements if one.key in each.labels))
    )
    return min(fitting, key=rank, default=None)
