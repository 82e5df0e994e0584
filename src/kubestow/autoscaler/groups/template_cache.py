"""What a group's real nodes teach: its template, and which pods must not be bought for again."""

from collections.abc import Sequence
from datetime import datetime

from kubestow.api.meta import digest
from kubestow.api.node_group import TemplateMismatch
from kubestow.api.pod import Pod
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.settings import Settings
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving, is_ready
from kubestow.engine.scaling.up.template_mismatch import fitting_none, needs_digest
from kubestow.engine.scheduling.handle import Handle

_MOST_MISFITS = 100
_MOST_MEMBERS = 20


def learn_template(pool: GroupState, fleet: NodeGroups, settings: Settings) -> None:
    """Only from a node that has stayed the same for a while: its topology may lag behind its devices."""
    lesson, known = fleet.lesson(fleet.groups[pool.name]), pool.status.learned
    if lesson and known and not lesson.topology:
        lesson = lesson.replace(topology=known.topology)
    key = digest(lesson)
    pool.memory.lesson.update([key])
    if lesson and pool.memory.lesson[key] >= settings.learn_after:
        pool.update(learned=lesson)


def find_misfits(pool: GroupState, pods: Sequence[Pod], fleet: NodeGroups, handle: Handle, settings: Settings) -> None:
    """A kind of pod is a misfit when it was waiting at the last scale-up, and fits none of the nodes that came of it.

    It stays one while such pods wait, also after those nodes have gone, until a member would take it.
    """
    now, last = fleet.options.now, pool.status.last_scale_up
    members = fleet.groups[pool.name].members
    delivered = [
        each
        for each in members
        if last and not _before(each.node.metadata.creation_timestamp, last.time.replace(microsecond=0))
        if each.name not in fleet.upcoming and is_ready(each.node, fleet.options) and not is_leaving(each.node)
    ]
    if not (pool.status.misfits or delivered):
        return
    digests = [(needs_digest(pod), pod) for pod in pods]
    waiting = {key for key, _ in digests}
    known = {
        each.pods: each
        for each in pool.status.misfits
        if each.pods in waiting and now - each.time < settings.back_off_reset
    }
    if last and delivered:
        suspects = {
            key: pod for key, pod in digests if key in known or _before(pod.metadata.creation_timestamp, last.time)
        }
        unfit = fitting_none(list(suspects.values()), delivered[:_MOST_MEMBERS], fleet, handle) if suspects else []
        known = {key: known.get(key) or TemplateMismatch(key, now) for key in map(needs_digest, unfit)}
    pool.update(misfits=tuple(known.values())[:_MOST_MISFITS])


def _before(moment: datetime | None, other: datetime) -> bool:
    return moment is not None and moment < other
