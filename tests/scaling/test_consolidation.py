"""Replacing nodes by cheaper ones."""

from collections import Counter

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.cli import main
from kubestow.engine.scaling.options import Range
from tests import objects
from tests.dra import building as dra
from tests.faults.test_templates import DATA, plan
from tests.lab import size
from tests.objects import ZONE, apart, budget, group, layout, node, planner, spread, topology, unplaced

BIG = {"cpu": 64, "memory": "256Gi"}
GROUPS = [group("big", 6, **BIG), group("small", 1)]
EVICTABLE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}


def pod(*args, **kwargs):
    """Burstable, so that its verdict is exact on a node without a topology."""
    made = objects.pod(*args, **kwargs)
    del made["spec"]["containers"][0]["resources"]["limits"]
    return made


def pods(app, count, *args, **kwargs):
    return [pod(f"{app}-{index}", *args, app=app, **kwargs) for index in range(count)]


def big(name="b", **kwargs):
    return node(name, "big", **BIG, **kwargs)


def replaced(*objects, **options):
    found = planner(*objects, **options).plan(consolidate=True).replacements
    return [(each.remove, {e.group: len(e.nodes) for e in each.add}, each.hourly_saving) for each in found]


def test_a_large_node_with_one_small_pod_is_replaced():
    assert "replacements" not in plan("eks/oversize.yaml", flags=["--scale-down"])
    answer = plan("eks/oversize.yaml", flags=["--consolidate"])
    [found] = answer["replacements"]
    assert (found["remove"], found["hourlySaving"], answer["scaleUp"]) == (["big-1"], 9.1, [])
    assert [(each["group"], each["count"], each["hourlyCost"]) for each in found["add"]] == [("small", 1, 0.1)]
    assert [(each["from"], each["node"]) for each in found["moves"]] == [("big-1", "small-new-1")]
    assert [answer["clusterCost"][each]["hourlyCost"] for each in ("before", "after")] == [9.2, 0.1]


@pytest.mark.parametrize(
    ("output", "want"),
    [("table", "1 node can be replaced, saving 9.1"), ("markdown", "can be replaced"), ("html", "saving 9.1")],
)
def test_each_output_shows_it(output, want):
    assert (
        want
        in CliRunner().invoke(main, ["plan", str(DATA / "eks/oversize.yaml"), "--consolidate", "-o", output]).stdout
    )


def test_a_threshold_holds_only_if_it_is_given():
    assert replaced(big(), pod("p", 40, on="b"), group("big", 6, **BIG), group("mid", 4, cpu=48)) == [
        (["b"], {"mid": 1}, 2)
    ]
    flags = ["--consolidate", "--scale-down-utilization-threshold=0.001"]
    assert plan("eks/oversize.yaml", flags=flags)["replacements"] == []


def test_one_node_may_be_replaced_by_several():
    assert replaced(big(), pods("web", 3, 6, on="b"), GROUPS) == [(["b"], {"small": 3}, 3)]


def test_several_are_replaced_by_one_where_none_can_be_alone():
    smalls = [each for name in "abc" for each in (node(name, "small"), pod(f"on-{name}", 5, on=name))]
    assert replaced(smalls, group("small", 1), group("mid", 2.5, cpu=16)) == [(["a", "b", "c"], {"mid": 1}, 0.5)]


def test_a_node_that_is_right_stays_beside_one_that_is_not():
    given = [big(), pod("p", 7, on="b"), node("s", "small"), pod("q", 7, on="s"), GROUPS]
    assert replaced(*given) == [(["b"], {"small": 1}, 5)]


def test_free_room_on_other_nodes_is_used():
    given = [big(), pods("p", 2, 6, on="b"), node("s", "small"), pod("bare", 1, on="s", owner=None), GROUPS]
    assert replaced(*given) == [(["b"], {"small": 1}, 5)]


def test_the_pods_of_unneeded_nodes_move_once():
    result = planner(big("a"), big(), pod("p", on="a"), pod("q", on="b"), GROUPS).plan(consolidate=True)
    moves = [move for each in (*result.scale_down_candidates, *result.replacements) for move in each.moves]
    assert sorted((each.placement.pod.name, each.placement.node) for each in moves) == [
        ("p", "small-new-1"),
        ("q", "small-new-1"),
    ]
    assert result.cost.after.hourly_cost == 1


HELD = {
    "a bare pod": [big(), pod("p", on="b", owner=None), GROUPS],
    "a budget": [big(), pod("p", on="b"), budget("p", 0), GROUPS],
    "do-not-disrupt": [big(annotations={"karpenter.sh/do-not-disrupt": "true"}), pod("p", on="b"), GROUPS],
    "a full node's bare pod": [big(), pods("p", 5, 7, on="b"), pod("q", on="b", owner=None), GROUPS],
    "the minimum": [big(), pod("p", on="b"), group("big", 6, spec={"minSize": 1}, **BIG), GROUPS[1]],
    "the maximum": [big(), pod("p", on="b"), GROUPS[0], group("small", 1, spec={"maxSize": 0})],
    "a selector": [big(), pod("p", on="b", nodeSelector={"pool": "big"}), GROUPS],
    "anti-affinity": [big(), pods("p", 6, on="b", **apart("p")), GROUPS],
    "no price of the new": [big(), pod("p", on="b"), GROUPS[0], group("small")],
    "no price of the old": [big(), pod("p", on="b"), group("big", **BIG), GROUPS[1]],
    "a pending pod": [big(), pod("p", on="b"), pod("waits", 32), GROUPS],
    "priority": [big(), pod("p", on="b"), group("big", 6, spec={"priority": 1}, **BIG), GROUPS[1]],
}


@pytest.mark.parametrize("objects", HELD.values(), ids=HELD)
def test_it_stays_for(objects):
    assert replaced(*objects) == []


def test_the_limits_must_allow_for_old_and_new_nodes_together():
    assert replaced(big(), pod("p", on="b"), GROUPS, cores=Range(0, 71)) == []
    assert replaced(big(), pod("p", on="b"), GROUPS, cores=Range(0, 72))


GPU_NODE = [
    node("g", "old", gpus=8, **BIG),
    topology("g"),
    objects.pod("p", 8, gpus=4, on="g"),
    group("old", 30, learned=True),
]


def test_a_cheaper_node_whose_kubelet_would_reject_the_pod_is_passed_over():
    split = group("split", 10, cpu=64, gpus=4, topology=layout([(32, 2), (32, 2)], gpus=2))
    whole = group("whole", 15, cpu=32, gpus=4, topology=layout([(32, 4)]))
    assert replaced(GPU_NODE, split, whole) == [(["g"], {"whole": 1}, 15)]


def test_so_is_one_whose_kubelet_is_unknown():
    unknown, whole = (
        group("unknown", 10, cpu=32, gpus=4),
        group("whole", 15, cpu=32, gpus=4, topology=layout([(32, 4)])),
    )
    assert replaced(GPU_NODE, unknown, whole) == [(["g"], {"whole": 1}, 15)]
    assert replaced(GPU_NODE, unknown, whole, allow_inexact=True) == [(["g"], {"unknown": 1}, 20)]


def test_a_cheaper_node_must_have_devices_that_meet_the_claim():
    def slices(name, *numa_nodes):
        devices = [dra.device(f"gpu-{at}", {"numa": each}) for at, each in enumerate(numa_nodes)]
        return [dra.resource_slice(name, devices)]

    claim = dra.claim("pair", dra.subrequest(2), constraints=[{"matchAttribute": f"{dra.DRIVER}/numa"}])
    results = [{"request": "r0", "driver": dra.DRIVER, "pool": "b", "device": f"gpu-{at}"} for at in range(2)]
    reserved = [{"resource": "pods", "name": "p", "uid": "uid-p"}]
    claim["status"] = {"allocation": {"devices": {"results": results}}, "reservedFor": reserved}
    running = pod("p", on="b", resourceClaims=[{"name": "gpus", "resourceClaimName": "pair"}])
    given = [dra.device_class(), big(), slices("b", 0, 0, 1, 1), claim, running, group("big", 30, learned=True)]
    given += [group("none", 1), group("split", 10, slices=slices("x", 0, 1))]
    assert replaced(*given, allow_inexact=True) == []
    assert replaced(*given, group("whole", 15, slices=slices("x", 0, 0)), allow_inexact=True) == [
        (["b"], {"whole": 1}, 15)
    ]


@pytest.mark.parametrize(("annotations", "want"), [({}, []), (EVICTABLE, [(["a", "b"], {"small": 2}, 10)])])
def test_a_gang_moves_whole_and_only_if_it_may(annotations, want):
    gang = {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": "job", "namespace": "default"},
        "spec": {"minMember": 2},
    }
    metadata = {"labels": {"scheduling.x-k8s.io/pod-group": "job", "app": "job"}, "annotations": annotations}
    members = [pod(f"on-{name}", 6, on=name, metadata=metadata, **apart("job")) for name in "ab"]
    found = replaced(big("a"), big(), members, gang, GROUPS)
    assert (sorted(name for each in found for name in each[0]), sum(each[2] for each in found)) == (
        [name for each in want for name in each[0]],
        sum(each[2] for each in want),
    )


CORES = {"s": 4, "m": 16, "l": 64}


@st.composite
def clusters(draw):
    """Prices and nodes by group, the budgets by workload, and each pod's workload and node."""
    prices = {f"{kind}-{zone}": cores * draw(st.integers(7, 13)) for kind, cores in CORES.items() for zone in "xy"}
    nodes = {f"n{at}": each for at, each in enumerate(draw(st.lists(st.sampled_from(list(prices)), max_size=5)))}
    free, apps, running = {name: CORES[pool[0]] for name, pool in nodes.items()}, {}, []
    for app in "abc"[: 3 * bool(nodes)]:
        rules = draw(st.sampled_from([{}, {}, apart(app), spread(app), {"nodeSelector": {ZONE: "x"}}]))
        apps[app] = draw(st.sampled_from([1, 2, 3, 7])), rules, draw(st.sampled_from([None, None, 0, 1, 2]))
        for name in draw(st.lists(st.sampled_from(list(nodes)), max_size=5, unique=rules == apart(app))):
            if free[name] >= apps[app][0] and ("nodeSelector" not in rules or nodes[name].endswith("x")):
                free[name] -= apps[app][0]
                running.append((app, name))
    return prices, nodes, apps, dict(enumerate(running))


def objects_of(prices, nodes, apps, running):
    def shape(pool):
        return {"cpu": CORES[pool[0]], "memory": "256Gi", "labels": {ZONE: pool[-1]}}

    return [
        [group(pool, price, **shape(pool)) for pool, price in prices.items()],
        [node(name, pool, **shape(pool)) for name, pool in nodes.items()],
        [budget(app, allowed) for app, (_, _, allowed) in apps.items() if allowed is not None],
        [pod(f"p{at}", apps[app][0], on=on, app=app, **apps[app][1]) for at, (app, on) in running.items()],
    ]


def consolidated(prices, nodes, apps, running):
    """The nodes and the pods once the plan is carried out, and the plan."""
    result = planner(*objects_of(prices, nodes, apps, running)).plan(consolidate=True)
    unneeded = [each for each in result.scale_down_candidates if not each.holds]
    gone = [each.node for each in unneeded] + [name for each in result.replacements for name in each.remove]
    after = {name: pool for name, pool in nodes.items() if name not in gone}
    after |= {name: option.group for each in result.replacements for option in each.add for name in option.nodes}
    moves = [move.placement for each in (*unneeded, *result.replacements) for move in each.moves]
    to = {int(each.pod.name[1:]): each.node for each in moves}
    assert (len(gone), len(moves)) == (len(set(gone)), len(to))
    return after, {at: (app, to.get(at, on)) for at, (app, on) in running.items()}, result


@settings(max_examples=size(40, 1000), derandomize=True, deadline=None)
@given(clusters())
def test_it_lowers_the_cost_strands_no_pod_breaks_no_budget_and_is_not_undone(cluster):
    prices, nodes, apps, running = cluster
    after, placed, result = consolidated(*cluster)

    for each in result.replacements:
        added = sum(prices[option.group] * len(option.nodes) for option in each.add)
        assert each.hourly_saving == sum(prices[nodes[name]] for name in each.remove) - added > 0
    assert result.cost.after.hourly_cost == sum(prices[pool] for pool in after.values())

    assert {on for _, on in placed.values()} <= after.keys()
    for name, pool in after.items():
        own = [app for app, on in placed.values() if on == name]
        assert sum(apps[app][0] for app in own) <= CORES[pool[0]]
        assert all(own.count(app) == 1 for app in own if apps[app][1] == apart(app))
        assert all(pool.endswith("x") for app in own if "nodeSelector" in apps[app][1])

    # The last node's pods may wait for each other's replacements, so only its first counts against the budget.
    evicted = Counter(each for at, each in running.items() if placed[at] != each)
    for app, (_, _, allowed) in apps.items():
        counts = [count for (own, _), count in evicted.items() if own == app]
        assert allowed is None or not counts or sum(counts) - max(counts) < allowed

    assert not unplaced(again := planner(*objects_of(prices, after, apps, placed)).plan()) and not again.scale_up
    later, _, _ = consolidated(prices, after, apps, placed)
    assert later == after or sum(map(prices.get, later.values())) < result.cost.after.hourly_cost
