from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.engine.scaling.down import waves as module
from tests.faults.gate_support import answer, run, words
from tests.gangs.builders import RACK, REQUIRED, gang, racks
from tests.objects import apart, budget, node, planner, pod, pods, topology
from tests.planning.test_occupancy import BIG


def waves(objects, *flags):
    return answer("drain", "--waves", *flags, objects=objects)


def sizes(found):
    return [len(each["nodes"]) for each in found["waves"]]


def one_each(app, count, *args, **spec):
    return [pod(f"{app}-{index}", *args, on=f"n{index}", app=app, **spec) for index in range(count)]


def nodes(count, **size):
    return [node(f"n{index}", **size) for index in range(count)]


@pytest.mark.parametrize(("allowed", "want"), [(1, [1] * 6), (2, [2] * 3), (3, [3, 3])])
def test_a_budget_sets_the_size_of_a_wave(allowed, want):
    spare = [node(f"spare{index}") for index in range(3)]
    objects = [*nodes(6, pool="old"), *spare, *one_each("web", 6, **apart("web")), budget("web", allowed)]
    found = waves(objects, "-l", "pool=old")
    assert (sizes(found), found["surgeToShorten"]) == (want, None)


def test_a_full_cluster_needs_one_surge_node_and_more_shorten_it():
    objects = [*nodes(4), *one_each("web", 4, 6), budget("web", 2)]
    found = waves(objects)
    assert (found["waves"], len(found["blocked"])) == ([], 4)
    surges = [(found[key]["count"], found[key]["waves"]) for key in ("surgeToUnblock", "surgeToShorten")]
    assert surges == [(1, 4), (2, 2)]
    result = run("drain", "--waves", objects=objects)
    assert (result.exit_code, "With 1 surge node like n0: 4 nodes in 4 waves." in words(result)) == (1, True)
    assert sizes(waves([*objects, node("s0"), node("s1")], "--node=n0,n1,n2,n3")) == [2, 2]


def test_no_surge_node_helps_against_a_budget_that_allows_nothing():
    found = waves([*nodes(3), pod("db", on="n0"), budget("db", 0), pod("web", on="n1")])
    assert [(each["name"], each["holds"][0]["reason"]) for each in found["blocked"]] == [("n0", "NotEnoughPdb")]
    assert ([each["nodes"] for each in found["waves"]], found["surgeToUnblock"]) == ([["n1", "n2"]], None)


def test_pods_beyond_a_budget_on_one_node_wait_for_each_other():
    found = waves(
        [*nodes(4), *pods("web", 2, on="n0"), pod("other", on="n1", app="web"), budget("web", 1)], "--node=n0,n1"
    )
    assert [(each["nodes"], len(each["waitingPods"])) for each in found["waves"]] == [(["n0"], 1), (["n1"], 0)]


def test_control_plane_nodes_go_one_at_a_time():
    assert sizes(waves(nodes(3, labels={"node-role.kubernetes.io/control-plane": ""}))) == [1, 1, 1]


def test_a_node_comes_back_with_its_daemon_pods_and_free_numa_nodes():
    objects = [*nodes(2, **BIG), topology("n0", ((30, 3), (30, 3))), topology("n1", ((30, 0), (30, 4)))]
    objects += [*pods("small", 2, 2, gpus=1, on="n0"), pod("wide", 2, gpus=4, on="n1")]
    objects += [pod("agent", 2, on="n1", owner="DaemonSet")]
    found = waves(objects)
    assert [each["nodes"] for each in found["waves"]] == [["n0"], ["n1"]]
    assert {each["name"]: each["node"] for each in found["waves"][1]["pods"]}["wide"] == "n0"


def test_a_gang_that_may_be_evicted_moves_whole():
    evictable = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true", REQUIRED: RACK}
    objects = [*racks(r1=2), *gang("train", 2, on=["r1-0", "r1-1"], annotations=evictable)]
    found = waves(objects)
    assert (len(found["blocked"]), found["surgeToUnblock"]["blocked"]) == (2, 0)
    [first, *_] = waves([*objects, *racks(r2=2)], "-l", f"{RACK}=r1")["waves"]
    assert sorted(each["node"] for each in first["pods"]) == ["r2-0", "r2-1"]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from("abc"), max_size=3), min_size=2, max_size=8),
    st.lists(st.integers(1, 3), min_size=3, max_size=3),
    st.sampled_from([0, module._EFFORT]),
)
def test_waves_keep_budgets_and_capacity(apps_by_node, allowed, effort):
    cpus, limits = {"a": 1, "b": 2, "c": 2.5}, dict(zip("abc", allowed, strict=True))
    at = {f"{app}-{n}-{i}": f"n{n}" for n, apps in enumerate(apps_by_node) for i, app in enumerate(apps)}
    running = [pod(name, f"{cpus[name[0]] * 1000 - 1:.0f}m", on=on, app=name[0]) for name, on in at.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "_EFFORT", effort)
        asked = planner(nodes(len(apps_by_node)), running, [budget(*each) for each in limits.items()])
        plan = asked.waves().result
    assert sorted([*plan.blocked, *(name for each in plan.waves for name in each.nodes)]) == [
        f"n{n}" for n in range(len(apps_by_node))
    ]
    for wave in plan.waves:
        evicted = [name for name, on in at.items() if on in wave.nodes]
        for app, count in Counter(name[0] for name in evicted).items():
            assert count <= limits[app] or len({at[name] for name in evicted if name[0] == app}) == 1
        at |= {move.placement.pod.name: move.placement.node for move in wave.moves}
        assert not {None, *wave.nodes} & set(at.values())
        assert all(sum(cpus[name[0]] for name in at if at[name] == on) <= 8 for on in at.values())
    assert not plan.blocked or plan.unblocking.blocked == 0


def test_progress_counts_the_nodes_drained():
    seen = []
    found = planner(node("a"), node("b"), pod("p", on="a")).waves(progress=seen.append)
    assert (len(found.result.waves), seen) == (2, [1, 2])
