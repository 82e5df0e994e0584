import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.fingerprint import FINGERPRINT, FINGERPRINT_METHOD, fingerprint
from kubestow.engine.numa import admit, pod_request_of, read_topology, release, replay_topology
from tests.numa.builders import container, free, node, numa_state, pod, pod_request, topology, verdict, zone

TWO = [zone(cpu=8, memory="8Gi")] * 2
ONE_USED = [zone(cpu=(8, 6)), zone(cpu=8)]
OLD, NEW = pod("old", 1, cpu=2), pod("new", 2, cpu=4)


def read(zones, pods=(), *settings, **more):
    return read_topology(topology(zones, *settings, **more), node(), pods)


def covering(*names):
    return {FINGERPRINT: fingerprint(("default", name) for name in names)}


@pytest.mark.parametrize(
    ("policy", "old", "wanted"),
    [
        (None, [], ("none", "container")),
        (None, ["SingleNUMANodePodLevel"], ("single-numa-node", "pod")),
        (None, ["BestEffort"], ("best-effort", "container")),
        ("restricted", ["SingleNUMANodePodLevel"], ("restricted", "pod")),
    ],
)
def test_attributes_override_the_older_list_of_policies(policy, old, wanted):
    found = numa_state(TWO, policy, old=old)
    assert (found.policy, found.scope) == wanted


def test_a_manager_is_on_when_zones_have_its_resource_allocatable():
    off = [zone(cpu=(8, 0, 0), memory=("8Gi", 0, 0))] * 2
    assert admit(numa_state(off), pod_request(cpu=9, memory="9Gi")).admitted
    assert not admit(numa_state(TWO), pod_request(cpu=9)).admitted
    assert not admit(numa_state(TWO), pod_request(memory="9Gi")).admitted


def test_zones_show_their_amounts_under_their_own_ids_and_other_types_are_ignored():
    zones = {8: zone(cpu=(8, 7, 3)), 2: zone(memory=("2", "1")), 0: zone(cpu=99) | {"type": "Socket"}}
    first, second = numa_state(zones).zones
    assert first == (2, 2, {"memory": (2, 2, 1, 1, 1)}, [2])
    assert second == (8, 8, {"cpu": (8000, 7000, 3000, 3000, 3000)}, [])


@pytest.mark.parametrize(
    ("zones", "settings", "words"),
    [
        (TWO, {"policy": "unknown"}, "policy is unknown"),
        (TWO, {"policy": "numeric"}, "'numeric' is not modelled"),
        (TWO, {"scope": "socket"}, "'socket' is not modelled"),
        (TWO, {"cpuManagerPolicy": "unknown"}, "cpuManagerPolicy 'unknown'"),
        ([zone(gpu=1)], {"cpuManagerPolicy": "static"}, "no zone has allocatable cpu"),
        ([], {}, "no zone of type Node"),
        ([zone(cpu=1) | {"name": "numa0"}], {}, "'numa0' is not named"),
        ([zone(cpu=1) | {"name": "node-0"}] * 2, {}, "listed twice"),
        ([zone(cpu=1)] * 21, {}, "more than 20 NUMA nodes"),
    ],
)
def test_an_unusable_object_gives_no_state_and_says_why(zones, settings, words):
    parsed = read(zones, **settings)
    assert parsed.state is None
    assert [words in warning for warning in parsed.warnings] == [True]


@pytest.mark.parametrize(
    ("zones", "settings", "words"),
    [
        (TWO, {"cpuManagerPolicyOptions": "align-by-socket=true,strict-cpu-reservation=true"}, "align-by-socket"),
        (TWO, {"policy": "restricted", "topologyManagerPolicyOptions": "prefer-closest-numa-nodes=true"}, "costs"),
        (TWO, {"threadsPerCore": "two"}, "threadsPerCore 'two'"),
        (TWO, {"podHoldings": "{"}, "podHoldings is ignored"),
        (TWO, {"podHoldings": '{"old": {"7": {"cpu": "1"}}}'}, "no zone"),
        (TWO, {FINGERPRINT: "pfp0v002abc"}, "unknown version"),
        ([zone("1", memory="1Gi")], {}, "memoryGroup '1'"),
        ([zone(cpu=(4, 5))], {}, "available cpu"),
    ],
)
def test_what_is_ignored_is_named(zones, settings, words):
    parsed = read(zones, **settings)
    assert parsed.state
    assert [words in warning for warning in parsed.warnings] == [True]


def test_holdings_beyond_what_is_in_use_are_ignored():
    parsed = read([zone(cpu=(8, 6))], [OLD], podHoldings='{"old": {"0": {"cpu": "3"}}}')
    assert parsed.warnings == ["podHoldings is ignored: its pods hold more than the zones have in use"]


def test_huge_pages_that_no_zone_lists_are_named():
    parsed = read_topology(topology(TWO), node(pages="4Gi"), [])
    assert parsed.warnings == ["no zone lists the node's hugepages-1Gi, so its alignment is not checked"]


ATTRIBUTES = ["podHoldings", "threadsPerCore", "cpuManagerPolicyOptions", "topologyManagerPolicyOptions", FINGERPRINT]
values = st.recursive(
    st.none() | st.integers(-2, 9) | st.text(max_size=3),
    lambda inner: st.dictionaries(st.sampled_from(["old", "0", "1", "cpu", "memory"]), inner),
)


@given(st.dictionaries(st.sampled_from(ATTRIBUTES), st.text() | values.map(json.dumps)), st.text("012,- ²"))
def test_no_attribute_breaks_parsing(attributes, group):
    zones = [zone(group, cpu=(8, 2), memory=("8Gi", "2Gi"))] * 2
    parsed = read(zones, [OLD], "restricted", **attributes)
    after = release(parsed.state, pod_request_of(OLD.spec), parsed.holdings.get(OLD.key))
    assert not admit(after, pod_request(cpu=17)).admitted


def test_without_holdings_or_fingerprint_the_report_covers_every_pod():
    parsed = read(ONE_USED, [OLD])
    assert (free(parsed.state), parsed.holdings) == ([(6, 6), (8, 8)], {})


def test_what_running_pods_hold_beyond_the_report_may_be_anywhere():
    parsed = read(ONE_USED, [OLD, NEW])
    assert free(parsed.state) == [(2, 6), (4, 8)]
    assert [zone.resources["cpu"].free for zone in parsed.state.zones] == [2000, 8000]
    assert ["is not believed" in warning for warning in parsed.warnings] == [True]


def test_pods_missing_from_the_holdings_are_charged_on_top_and_listed_ones_leave_exactly():
    done = pod("done", cpu=8, phase="Succeeded")
    parsed = read(ONE_USED, [NEW, OLD, done], podHoldings=json.dumps({"old": {"0": {"cpu": "2"}}}))
    assert free(parsed.state) == [(2, 2), (8, 8)]
    assert free(release(parsed.state, pod_request_of(OLD.spec), parsed.holdings[OLD.key])) == [(4, 4), (8, 8)]


def test_a_listed_pod_that_is_not_known_keeps_what_it_holds():
    assert free(read(ONE_USED, podHoldings='{"gone": {"0": {"cpu": 2}}}').state) == [(6, 6), (8, 8)]


def test_a_matching_fingerprint_covers_every_pod_that_its_method_counts():
    pods = [OLD, pod("shared", 0)]
    exclusive = covering("old") | {FINGERPRINT_METHOD: "with-exclusive-resources"}
    for attributes in covering("old", "shared"), exclusive:
        assert read(ONE_USED, pods, **attributes) == read(ONE_USED, pods)


def test_a_fingerprint_of_the_older_pods_shows_which_are_missing():
    assert free(read(ONE_USED, [NEW, OLD], **covering("old")).state) == [(2, 2), (8, 8)]


def test_on_any_other_fingerprint_the_newest_pods_are_charged_to_the_lower_bounds():
    parsed = read(ONE_USED, [NEW, OLD], **covering("other"))
    assert free(parsed.state) == [(2, 6), (8, 8)]
    assert admit(parsed.state, pod_request(apps=[container("a", 6), container("b", 6)])).certainty == "uncertain"
    assert free(release(parsed.state, pod_request_of(NEW.spec), parsed.holdings[NEW.key])) == [(6, 8), (8, 8)]


def test_a_template_replays_pods_in_start_order_and_is_never_exact():
    pods = [pod("second", 2, cpu=6), pod("first", 1, cpu=4)]
    parsed = replay_topology(topology([zone(cpu=(8, 1))] * 2), node(), pods)
    assert free(parsed.state) == [(4, 4), (2, 2)]
    assert parsed.holdings.keys() == {"default/first", "default/second"}
    assert verdict(parsed.state, pod_request(cpu=1)) == (True, "uncertain")
    assert verdict(parsed.state, pod_request(cpu="500m")) == (True, "exact")
