"""What is learned from a group's real nodes: its template, and the pods for which that template is wrong."""

from collections.abc import Sequence
from datetime import datetime

from kubestow.api.meta import digest
from kubestow.api.node_group import TemplateMismatch
from kubestow.api.pod import Pod
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving, is_ready
from kubestow.engine.scaling.up.template_mismatch import fitting_none, needs_digest
from kubestow.engine.scheduling.handle import Handle

_MAX_MISMATCHES = 100
_MOST_MEMBERS = 20


def learn_template(group: GroupState, node_groups: NodeGroups, settings: AutoscalerSettings) -> None:
    """Only from a node that has stayed the same for a while: its topology may lag behind its devices."""
    observed_template, known = node_groups.observed_template(node_groups.groups[group.name]), group.status.learned
    if observed_template and known and not observed_template.topology:
        observed_template = observed_template.replace(topology=known.topology)
    key = digest(observed_template)
    group.memory.observed_template.update([key])
    if observed_template and group.memory.observed_template[key] >= settings.learn_after:
        group.update(learned=observed_template)


def find_mismatches(
    group: GroupState, pods: Sequence[Pod], node_groups: NodeGroups, handle: Handle, settings: AutoscalerSettings
) -> None:
    """Record a mismatch for pods that were unschedulable at the last scale-up, and fit none of the nodes it added.

    It lasts while such pods wait, also after those nodes have gone, until a member would take them.
    """
    now, last = node_groups.options.now, group.status.last_scale_up
    members = node_groups.groups[group.name].members
    new_nodes = [
        each
        for each in members
        if last and not _before(each.node.metadata.creation_timestamp, last.time.replace(microsecond=0))
        if each.name not in node_groups.upcoming
        and is_ready(each.node, node_groups.options)
        and not is_leaving(each.node)
    ]
    if not (group.status.misfits or new_nodes):
        return
    digests = [(needs_digest(pod), pod) for pod in pods]
    waiting = {key for key, _ in digests}
    known = {
        each.pods: each
        for each in group.status.misfits
        if each.pods in waiting and now - each.time < settings.back_off_reset
    }
    if last and new_nodes:
        suspects = {
            key: pod for key, pod in digests if key in known or _before(pod.metadata.creation_timestamp, last.time)
        }
        unfit = (
            fitting_none(list(suspects.values()), new_nodes[:_MOST_MEMBERS], node_groups, handle) if suspects else []
        )
        known = {key: known.get(key) or TemplateMismatch(key, now) for key in map(needs_digest, unfit)}
    group.update(misfits=tuple(known.values())[:_MAX_MISMATCHES])


def _before(moment: datetime | None, other: datetime) -> bool:
    return moment is not None and moment < other
