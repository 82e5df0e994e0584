"""A group's state, and what the engine makes of them."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.dra import ResourceSlice
from kubestow.api.meta import ObjectMeta, convert, to_builtins
from kubestow.api.node_group import Deletion, NodeGroup, NodeGroupSpec, NodeGroupStatus, NodeTemplate, ScaleUpRecord
from kubestow.api.quantity import quantity
from kubestow.api.storage import CSINode
from kubestow.api.topology import NodeResourceTopology
from kubestow.autoscaler import engine_input, shrink_rule
from kubestow.autoscaler.clocks import Clock, Requests
from kubestow.autoscaler.groups import template_cache
from kubestow.autoscaler.groups.group_state import GroupMemory, GroupState
from kubestow.autoscaler.other_autoscalers import OtherAutoscalers
from kubestow.autoscaler.provider import GroupOptions, Machine, ProviderGroup
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.engine.plan.plan import plan
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.testing import make_node, make_pod

NOW, GPU = datetime(2026, 1, 1, 12, tzinfo=UTC), "nvidia.com/gpu"
SETTINGS = AutoscalerSettings(learn_after=timedelta(0))
TIMED_OUT = GroupOptions(provision_time=timedelta(seconds=-1))
TOPOLOGY = convert({"zones": [{"name": "node-0", "type": "Node"}]}, NodeResourceTopology)


def ago(minutes):
    return NOW - timedelta(minutes=minutes)


def node(name, room=None, *, age=60, **spec):
    made = make_node(name, room, **spec)
    return made.replace(metadata=made.metadata.replace(creation_timestamp=ago(age)))


def hint(**room):
    return NodeTemplate(make_node("", {GPU if name == "gpus" else name: amount for name, amount in room.items()}))


def state_of_group(target, nodes=(), machines=(), status=None, *, now=NOW, least=0, spec=None, **facts):
    """Each node has a machine; `machines` are further ones."""
    machines = (*(Machine(id=each.name, node=each.name) for each in nodes), *machines)
    provided = ProviderGroup(id="g", min_size=least, max_size=10, target_size=target, machines=machines, **facts)
    own = NodeGroupSpec(provider_group="g", scale_up=True, **spec or {})
    declared = NodeGroup(ObjectMeta("g"), own, status or NodeGroupStatus())
    state = GroupState(declared, provided, GroupMemory(Clock()), SETTINGS, now)
    state.reconcile({each.name: each for each in nodes})
    return state


def node_groups_of(group, nodes=(), pods=(), topologies=None, **options):
    cluster = Cluster(nodes={each.name: each for each in nodes}, topologies=topologies or {})
    return engine_input.node_groups_of(cluster, [group], ScalingOptions(now=NOW, **options), pods=pods)


def added_nodes(node_groups):
    return sum(len(each.nodes) for each in plan(node_groups, Handle()).scale_up)


def asked(size, minutes):
    return NodeGroupStatus(last_scale_up=ScaleUpRecord(ago(minutes), size))


@pytest.mark.parametrize(
    ("target", "machines", "status", "options", "want"),
    [
        pytest.param(0, [], None, None, 3, id="nothing coming"),
        pytest.param(2, [], None, None, 1, id="a target without machines"),
        pytest.param(2, [Machine(id="a")], None, None, 1, id="one of two listed"),
        pytest.param(2, [Machine(id="a"), Machine(id="b", error="no stock")], None, None, 2, id="one failed"),
        pytest.param(2, [Machine(id="a")], None, TIMED_OUT, 3, id="out of time"),
        pytest.param(9, [], None, TIMED_OUT, 1, id="overdue machines still take up the maximum"),
        pytest.param(0, [Machine(id="a", deleting=True)], None, None, 3, id="going"),
        pytest.param(0, [], asked(3, 1), None, 0, id="asked for, and not shown yet"),
        pytest.param(0, [], asked(3, 2), None, 3, id="asked for too long ago"),
    ],
)
def test_machines_that_are_upcoming_are_not_added_again(target, machines, status, options, want):
    group = state_of_group(target, (), machines, status, options=options, template=hint(cpu=8))
    assert added_nodes(node_groups_of(group, pods=[make_pod(f"p{n}", {"cpu": 5}) for n in range(3)])) == want


@pytest.mark.parametrize(
    ("outcome", "minutes", "target", "want", "leaving", "at_rest"),
    [
        ("Unknown", 1, 2, "Unknown", True, False),
        ("Unknown", 2, 2, None, False, True),
        ("Unknown", 600, 1, "Unknown", True, False),
        ("Accepted", 14, 2, "Accepted", True, True),
        ("Accepted", 600, 1, "Accepted", True, True),
        ("Accepted", 16, 2, "Ignored", False, True),
    ],
)
def test_a_deletion_is_believed_until_it_is_clear_that_it_did_not_happen(
    outcome, minutes, target, want, leaving, at_rest
):
    status = NodeGroupStatus(deletions=(Deletion("a", ago(minutes), "a", outcome),))
    group = state_of_group(target, [node("a"), node("b")], status=status)
    assert [each.outcome for each in group.status.deletions] == [want] * bool(want)
    assert (bool(group.leaving), group.is_settled, bool(shrink_rule.group_refusal(group))) == (
        leaving,
        at_rest,
        want == "Ignored",
    )


@given(st.integers(0, 10), st.lists(st.tuples(st.booleans(), st.booleans())), st.integers(0, 3))
def test_taking_back_a_request_never_costs_a_machine(target, states, least):
    machines = [Machine(id=str(n), deleting=deleting) for n, (deleting, _) in enumerate(states)]
    records = tuple(Deletion(str(n), NOW) for n, (_, recorded) in enumerate(states) if recorded)
    group = state_of_group(target, (), machines, NodeGroupStatus(deletions=records), least=least, options=TIMED_OUT)
    assert not group.unanswered or target - group.unanswered >= sum(not each.deleting for each in machines)
    assert not group.above_minimum or target - group.above_minimum >= least


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 3)), max_size=8))
def test_requests_age_as_if_each_unit_had_a_clock_of_its_own(steps):
    now, units = 0, []
    requests = Requests(Clock(monotonic=lambda: now))
    for now, (waiting, answered) in enumerate(steps):
        requests.update(waiting, answered)
        units = units[max(answered, len(units) - waiting) :]
        units += [now] * (waiting - len(units))
        assert requests.older_than(timedelta(seconds=1)) == sum(now - each > 1 for each in units)


@pytest.mark.parametrize(
    ("stranger", "spec", "deletes", "withdraws"),
    [
        pytest.param(node("n"), {}, False, False, id="without a providerID"),
        pytest.param(node("n", providerID="cloud:///zone/I-1"), {}, False, False, id="spelled otherwise"),
        pytest.param(node("n", providerID="cloud://i-2"), {}, True, False, id="another machine"),
        pytest.param(node("n"), {"node_selector": {"pool": "g"}}, True, True, id="ruled out by the selector"),
        pytest.param(
            node("n", labels={"node-role.kubernetes.io/control-plane": ""}), {}, True, True, id="control plane"
        ),
    ],
)
def test_a_node_that_no_group_lists_holds_back_what_might_remove_it(stranger, spec, deletes, withdraws):
    group = state_of_group(2, (), [Machine(id="cloud://i-1")], options=TIMED_OUT, spec=spec)
    group.reconcile({"n": stranger})
    assert (bool(shrink_rule.disposable(group)), not shrink_rule.refusal(group, withdrawn=1)) == (deletes, withdraws)


@pytest.mark.parametrize(("scale_down", "want"), [(False, "scale-down is off"), (True, "has not been tainted")])
def test_a_registered_node_goes_only_by_scale_down(scale_down, want):
    group = state_of_group(1, [node("a")], spec={"scale_down": scale_down})
    assert want in shrink_rule.refusal(group, group.staying)


def test_a_providers_attach_limits_reach_the_template_and_void_nothing():
    limits = convert({"spec": {"drivers": [{"name": "ebs", "allocatable": {"count": 3}}]}}, CSINode)
    status = learned_status(node("a"), template=hint(cpu=8))
    group = state_of_group(0, status=status, template=hint(cpu=8).replace(csi_node=limits))
    [template] = node_groups_of(group).groups["g"].templates.values()
    assert (template.objects[kinds.CSI_NODE], group.status.learned) == (limits, status.learned)


def test_back_off_doubles_only_after_it_has_ended_and_is_forgotten_after_three_hours():
    status, lengths = None, []
    for minute in (0, 1, 7, 18, 39, 70, 251):
        group = state_of_group(0, status=status, now=ago(-minute))
        group.back_off("no stock")
        status = group.status
        lengths.append((status.back_off.until - status.back_off.failed) // timedelta(minutes=1))
    assert lengths == [5, 5, 10, 20, 30, 30, 5]


def test_a_leaving_node_does_not_keep_its_group_above_the_minimum():
    nodes, status = [node("a"), node("b")], NodeGroupStatus(deletions=(Deletion("a", NOW, "a", "Accepted"),))
    candidates = plan(
        node_groups_of(state_of_group(1, nodes, status=status, least=1), nodes), Handle(), with_scale_down=True
    )
    assert [each.holds[0].reason for each in candidates.scale_down_candidates] == [
        "CurrentlyBeingDeleted",
        "NodeGroupMinSizeReached",
    ]


def learned_status(member, **facts):
    """The status after a pass with this member, as it comes back from the API server."""
    group = state_of_group(1, [member], **facts)
    template_cache.learn_template(group, node_groups_of(group, [member], topologies={member.name: TOPOLOGY}), SETTINGS)
    return convert(to_builtins(group.status), NodeGroupStatus)


def with_unhealthy_gpu(member):
    return member.replace(status=member.status.replace(allocatable=member.allocatable | {GPU: quantity(3)}))


@pytest.mark.parametrize(
    ("member", "template", "want"),
    [
        (node("a", {GPU: 4}), hint(gpus=4), True),
        (node("a"), hint(gpus=4), False),
        (node("a", {GPU: 0}), hint(gpus=4), False),
        (node("a", labels={"cluster-api/accelerator": "l4"}), None, False),
        (with_unhealthy_gpu(node("a", {GPU: 4})), None, False),
    ],
)
def test_a_template_is_learned_only_from_a_node_whose_gpus_are_ready(member, template, want):
    assert bool(learned_status(member, template=template).learned) == want


@pytest.mark.parametrize("members", [[], [node("a", {"cpu": 7})]], ids=["at zero", "with an old member"])
@pytest.mark.parametrize(
    ("facts", "cpus", "topology"),
    [
        ({"template": hint(cpu=8)}, 7, True),
        ({"template": None}, 7, True),
        ({"template": hint(cpu=16)}, 16, False),
        ({"template": hint(cpu=8), "revision": "new"}, 8, False),
    ],
)
def test_what_was_learned_holds_until_the_declaration_changes(members, facts, cpus, topology):
    status = learned_status(node("a", {"cpu": 7}), template=hint(cpu=8))
    [template] = (
        node_groups_of(state_of_group(len(members), members, status=status, **facts), members)
        .groups["g"]
        .templates.values()
    )
    assert (template.empty.node.allocatable["cpu"].value, bool(template.empty.topology)) == (cpus, topology)


def test_slices_are_learned_and_a_new_node_waits_for_its_own():
    old, new = node("a"), node("b", age=1)
    spec = {"driver": "gpu.example.com", "nodeName": "a", "pool": {"name": "a"}, "devices": [{"name": "gpu-0"}]}
    group = state_of_group(1, [old])
    cluster = Cluster(nodes={"a": old}, slices={"a": convert({"spec": spec}, ResourceSlice)})
    template_cache.learn_template(
        group, engine_input.node_groups_of(cluster, [group], ScalingOptions(now=NOW)), SETTINGS
    )
    group = state_of_group(1, [new], status=convert(to_builtins(group.status), NodeGroupStatus))
    node_groups = node_groups_of(group, [new])
    assert (node_groups.upcoming, node_groups.lacks(node_groups.nodes["b"])) == ({"b"}, ["devices of gpu.example.com"])
    assert node_groups.observed_template(node_groups.groups["g"]) is None


@pytest.mark.parametrize(
    ("sizes", "want"),
    [
        ({"min_size": 11}, "spec.minSize is above the provider's maximum of 10"),
        ({"max_size": 2}, "spec.maxSize is below the provider's minimum of 3"),
        ({"min_size": 10}, ""),
        ({"max_size": 3}, ""),
    ],
)
def test_a_group_whose_limits_contradict_the_providers_is_left_alone(sizes, want):
    group = state_of_group(0, least=3, spec=sizes)
    assert group.no_scale_up == shrink_rule.group_refusal(group) == want


def test_a_stuck_machine_is_not_said_to_be_deleted_where_it_may_not_be():
    stuck = Machine(id="a", error="no stock")
    assert shrink_rule.disposable(state_of_group(1, (), [stuck])) == [stuck]
    assert shrink_rule.disposable(state_of_group(1, (), [stuck], no_removal="a rollout is under way")) == []


def test_a_group_with_an_impossible_template_is_left_alone():
    assert "capacity[cpu]: -1 is negative" in state_of_group(0, template=hint(cpu=-1)).no_scale_up


def test_editing_the_template_of_a_dumped_group_voids_what_was_learned():
    dumped = state_of_group(0, status=learned_status(node("a"))).declared
    assert dumped.learned
    assert not dumped.replace(spec=dumped.spec.replace(template=hint(cpu=64))).learned


def test_a_new_node_is_upcoming_until_its_topology_is_there_and_its_startup_taint_is_gone():
    status, taint = learned_status(node("a")), {"key": "example.com/booting"}

    def lacks(member, topologies):
        group = state_of_group(1, [member], status=status)
        node_groups = node_groups_of(group, [member], topologies=topologies, startup_taints=(taint["key"],))
        return node_groups.upcoming and node_groups.lacks(node_groups.nodes["b"])

    assert lacks(node("b", age=1), {}) == ["its topology"]
    assert lacks(node("b", age=1, taints=[taint]), {"b": TOPOLOGY}) == ["readiness"]
    assert not lacks(node("b", age=1), {"b": TOPOLOGY})


@pytest.mark.parametrize(
    ("others", "member", "want"),
    [
        (OtherAutoscalers(NOW), node("a"), False),
        (OtherAutoscalers(NOW, "a lease"), node("a"), True),
        (OtherAutoscalers(NOW, "a status", frozenset({"other"})), node("a"), False),
        (OtherAutoscalers(NOW), node("a", labels={"karpenter.sh/nodepool": "p"}), True),
        (
            OtherAutoscalers(NOW),
            node("a", taints=[{"key": "DeletionCandidateOfClusterAutoscaler", "value": "soon"}]),
            True,
        ),
        (OtherAutoscalers(NOW), node("a", taints=[{"key": "ToBeDeletedByClusterAutoscaler", "value": "1"}]), False),
    ],
)
def test_signs_of_another_autoscaler(others, member, want):
    assert bool(others.at_work_on("g", [member])) == want


def test_the_loss_of_a_possible_member_gives_a_request_more_time_but_only_once():
    seconds = [0]
    memory = GroupMemory(Clock(monotonic=lambda: seconds[0]))

    def awaited(minute, *names):
        seconds[0] = 60 * minute
        declared = NodeGroup(ObjectMeta("g"), NodeGroupSpec(provider_group="g", scale_up=True))
        provided = ProviderGroup(id="g", min_size=0, max_size=10, target_size=1)
        state = GroupState(declared, provided, memory, SETTINGS, NOW)
        state.reconcile({name: node(name) for name in names})
        return state.awaited

    assert [awaited(0, "a"), awaited(16, "a"), awaited(17, "b"), awaited(30), awaited(33)] == [1, 0, 1, 1, 0]


@pytest.mark.parametrize(("member", "want"), [(None, TOPOLOGY), (8, TOPOLOGY), (16, None)])
def test_a_providers_topology_holds_for_nodes_of_its_size(member, want):
    nodes = [node("a", {"cpu": member})] if member else []
    group = state_of_group(len(nodes), nodes, template=hint(cpu=8).replace(topology=TOPOLOGY))
    [template] = node_groups_of(group, nodes).groups["g"].templates.values()
    assert template.empty.topology == want
