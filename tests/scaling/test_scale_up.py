import json
from collections import Counter
from statistics import mean

import pytest
from click.testing import CliRunner

from benchmarks import scaling
from kubestow import Handle, InputError
from kubestow.api.meta import convert
from kubestow.api.scheduler_config import SchedulerConfig
from kubestow.cli import main
from kubestow.engine.scaling.options import Range
from tests.objects import (
    GPU,
    HOST,
    ZONE,
    added_nodes,
    ago,
    apart,
    group,
    layout,
    near,
    node,
    planner,
    pod,
    pods,
    spread,
    topology,
    unplaced,
)

A100 = {"cloud.google.com/gke-accelerator": "a100"}
ZONED = [group(zone, cost, labels={ZONE: zone}) for zone, cost in (("a", 1), ("b", 2), ("c", 3))]
COSTLY_SMALL = [group("small", 5, cpu=4), group("large", 3, cpu=16)]

CHOICES = {
    "least cost, though it wastes more": (COSTLY_SMALL + pods("web", 1, 3), {}, {"large": 1}),
    "least waste when asked": (COSTLY_SMALL + pods("web", 1, 3), {"objective": "waste"}, {"small": 1}),
    "idle GPUs are waste": ([group("gpu", cpu=4, gpus=1), group("cpu", cpu=16), pod("web", 3)], {}, {"cpu": 1}),
    "priority before cost, as far as its size allows": (
        [group("reserved", 9, spec={"priority": 1, "maxSize": 2}), group("spot", 1), *pods("web", 3, 8)],
        {},
        {"reserved": 2, "spot": 1},
    ),
    "members count towards maxSize": (
        [group("a", 1, spec={"maxSize": 2}), group("b", 2), node("old", "a", cpu=1), *pods("web", 3, 8)],
        {},
        {"a": 1, "b": 2},
    ),
    "cores limit": ([group("a"), node("old", cpu=4), *pods("web", 5, 8)], {"cores": Range(0, 21)}, {"a": 2}),
    "memory limit": ([group("a"), *pods("web", 5, 8)], {"memory_gib": Range(0, 100)}, {"a": 3}),
    "node limit favours large nodes": (
        [group("small", 1), group("large", 9, cpu=32), *pods("web", 4, 8)],
        {"max_nodes": 1},
        {"large": 1},
    ),
    "GPU limit by type, counting GPUs that are not ready": (
        [
            group("a", 1, labels=A100, gpus=4),
            group("b", 2, gpus=4),
            node("broken", "a", labels=A100),
            *pods("ml", 3, gpus=4),
        ],
        {"gpus": {"a100": Range(0, 8)}},
        {"a": 1, "b": 2},
    ),
    "a GPU total that is unknown may not grow": (
        [group("a", labels=A100, gpus=4), node("stray", labels=A100), pod("ml", gpus=4)],
        {"gpus": {"a100": Range(0, 99)}},
        {},
    ),
    "zone selector": ([*ZONED, pod("web", nodeSelector={ZONE: "c"})], {}, {"c": 1}),
    "spread over the zones that have nodes": (
        [*ZONED, *(node(zone, labels={ZONE: zone}, cpu=0) for zone in "abc"), *pods("web", 6, **spread("web"))],
        {},
        {"a": 1, "b": 1, "c": 1},
    ),
    "spread pods open the zones that groups offer": (
        [*ZONED, *pods("web", 6, **spread("web"))],
        {},
        {"a": 1, "b": 1, "c": 1},
    ),
    "anti-affinity by host": (
        [group("big", 3, cpu=64), group("tiny", 1, cpu=1), *pods("db", 5, **apart("db"))],
        {},
        {"tiny": 5},
    ),
    "anti-affinity by zone": ([*ZONED, *pods("db", 5, **apart("db", ZONE))], {}, {"a": 1, "b": 1, "c": 1}),
    "affinity to a waiting pod's host": (
        [group("small", 1, cpu=4), group("large", 5), pod("web", 3, **near("cache")), pod("cache", 3)],
        {},
        {"large": 1},
    ),
    "affinity to a full node adds nothing": (
        [group("a"), node("n", cpu=1), pod("cache", 1, on="n"), pod("web", **near("cache"))],
        {},
        {},
    ),
    "host ports": (
        [group("a"), *pods("edge", 3, containers=[{"name": "c", "ports": [{"containerPort": 80, "hostPort": 80}]}])],
        {},
        {"a": 3},
    ),
    "the scheduler spreads the small pods first": ([group("a"), *pods("small", 2, 4), pod("whole", 8)], {}, {"a": 3}),
    "but not if the large one goes first": (
        [group("a"), *pods("small", 2, 4), pod("whole", 8, priority=1)],
        {},
        {"a": 2},
    ),
    "nothing for expendable or gated pods": (
        [group("a"), pod("filler", priority=-11), pod("gated", schedulingGates=[{"name": "g"}])],
        {},
        {},
    ),
    "many equal pods get the exact count": ([group("a"), *pods("web", 1001, 3)], {}, {"a": 501}),
}


@pytest.mark.parametrize(("objects", "options", "wanted"), CHOICES.values(), ids=CHOICES)
def test_choice(objects, options, wanted):
    assert added_nodes(planner(objects, **options).plan()) == wanted


def test_the_replay_uses_the_clusters_own_profile():
    args = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    packing = Handle(convert({"profiles": [{"pluginConfig": [args]}]}, SchedulerConfig))
    objects = [group("a"), *pods("small", 8, 1, "4Gi"), pod("whole", 8)]
    spreading = planner(objects).plan()
    assert (added_nodes(planner(objects, handle=packing).plan()), added_nodes(spreading)) == ({"a": 2}, {"a": 9})
    assert any("3 new nodes would hold the pods" in each for each in spreading.warnings)


def test_under_a_limit_the_higher_priority_is_served():
    plan = planner(group("a", spec={"maxSize": 1}), pods("low", 4, 2), pod("high", 8, priority=5)).plan()
    assert unplaced(plan) == [f"low-{index}" for index in range(4)]
    assert plan.group_reasons["default/low-0"] == {"a": ["it would take the size of its group above the maximum"]}


def test_headroom_under_a_limit_goes_to_another_group_when_earlier_pods_would_take_the_cheapest():
    groups = [group("two", 1, cpu=24, gpus=2), group("four", 5, cpu=16, gpus=4)]
    waiting = [*pods("first", 2, 3, gpus=1, priority=1), pod("db", 3, **apart("db")), pod("pair", 1, gpus=2)]
    plan = planner(groups, waiting, cores=Range(0, 60)).plan()
    assert unplaced(plan) == []


def test_a_pod_that_no_group_holds_gets_a_reason_for_each():
    numa = group("numa", cpu=64, gpus=8, topology=layout())
    plan = planner(group("cpu"), numa, group("blank", learned=True), pod("wide", 2, gpus=6)).plan()
    reasons = plan.group_reasons["default/wide"]
    assert (added_nodes(plan), set(reasons)) == ({}, {"cpu", "numa", "blank"})
    assert f"needs 6 {GPU}" in reasons["cpu"][0]
    assert "on one NUMA node" in reasons["numa"][0]


def test_cost_cannot_be_the_objective_without_prices():
    with pytest.raises(InputError, match=r"spec\.hourlyCost: a"):
        planner(group("a"), pod("p"), objective="cost").plan()


def test_some_prices_are_not_enough():
    plan = planner(group("priced", 1, cpu=64), group("unpriced"), pod("p")).plan()
    assert (added_nodes(plan), plan.objective) == ({"unpriced": 1}, "waste")
    assert any("no hourlyCost: unpriced" in each for each in plan.warnings)


def test_a_template_is_learned_with_its_layout_and_daemons_but_not_its_load_or_passing_taints():
    taints = {"taints": [{"key": "DeletionCandidateOfClusterAutoscaler", "effect": "NoSchedule"}]}
    member = [node("m", "a", cpu=64, gpus=8, memory="16Gi", spec=taints), topology("m", [(32, 0), (32, 0)])]
    running = [pod("busy", gpus=8, on="m"), pod("logs", memory="14Gi", on="m", owner="DaemonSet")]
    plan = planner(group("a", learned=True), member, running, pods("ml", 4, gpus=1), pod("wide", gpus=5)).plan()
    assert (added_nodes(plan), unplaced(plan)) == ({"a": 2}, ["wide"])
    assert {each.certainty for each in plan.placements} == {"exact"}


def test_a_template_is_not_learned_from_a_member_whose_gpus_are_missing():
    members = [node("a-broken", "a", labels=A100), node("b-good", "a", labels=A100, gpus=2)]
    assert added_nodes(planner(group("a", learned=True), members, pods("ml", 4, gpus=1)).plan()) == {"a": 1}


def test_groups_are_inferred_only_on_request_and_by_zone():
    nodes = [node(z, labels={"eks.amazonaws.com/nodegroup": "web", ZONE: z}, cpu=1) for z in ("east", "west")]
    objects = nodes + pods("p", 3, 1, nodeSelector={ZONE: "west"})
    assert added_nodes(planner(objects).plan()) == {}
    plan = planner(objects, infer_groups=True).plan()
    assert [(each.group, each.zones) for each in plan.scale_up] == [("web", {"west": 2})]
    assert any("no size limit" in each for each in plan.warnings)


def test_a_groups_topology_stands_in_for_members_that_publish_none():
    size = {"cpu": 64, "gpus": 8}
    running = [pod(f"old-{index}", 30, gpus=1, on="m") for index in range(2)]
    objects = [group("a", topology=layout(), spec={"maxSize": 1}, **size), node("m", "a", **size), *running]
    plan = planner(objects, pod("wide", gpus=4), pod("narrow", gpus=3)).plan()
    assert [(each.node, each.certainty) for each in plan.placements] == [(None, "uncertain"), ("m", "uncertain")]


TDX = {"extra": {"intel.com/tdx": 1}}
NOT_READY = {"ready": "False", "spec": {"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]}}


@pytest.mark.parametrize(("minutes", "wanted"), [(14, {}), (16, {"a": 1})])
@pytest.mark.parametrize(
    ("promised", "actual", "needs"),
    [
        (TDX, {}, {"intel.com/tdx": 1}),
        ({"extra": {"nvidia.com/mig-1g.10gb": 7}}, {"labels": A100}, {"nvidia.com/mig-1g.10gb": 1}),
        ({}, NOT_READY, {"cpu": 1}),
    ],
    ids=["confidential device", "MIG", "kubelet"],
)
def test_a_node_that_is_coming_up_counts_until_the_time_out(promised, actual, needs, minutes, wanted):
    waiting = pod("p", containers=[{"name": "c", "resources": {"limits": needs}}])
    plan = planner(group("a", **promised), node("new", "a", created=ago(minutes=minutes), **actual), waiting).plan()
    assert (added_nodes(plan), unplaced(plan)) == (wanted, [])


def test_a_planned_node_does_not_take_an_existing_name():
    plan = planner(group("a"), node("a-new-1", cpu=0), pod("p", **spread("p", HOST))).plan()
    assert (plan.placements[0].node, plan.placements[0].group) == ("a-new-2", "a")


def test_small_problems_cost_no_more_than_their_peers():
    problems = [scaling.small_problem(seed) for seed in range(200)]
    costs = [scaling.planned_cost(each) for each in problems]
    ratios = [cost / scaling.optimum(each) for cost, each in zip(costs, problems, strict=True)]
    assert min(ratios) > 1 - 1e-6
    assert mean(ratios) <= 1.02
    assert all(cost <= scaling.first_fit_decreasing(each) + 1e-6 for cost, each in zip(costs, problems, strict=True))


def test_a_large_plan_costs_little_more_than_the_solvers_proposal():
    """The first order that places all pods of this problem costs 56% more than the proposal."""
    assert scaling.surcharge(3)[0] < 0.13


def test_under_most_allocated_the_nodes_without_gpus_are_filled_first():
    """Adding nodes until all pods of this problem are placed costs 92% more than the proposal."""
    assert scaling.surcharge(0, "MostAllocated")[0] < 0.15


def zoned_groups():
    sizes = [(4, 0), (16, 0), (64, 0), (8, 4), (64, 4)]
    return [
        group(
            f"c{cpu}-g{gpus}-{zone}",
            cpu * (0.05 + at / 100) + gpus,
            cpu=cpu,
            memory=f"{4 * cpu}Gi",
            gpus=gpus,
            labels={ZONE: zone},
        )
        for at, zone in enumerate("abc")
        for cpu, gpus in sizes
    ]


@pytest.mark.parametrize("count", [3, 30, 510])
def test_spread_pods_get_nodes_in_every_zone_that_groups_offer(count):
    result = planner(zoned_groups(), pods("web", count, **spread("web"))).plan()
    zones = Counter(each.group[-1] for each in result.placements)
    assert zones == dict.fromkeys("abc", count // 3)


def test_the_lower_bound_counts_whole_nodes_and_is_met_where_pods_pack_well():
    groups = [group("small", 1, cpu=4), group("large", 3, cpu=16)]
    exact, loose = (planner(groups, pods("p", count, cpu)).plan() for count, cpu in ((5, 4), (1, 5)))
    assert (exact.lower_bound, exact.scale_up[0].hourly_cost + exact.scale_up[1].hourly_cost) == (4, 4)
    assert loose.lower_bound == 3
    assert planner(group("unpriced"), pod("p")).plan().lower_bound is None


def test_the_distance_from_the_lower_bound_is_reported():
    objects = json.dumps([group("g", 1, cpu=8), pod("a", 5), pod("b", 6), pod("c", 4)])
    table, document = (
        CliRunner().invoke(main, ["plan", "-", "-o", each], objects).stdout for each in ("table", "json")
    )
    assert "50% above the lower bound of 2.00 an hour" in table
    assert json.loads(document)["lowerBound"] == {"hourlyCost": 2, "gap": 0.5}


def test_a_plan_for_many_pods_is_near_its_lower_bound():
    given = [zoned_groups(), pods("early", 480, 2), pods("late", 60, 2, gpus=1)]
    searched = planner(*given).plan()
    assert not unplaced(searched)
    assert searched.lower_bound <= searched.cost.after.hourly_cost < 1.03 * searched.lower_bound
