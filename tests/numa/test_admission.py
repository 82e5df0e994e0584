import pytest

from kubestow.engine.numa import admit, charge, pod_request_of, read_topology, release
from tests.numa.builders import GPU, container, free, node, numa_state, pod, pod_request, topology, verdict, zone

AFFINITY, SMT, UNEXPECTED = "TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError"
BURSTABLE = {"name": "main", "resources": {"requests": {"cpu": "2"}}}
POD_LEVEL = {"resources": {"requests": {"cpu": "4", "memory": "4Gi"}, "limits": {"cpu": "4", "memory": "4Gi"}}}
BIG = [zone(cpu=32, gpu=4)] * 2
NEAR = [zone(gpu=1, costs=row) for row in ([10, 30, 12], [30, 10, 30], [12, 30, 10])]


@pytest.mark.parametrize(
    ("how", "alignable"),
    [
        ({"apps": [BURSTABLE]}, None),
        ({"cpu": 4, "spec": POD_LEVEL}, False),
        ({"cpu": 4, "gpu": 1, "spec": POD_LEVEL}, True),
        ({"cpu": "1500m"}, False),
        ({"cpu": 2}, True),
        ({"pages": "1Gi"}, True),
        ({"apps": [{"name": "main", "resources": {"limits": {GPU: "1"}}}]}, True),
        ({"apps": [{"name": "main", "resources": {"limits": {GPU: "0"}}}]}, None),
    ],
)
def test_what_a_pod_can_hold(how, alignable):
    found = pod_request_of(pod(**how).spec)
    assert (found and found.alignable) == alignable


CASES = {
    "unequal widths": (numa_state(BIG, "restricted"), pod_request(cpu=8, gpu=6), AFFINITY),
    "equal widths": (numa_state(BIG, "restricted"), pod_request(cpu=40, gpu=6), {"main": [0, 1]}),
    "best effort": (numa_state(BIG, "best-effort"), pod_request(cpu=8, gpu=6), {"main": [0, 1]}),
    "reserved CPUs count for the width": (
        numa_state([zone(cpu=(16, 15, 15))] * 2, "restricted"),
        pod_request(cpu=16),
        AFFINITY,
    ),
    "unhealthy devices count for the width": (
        numa_state([zone(gpu=(2, 1, 1))] * 2, "restricted"),
        pod_request(gpu=2),
        AFFINITY,
    ),
    "overhead is left out": (
        numa_state(BIG, scope="pod"),
        pod_request(cpu=32, spec={"overhead": {"cpu": "1"}}),
        {"main": [0]},
    ),
    "sparse ids": (numa_state({0: zone(cpu=2), 72: zone(cpu=8)}), pod_request(cpu=4), {"main": [72]}),
    "a NUMA node without CPUs": (numa_state([zone(gpu=1), zone(cpu=4)]), pod_request(cpu=1, gpu=1), AFFINITY),
    "lowest pair": (numa_state(NEAR, "restricted"), pod_request(gpu=2), {"main": [0, 1]}),
    "closest pair": (
        numa_state(NEAR, "restricted", topologyManagerPolicyOptions="prefer-closest-numa-nodes=true"),
        pod_request(gpu=2),
        {"main": [0, 2]},
    ),
    "half a core": (
        numa_state(BIG, "none", cpuManagerPolicyOptions="full-pcpus-only=true", threadsPerCore=2),
        pod_request(cpu=3),
        SMT,
    ),
    "an init container's devices are reused": (
        numa_state(BIG),
        pod_request(init=[container("init", gpu=4)], gpu=4),
        {"init": [0], "main": [0]},
    ),
    "a sidecar's are not": (
        numa_state(BIG),
        pod_request(init=[container("side", gpu=4, sidecar=True)], gpu=4),
        {"side": [0], "main": [1]},
    ),
    "memory wider than a NUMA node": (numa_state([zone(memory="8Gi")] * 2), pod_request(memory="9Gi"), AFFINITY),
    "no group around a single block": (
        numa_state([zone(memory=("8Gi", "7Gi")), zone(memory="8Gi")], "best-effort"),
        pod_request(memory="9Gi"),
        UNEXPECTED,
    ),
    "huge pages beside their memory": (
        numa_state([zone(memory="8Gi"), zone(memory="8Gi", pages="2Gi")]),
        pod_request(pages="1Gi"),
        {"main": [1]},
    ),
    "no manager is on": (numa_state(BIG, cpuManagerPolicy="none"), pod_request(cpu=64), {}),
}


@pytest.mark.parametrize(("before", "wanted", "outcome"), CASES.values(), ids=CASES)
def test_verdicts(before, wanted, outcome):
    admission = admit(before, wanted)
    assert (admission.numa if admission.admitted else admission.reason) == outcome
    assert admission.certainty == "exact"


def test_devices_without_numa_affinity_count_for_no_hint_and_go_last():
    def answer(policy, count):
        return admit(read_topology(topology([zone(gpu=2)], policy), node(gpu=4), []).state, pod_request(gpu=count))

    assert answer("single-numa-node", 3).reason == AFFINITY
    assert free(answer("best-effort", 3).state, "gpu") == [(0, 0)]
    # A mask of all NUMA nodes is no affinity under this policy, so any device may be picked.
    assert free(answer("single-numa-node", 1).state, "gpu") == [(1, 2)]
    assert answer("best-effort", 5).reason == UNEXPECTED


def test_a_group_that_a_single_block_has_broken_up_is_offered_no_more():
    zones = [zone("0", memory=("8Gi", "4Gi")), zone("0,1", memory="8Gi")]
    assert verdict(numa_state(zones, "best-effort"), pod_request(memory="9Gi")) == (False, "exact")


def test_nodes_in_the_same_state_are_equal_however_they_got_there():
    one, _ = charge(charge(numa_state(BIG), pod_request(cpu=2))[0], pod_request(cpu=6))
    other, _ = charge(numa_state(BIG), pod_request(cpu=8))
    assert one == other
    assert hash(one) == hash(other)


def test_a_bound_pod_that_should_not_fit_is_charged_wherever_it_may_be():
    before, wide = numa_state(BIG), pod_request(gpu=6)
    after, holding = charge(before, wide)
    assert free(after, "gpu") == [(0, 2), (0, 2)]
    assert release(after, wide, holding) == before


def test_a_memory_group_lasts_until_its_last_block_goes():
    empty = numa_state([zone(memory="8Gi")] * 2, "best-effort")
    wide, small = pod_request(memory="9Gi"), pod_request(memory="1Gi")
    state, first = charge(empty, wide)
    state, second = charge(state, small)
    state = release(state, wide, first)
    assert admit(state, small).numa == {"main": [0, 1]}
    assert release(state, small, second) == empty


def test_an_init_containers_memory_may_be_free_again_but_its_cpus_are_not():
    before = numa_state([zone(cpu=8, memory="8Gi")])
    after = admit(before, pod_request(init=[container("init", cpu=6, memory="6Gi")], cpu=2, memory="2Gi")).state
    assert (free(after), free(after, "memory")) == ([(2, 2)], [(2, 6)])


class TestLeavingFromUnknownNumaNodes:
    def test_frees_only_the_upper_bounds(self):
        before = numa_state([zone(cpu=(8, 2))] * 2, pods=[pod(name, cpu=3) for name in "abcd"])
        after = release(before, pod_request(cpu=3), None)
        assert free(after) == [(2, 5), (2, 5)]
        assert verdict(after, pod_request(cpu=6)) == (False, "exact")

    def test_frees_a_numa_node_that_alone_could_hold_the_pod(self):
        pods = [pod("a", cpu=2, gpu=1), pod("b", cpu=4), pod("c", cpu=2)]
        before = numa_state([zone(cpu=(8, 4), gpu=2), zone(cpu=(8, 4), gpu=(2, 1))], pods=pods)
        assert free(release(before, pod_request(cpu=2, gpu=1), None)) == [(4, 4), (6, 6)]

    def test_frees_everything_with_the_last_pod_even_if_init_containers_blur_the_totals(self):
        pods = [pod("a", init=[container("init", cpu=3)], cpu=1), pod("b", cpu=2)]
        state = numa_state([zone(cpu=(8, 5)), zone(cpu=(8, 6))], pods=pods)
        for each in pods:
            state = release(state, pod_request_of(each.spec), None)
        assert free(state) == [(8, 8), (8, 8)]

    def test_dissolves_a_memory_group(self):
        zones = [zone("0,1", memory=("8Gi", "0")), zone("0,1", memory=("8Gi", "7Gi"))]
        after = release(numa_state(zones, "restricted", pods=[pod(memory="9Gi")]), pod_request(memory="9Gi"), None)
        assert verdict(after, pod_request(memory="8Gi")) == (True, "exact")

    def test_frees_nothing_surely_when_the_report_does_not_show_the_pods(self):
        before = read_topology(topology([zone(cpu=(8, 6))]), node(), [pod("a", cpu=2), pod("b", cpu=2)]).state
        assert free(release(before, pod_request(cpu=2), None)) == [(4, 8)]
