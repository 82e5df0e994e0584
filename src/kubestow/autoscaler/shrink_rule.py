"""The one rule for every call that can lower a group's size or delete a machine.

`AutoscalingContext` makes those calls, and asks `refusal` right before each. The steps that lead up to one ask too, so
that no node is drained in vain.
"""

from collections.abc import Sequence

from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.groups.unmatched_nodes import may_be_node_of
from kubestow.autoscaler.provider import Machine
from kubestow.autoscaler.taints import our_taint


def refusal(group: GroupState, machines: Sequence[Machine] = (), withdrawn: int = 0) -> str:
    """Why these machines must not be deleted now, or so many requests taken back. Empty if they may."""
    if not group.declared.spec.scale_up:
        return "the group has not opted in with spec.scaleUp"
    if why := group_refusal(group):
        return why
    if not group.is_settled:
        return "an earlier change to the group has yet to show"
    if len(machines) > group.above_minimum or withdrawn > group.withdrawable:
        return "the group would fall below its minimum size, or below the machines that it has"
    return next(filter(None, (_machine_refusal(group, each) for each in machines)), "") or (
        withdrawal_refusal(group) if withdrawn else ""
    )


def group_refusal(group: GroupState) -> str:
    """The part that holds whatever is asked."""
    if ignored := next((each for each in group.status.deletions if each.outcome == "Ignored"), None):
        return f"the provider agreed to delete {ignored.machine}, and did not"
    return group.blocked_reason or _provider_chooses(group) or _unaccounted(group)


def withdrawal_refusal(group: GroupState) -> str:
    """If an unlisted machine has answered the request, a smaller size makes the provider choose one to delete."""
    return _doubt(next(iter(group.possible_members), None))


def disposable(group: GroupState) -> list[Machine]:
    """The stuck machines that may be deleted."""
    return [each for each in group.stuck if not refusal(group, [each])][: group.above_minimum]


def _provider_chooses(group: GroupState) -> str:
    return group.provider_group.no_removal


def _unaccounted(group: GroupState) -> str:
    if group.contested:
        return f"the provider lists node {min(group.contested)} in several groups"
    if not group.unaccounted:
        return ""
    return f"node {min(group.unaccounted)} is of this group, but the provider does not list it"


def _machine_refusal(group: GroupState, machine: Machine) -> str:
    if machine not in group.staying:
        return f"machine {machine.id} is being deleted already"
    if machine.no_removal:
        return machine.no_removal
    if not machine.node:
        if machine not in group.stuck:
            return f"machine {machine.id} still has time to register"
        alike = (name for name, node in group.possible_members.items() if may_be_node_of(machine, node))
        return "" if machine.error else _doubt(next(alike, None))
    if not group.may_scale_down:
        return f"node {machine.node} has registered, and scale-down is off for its group"
    node = group.nodes.get(machine.node)
    return "" if node and our_taint(node) else f"node {machine.node} has not been tainted for its removal"


def _doubt(node: str | None) -> str:
    if not node:
        return ""
    return f"node {node} is listed in no group, and may be of this one; a spec.nodeSelector can rule that out"
