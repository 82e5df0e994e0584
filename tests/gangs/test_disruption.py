"""Preemption, scale-up, drains and repacking, for gangs and of gangs."""

import pytest

from tests.gangs.builders import KUEUE, RACK, REQUIRED, by_rack, gang, message, planned, racks, victims
from tests.objects import HOST, budget, group, node, planner, pod, pods

IN_RACK = {REQUIRED: RACK}
SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}


def filling(*nodes, gpus=8, **spec):
    return [pod(f"on-{name}", gpus=gpus, on=name, **spec) for name in nodes]


def gpu_group(name="gpu", cost=1, most=9, **labels):
    return group(name, cost, labels={RACK: labels["rack"]} if labels else None, spec={"maxSize": most}, cpu=64, gpus=8)


def bought(document):
    return {each["group"]: each["count"] for each in document["scaleUp"]}


def test_victims_are_chosen_in_the_one_rack_that_needs_fewest():
    running = filling("r1-0", "r1-1", "r1-2", "r2-0", "r3-0")
    found = planned(racks(r1=4, r2=3, r3=2), running, gang("g", 3, annotations=IN_RACK, priority=5))
    assert (by_rack(found, "g"), victims(found)) == ({"r2": 3}, ["on-r2-0"])


def test_nobody_is_preempted_for_a_gang_that_still_could_not_start():
    found = planned(racks(r1=3), filling("r1-0", "r1-1"), filling("r1-2", priority=9), gang("g", 3, priority=5))
    assert not by_rack(found) and not victims(found)


def test_lower_priorities_and_pods_without_a_budget_go_first():
    running = [
        *filling("r1-0", priority=2),
        *filling("r1-1", app="kept", priority=1),
        *filling("r1-2", "r1-3", priority=1),
    ]
    found = planned(racks(r1=4), running, budget("kept", 0), gang("g", 2, priority=5))
    assert victims(found) == ["on-r1-2", "on-r1-3"]


@pytest.mark.parametrize("preemptor", [[pod("p", gpus=8, priority=5)], gang("p", 2, gpus=4, priority=5)])
def test_a_running_gang_is_preempted_as_one_and_last(preemptor):
    running = gang("old", 2, on=["r1-0", "r1-1"])
    assert victims(planned(racks(r1=2), running, preemptor)) == ["old-0", "old-1"]
    assert victims(planned(racks(r1=3), running, filling("r1-2"), preemptor)) == ["on-r1-2"]


def test_nodes_are_added_for_a_whole_gang_or_not_at_all():
    assert bought(planned(racks(r1=2), gpu_group(most=4), gang("g", 6))) == {"gpu": 4}
    found = planned(racks(r1=2), gpu_group(most=3), gang("g", 6))
    assert not bought(found) and "could not start even with all" in found["pods"][0]["groups"]["gpu"][0]
    assert bought(planned(gpu_group(most=8), gang("a", 6), gang("b", 6))) == {"gpu": 6}


def test_new_nodes_must_be_known_to_be_in_the_gangs_rack():
    wanted = gang("g", 4, annotations=IN_RACK)
    found = planned(racks(r1=3), gpu_group(), wanted)
    assert not bought(found) and f"its {RACK} is not known" in found["pods"][0]["groups"]["gpu"][0]
    pinned = [gpu_group("a", 1, 3, rack="r7"), gpu_group("b", 2, rack="r8"), gpu_group("c", 3, rack="r1")]
    assert bought(planned(racks(r1=3), pinned, wanted)) == {"c": 1}
    assert bought(planned(pinned, wanted)) == {"b": 4}


def test_the_domain_of_a_groups_members_is_not_that_of_its_next_node():
    member = node("m", "gpu", labels={"example.com/ring": "a"}, gpus=8)
    learned = group("gpu", 1, learned=True, spec={"maxSize": 9})
    assert not bought(planned(member, learned, gang("g", 2, annotations={REQUIRED: "example.com/ring"})))
    assert bought(planned(member, learned, gang("g", 2))) == {"gpu": 1}


def test_slices_may_need_more_nodes_than_single_pods():
    sliced = {f"{KUEUE}slice-required-topology": HOST, f"{KUEUE}slice-size": "5"}
    assert bought(planned(gpu_group(), gang("g", 15, gpus=1, annotations=sliced))) == {"gpu": 3}


def test_a_running_gang_holds_its_nodes():
    running = gang("g", 2, gpus=1, on=["r1-0", "r1-1"])
    held = {
        each.node: [hold.reason for hold in each.holds]
        for each in planner(racks(r1=3), running).plan(scale_down=True).scale_down_candidates
    }
    assert held == {"r1-0": ["RunningGang"], "r1-1": ["RunningGang"], "r1-2": []}


def test_a_gang_that_may_be_evicted_moves_whole():
    running = gang("g", 2, on=["r1-0", "r1-1"], annotations=IN_RACK | SAFE)
    [drained] = planner(racks(r1=2, r2=2), running).drain("r1-0").result
    assert {move.placement.node for move in drained.moves} == {"r2-0", "r2-1"}
    [stuck] = planner(racks(r1=2, r2=1), running).drain("r1-0").result
    assert "needs 2 nodes in one rack" in stuck.holds[0].detail


def test_repacking_frees_a_rack_with_the_fewest_evictions():
    def repacked(*more):
        small = [pod("a", gpus=0, cpu="40500m", on="r1-0"), *pods("b", 2, "1500m", gpus=0, on="r1-1"), *more]
        return planned(racks(r1=2, r2=2), small, gang("g", 2, "63500m", annotations=IN_RACK), repack=True)

    found = repacked(pod("c", "1500m", on="r2-0"), pod("d", "1500m", on="r2-1"))
    assert by_rack(found) == {"r2": 2} and sorted(each["name"] for each in found["repack"][0]["evictions"]) == [
        "c",
        "d",
    ]
    found = repacked(pod("c", "1500m", on="r2-0"), pod("d", "1500m", on="r2-1", owner=None))
    assert by_rack(found) == {"r1": 2} and len(found["repack"][0]["evictions"]) == 3
    found = repacked(pod("c", "62500m", on="r2-0"), pod("d", "62500m", on="r2-1"))
    assert not found["repack"] and "needs room for 2 pods in one rack" in message(found)
