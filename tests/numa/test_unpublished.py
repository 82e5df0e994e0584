"""Reports with only what NFD and RTE publish, kubelets of other versions, and machines with many NUMA nodes."""

import pytest

from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.engine.numa import admit, read_topology, release
from tests.numa.builders import GPU, container, free, pod, pod_request, topology, verdict, zone
from tests.numa.exporters import EXPORTERS, judge
from tests.recordings import kubelet_recordings

BARE = {"threadsPerCore": None}


def state(zones, policy="single-numa-node", scope=None, *, pods=(), version="", gpus=None, labels=None, **attributes):
    status = {"nodeInfo": {"kubeletVersion": version}}
    if gpus:
        status |= {"capacity": {GPU: gpus[0]}, "allocatable": {GPU: gpus[1]}}
    node = convert({"metadata": {"labels": labels or {}}, "status": status}, Node)
    return read_topology(topology(zones, policy, scope, **attributes), node, pods).state


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_no_exact_verdict_on_a_recorded_kubelet_is_wrong(exporter):
    tally = judge(exporter, kubelet_recordings()[::4], keep_failed=True)
    assert tally["exact", True] > 0.5 * tally.total()


def test_part_of_a_core_is_uncertain_until_the_node_shows_that_it_gives_those_out():
    two = [zone(cpu=8)] * 2
    assert [verdict(state(two, **BARE), pod_request(cpu=n))[1] for n in (1, 2, 9)] == ["uncertain", "exact", "exact"]
    split = state([zone(cpu=(8, 6)), zone(cpu=8)], pods=[pod("a", cpu=1), pod("b", cpu=1)], **BARE)
    no_threads = state(two, labels={"feature.node.kubernetes.io/cpu-hardware_multithreading": "false"}, **BARE)
    assert verdict(split, pod_request(cpu=1)) == verdict(no_threads, pod_request(cpu=1)) == (True, "exact")


def test_what_only_an_init_container_holds_is_on_some_numa_node():
    running = pod(init=[container("init", gpu=3)], gpu=1)
    assert free(state([zone(gpu=(4, 3)), zone(gpu=4)], pods=[running], **BARE), "gpu") == [(1, 3), (2, 4)]
    some_without_topology = state([zone(gpu=(4, 3))], "none", pods=[running], gpus=(5, 5), **BARE)
    assert verdict(some_without_topology, pod_request(gpu=3))[1] == "uncertain"


@pytest.mark.parametrize(
    ("zones", "gpus", "asked"),
    [
        pytest.param([zone(gpu=2), zone(gpu=(2, 0))], (4, 3), 2, id="one became unhealthy after the exporter started"),
        pytest.param([zone(gpu=1), zone(gpu=2)], (4, 3), 3, id="an unhealthy one may narrow the preferred hints"),
        pytest.param([zone(cpu=8)] * 2, (4, 4), 3, id="the plugin started after the exporter"),
        pytest.param([zone(gpu=2)] * 2, (3, 3), 1, id="one spans both NUMA nodes"),
    ],
)
def test_devices_that_the_node_counts_otherwise_than_the_zones_are_uncertain(zones, gpus, asked):
    assert verdict(state(zones, "restricted", gpus=gpus, **BARE), pod_request(gpu=asked))[1] == "uncertain"


def test_every_grouping_that_fits_the_counts_is_followed_as_pods_come_and_go():
    zones = [zone(memory=("8Gi", "6Gi")), zone(memory="8Gi")]
    before = state(zones, "none", pods=[pod(memory="2Gi")], **BARE)
    assert verdict(before, pod_request(memory="9Gi")) == (False, "uncertain")
    small = admit(before, pod_request(memory="1Gi"))
    assert (small.admitted, small.certainty) == (True, "exact")
    assert verdict(small.state, pod_request(memory="15Gi")) == (False, "exact")
    assert release(small.state, small.pod_request, small.holding) == before


def test_an_option_that_is_not_modelled_makes_pinned_cpus_uncertain():
    found = state([zone(cpu=8, gpu=1)] * 2, cpuManagerPolicyOptions="align-by-socket=true")
    assert [verdict(found, pod_request(**each))[1] for each in ({"cpu": 2}, {"gpu": 1})] == ["uncertain", "exact"]


@pytest.mark.parametrize(
    ("version", "attributes", "wanted"),
    [
        ("v1.36.1", {}, (True, "exact")),
        ("v1.36.1", {"podLevelResourceManagers": "true"}, (False, "uncertain")),
        ("v1.36.1", BARE, (True, "uncertain")),
        ("v1.35.1", BARE, (True, "exact")),
        ("v1.33.1", {}, (False, "uncertain")),
    ],
)
def test_pod_level_resources_are_exact_only_where_the_kubelet_leaves_them_unpinned(version, attributes, wanted):
    whole = {"resources": container(cpu=10)["resources"]}
    found = state([zone(cpu=8)] * 2, "single-numa-node", "pod", version=version, **attributes)
    assert verdict(found, pod_request(cpu=10, spec=whole)) == wanted


@pytest.mark.parametrize(("version", "certainty"), [("v1.36.0", "exact"), ("v1.35.0", "uncertain")])
def test_a_gb200_is_judged_by_the_numa_nodes_that_offer_something(version, certainty):
    zones = [zone(cpu=72, gpu=2, memory="480Gi")] * 2 + [zone(cpu=0, memory="184Gi"), *[zone(cpu=0)] * 7] * 4
    found = state(zones, "restricted", version=version, memoryManagerPolicy="None")
    assert verdict(found, pod_request(cpu=80, gpu=4)) == (True, certainty)
    assert verdict(found, pod_request(cpu=8, gpu=4)) == (False, certainty)
    assert verdict(found, pod_request(cpu=8)) == (True, "exact")


@pytest.mark.parametrize(("version", "left"), [("v1.35.0", 3000), ("v1.36.0", 0)])
def test_from_1_36_a_devices_hints_have_only_numa_nodes_with_such_devices(version, left):
    found = state(
        [zone(cpu=8, gpu=1), zone(cpu=(8, 7))],
        "best-effort",
        version=version,
        cpuManagerPolicyOptions="distribute-cpus-across-numa=true",
    )
    after = admit(found, pod_request(cpu=10, gpu=1)).state
    assert after.zones[0].resources["cpu"].free == left
