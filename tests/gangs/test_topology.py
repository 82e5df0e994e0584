"""Required and preferred levels, and slices."""

import json
from pathlib import Path

import pytest

import kubestow
from tests.gangs.builders import (
    BLOCK,
    KUEUE,
    PREFERRED,
    RACK,
    REQUIRED,
    by_rack,
    declared,
    gang,
    job,
    marked,
    members,
    message,
    planned,
    pod_group,
    racks,
)
from tests.objects import HOST, apart, near, node, pods, topology

IN_RACK = {REQUIRED: RACK}
LEVELS = declared(
    "kueue.x-k8s.io/v1beta2", "Topology", "t", levels=[{"nodeLabel": each} for each in (BLOCK, RACK, HOST)]
)


def test_a_job_that_no_rack_holds_is_rejected_with_the_numbers():
    queued = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}
    found = planned(racks(r1=10, r2=6), job("tas", 16, IN_RACK, meta=queued, completionMode="Indexed"))
    assert not by_rack(found) and "needs 16 nodes in one rack; r1 has 10, r2 has 6" in message(found)
    assert found["pods"][0]["advice"] == ["make the rack preferred instead of required"]


def test_the_tightest_rack_is_taken():
    assert by_rack(planned(racks(r1=8, r2=5, r3=3, r4=6), gang("g", 4, annotations=IN_RACK))) == {"r2": 4}


def test_a_rack_that_holds_it_only_by_node_totals_is_passed_over():
    split = [topology(f"r1-{index}", ((32, 3), (32, 3))) for index in range(2)]
    others = pods("other", 1, gpus=2, on="r1-0") + pods("another", 1, gpus=2, on="r1-1")
    whole = [topology(f"r2-{index}") for index in range(3)]
    wanted = gang("g", 2, gpus=4, annotations=IN_RACK)
    assert by_rack(planned(racks(r1=2, r2=3), split, others, whole, wanted)) == {"r2": 2}
    assert "By node totals r1 would hold it, but the kubelets" in message(planned(racks(r1=2), split, others, wanted))


def test_nodes_without_the_label_are_in_no_rack():
    found = planned([node(f"n{index}", gpus=8) for index in range(4)], gang("g", 2, annotations=IN_RACK))
    assert not by_rack(found) and f"no node is known to be in one ({RACK})" in message(found)


@pytest.mark.parametrize(
    ("count", "where"),
    [(3, {"r3": 3}), (5, {"r3": 3, "r4": 2}), (7, {"r1": 4, "r2": 3}), (10, {"r1": 4, "r2": 4, "r4": 2})],
)
def test_a_preferred_level_gives_way_to_wider_ones(count, where):
    cluster = racks("b1", r1=4, r2=4) + racks("b2", r3=3, r4=2)
    assert by_rack(planned(cluster, LEVELS, gang("g", count, annotations={PREFERRED: RACK}))) == where


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    cluster = [node(f"{b}-{i}", labels={BLOCK: b, RACK: "r"}, gpus=8) for b in ("b1", "b2") for i in range(2)]
    assert not by_rack(planned(cluster, LEVELS, gang("g", 3, annotations=IN_RACK)))


def test_a_replacement_joins_the_rack_of_the_running_members():
    running = members("g", 2, role="-old", on=["r1-0", "r1-1"], annotations=IN_RACK)
    rest = [pod_group("g", 3), *running, *members("g", 1, annotations=IN_RACK)]
    assert by_rack(planned(racks(r1=5, r2=1), rest)) == {"r1": 1}
    assert "needs 1 node in rack r1, beside 2 running members" in message(planned(racks(r1=2, r2=4), rest))


def test_a_gang_that_cannot_be_whole_takes_the_roomiest_rack():
    assert by_rack(planned(racks(r1=2, r2=4, r3=3), gang("g", 6, minimum=2, annotations=IN_RACK))) == {"r2": 4}


def test_each_slice_is_in_one_domain():
    sliced = {REQUIRED: BLOCK, f"{KUEUE}slice-required-topology": RACK, f"{KUEUE}slice-size": "4"}
    odd = racks("b1", r1=7, r2=3, r3=3)
    found = planned(odd, racks("b2", r4=5, r5=4, r6=6), job("j", 12, sliced, completionMode="Indexed"))
    rack_of = {each["name"]: each["node"][:2] for each in found["pods"]}
    assert [{rack_of[f"j-{i}"] for i in range(start, start + 4)} for start in (0, 4, 8)] == [{"r5"}, {"r4"}, {"r6"}]
    assert "in slices of 4 on one rack; b1 has 4" in message(planned(odd, job("j", 8, sliced)))


def test_slices_nest():
    nested = json.dumps([{"topology": RACK, "size": 4}, {"topology": HOST, "size": 2}])
    wanted = gang("g", 8, gpus=3, annotations={f"{KUEUE}slice-required-topology-constraints": nested})
    assert by_rack(planned(racks(r1=3, r2=1, r3=2), wanted)) == {"r1": 4, "r3": 4}
    assert not by_rack(planned(racks(r1=3, r2=1, r3=1), wanted))


def test_a_kubernetes_group_names_its_level():
    spec = {"schedulingPolicy": {"gang": {"minCount": 3}}, "schedulingConstraints": {"topology": [{"key": RACK}]}}
    group = declared("scheduling.k8s.io/v1beta1", "PodGroup", "g", **spec)
    found = planned(racks(r1=2, r2=3), group, marked(pods("w", 3, gpus=8), schedulingGroup={"podGroupName": "g"}))
    assert by_rack(found) == {"r2": 3} and any("not which of the fitting domains" in each for each in found["warnings"])


def test_kai_reads_the_workloads_annotations():
    levels = {"kai.scheduler/topology-required-placement": BLOCK, "kai.scheduler/topology-preferred-placement": RACK}
    meta = {"annotations": levels | {"kai.scheduler/batch-min-member": "4"}}
    wanted = job("j", 4, meta=meta, pod_spec={"schedulerName": "kai-scheduler"})
    assert by_rack(planned(racks("b1", r1=3), racks("b2", r2=2, r3=2), wanted)) == {"r2": 2, "r3": 2}


@pytest.mark.parametrize(
    ("asked", "count", "where"),
    [
        ({"highestTierAllowed": 1}, 3, {"r2": 3}),
        ({"highestTierAllowed": 1}, 4, {}),
        ({"highestTierAllowed": 2}, 2, {"r1": 2}),
        ({"highestTierName": "spine"}, 5, {"r1": 2, "r2": 3}),
        ({"highestTierName": "spine"}, 6, {}),
        ({"mode": "soft"}, 6, {"r1": 2, "r2": 3, "r3": 1}),
    ],
)
def test_volcanos_hyper_nodes(asked, count, where):
    def hyper_node(name, tier, kind, *selectors, **spec):
        own = [{"type": kind, "selector": each} for each in selectors]
        return declared("topology.volcano.sh/v1alpha1", "HyperNode", name, tier=tier, members=own, **spec)

    network = [
        hyper_node("a", 1, "Node", {"regexMatch": {"pattern": "^r1-"}}),
        hyper_node("b", 1, "Node", {"labelMatch": {"matchLabels": {RACK: "r2"}}}),
        hyper_node("c", 1, "Node", {"exactMatch": {"name": "r3-0"}}),
        hyper_node("ab", 2, "HyperNode", *({"exactMatch": {"name": each}} for each in "ab"), tierName="spine"),
    ]
    group = declared("scheduling.volcano.sh/v1beta1", "PodGroup", "g", minMember=count, networkTopology=asked)
    own = marked(pods("w", count, gpus=8), None, {"scheduling.k8s.io/group-name": "g"})
    assert by_rack(planned(racks(r1=2, r2=3, r3=1), network, group, own)) == where


def test_anti_affinity_counts_against_a_racks_room():
    assert by_rack(planned(racks(r1=2, r2=4), gang("g", 3, gpus=1, annotations=IN_RACK, **apart("g")))) == {"r2": 3}


def test_members_may_need_each_other_to_be_placed_first():
    workers = members("g", 2, annotations=IN_RACK, **near("leader", RACK))
    leader = marked(members("g", 1, gpus=0, role="-leader", annotations=IN_RACK), {"app": "leader"})
    assert by_rack(planned(racks(r1=1, r2=2), pod_group("g", 3), workers, leader)) == {"r2": 3}


def test_dra_devices_count_towards_a_racks_room():
    def devices(name, count):
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        own = [{"name": f"gpu-{index}"} for index in range(count)]
        return declared(
            "resource.k8s.io/v1", "ResourceSlice", name, driver="d.io", nodeName=name, pool=pool, devices=own
        )

    request = {"name": "gpus", "exactly": {"deviceClassName": "gpu", "count": 2}}
    cluster = [
        *racks(r1=1, r2=2, r3=1),
        *(devices(name, count) for name, count in {"r1-0": 8, "r2-0": 3, "r2-1": 4, "r3-0": 5}.items()),
        declared("resource.k8s.io/v1", "DeviceClass", "gpu"),
        declared("resource.k8s.io/v1", "ResourceClaimTemplate", "two", spec={"devices": {"requests": [request]}}),
    ]
    own = {"gpus": 0, "annotations": IN_RACK, "resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "two"}]}
    assert by_rack(planned(cluster, gang("g", 3, **own))) == {"r2": 3}
    assert "r1 has room for 4, r2 has room for 3, r3 has room for 2" in message(planned(cluster, gang("g", 5, **own)))


def test_the_example_fits_only_once_it_is_repacked():
    example = kubestow.Planner(kubestow.load(Path(__file__).parents[2] / "examples" / "racks"))
    assert "By node totals r1 would hold it, but the kubelets there admit only 2" in example.plan().workloads[0].message
    repacked = example.plan(repack=True)
    assert (repacked.workloads[0].domains, len(repacked.repackings[0].moves)) == ({RACK: ["r1"]}, 2)
