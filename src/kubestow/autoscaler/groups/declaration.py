"""Noticing that a group makes other machines than it did, which voids what was learned of it."""

from datetime import datetime, timedelta

from kubestow.api.meta import digest
from kubestow.api.node_group import Declaration, NodeGroup, NodeTemplate, ProviderFacts
from kubestow.autoscaler.clocks import Durations
from kubestow.autoscaler.provider import ProviderGroup
from kubestow.engine.scaling.groups.labels import follows_zone

# Templates are asked for once a minute, so a random choice of zone does not stay the same for this long.
_MOVED_AFTER = timedelta(minutes=30)


def steady_template(group: ProviderGroup, before: ProviderFacts | None, other_zone: Durations) -> NodeTemplate:
    """Azure gives each template of a group with several zones a random one. So a new zone alone counts if it lasts."""
    old = before.template if before else NodeTemplate()
    new = group.template or old
    same_revision = before and before.revision == group.revision and not _details_differ(before, group.revision_details)
    if new == old or not same_revision or _without_zone(new) != _without_zone(old):
        other_zone.update(())
        return new
    other_zone.update([key := digest(new)])
    return new if other_zone[key] > _MOVED_AFTER else old


def with_facts(group: NodeGroup, facts: ProviderFacts, now: datetime) -> NodeGroup:
    """Store the provider's facts in the status."""
    before, declaration = group.status.provider or ProviderFacts(), group.status.declaration
    facts = facts.replace(revision_details=facts.revision_details or before.revision_details)
    group = group.replace(status=group.status.replace(provider=facts))
    declared = group.declared_digest
    if declaration and declaration.digest == declared and not _details_differ(before, facts.revision_details):
        return group
    declaration = Declaration(declared, now if declaration else None)
    return group.replace(status=group.status.replace(declaration=declaration, learned=None, misfits=()))


def _details_differ(before: ProviderFacts, details: str) -> bool:
    return bool(before.revision_details and details) and before.revision_details != details


def _without_zone(template: NodeTemplate) -> NodeTemplate:
    if not (node := template.node):
        return template
    labels = {key: value for key, value in node.labels.items() if not follows_zone(key)}
    return template.replace(node=node.replace(metadata=node.metadata.replace(labels=labels)))
