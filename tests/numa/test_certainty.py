"""Bounds and certainty, against every state that the bounds allow."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.engine.numa import Certainty, admit, charge, release
from tests.numa.builders import container, free, numa_state, pod, pod_request, verdict, zone

SIZE = 4


@st.composite
def uncertain_states(draw):
    """The state after a pod has left unknown NUMA nodes, and all the states that it may really be."""
    policy, scope = (
        draw(st.sampled_from(["single-numa-node", "restricted"])),
        draw(st.sampled_from(["pod", "container"])),
    )
    zones = draw(st.integers(2, 3))
    cpus, gpus = (draw(st.lists(st.integers(0, SIZE), min_size=zones, max_size=zones)) for _ in range(2))

    def made(cpus, gpus):
        return numa_state([zone(cpu=(SIZE, c), gpu=(SIZE, g)) for c, g in zip(cpus, gpus, strict=True)], policy, scope)

    left = {"cpu": min(draw(st.integers(1, 5)), SIZE * zones - sum(cpus))}
    left["gpu"] = min(draw(st.integers(0, 3)), SIZE * zones - sum(gpus))
    after = release(made(cpus, gpus), pod_request(cpu=left["cpu"] or "500m", gpu=left["gpu"]), None)
    splits = [
        [
            each
            for each in product(*[range(a, b + 1) for a, b in free(after, name)])
            if sum(each) == sum(old) + left[name]
        ]
        for name, old in (("cpu", cpus), ("gpu", gpus))
    ]
    return after, [made(*each) for each in product(*splits)]


container_limits = st.fixed_dictionaries({"cpu": st.integers(1, 6), "gpu": st.integers(0, 5)})


@settings(max_examples=200)
@given(uncertain_states(), container_limits)
def test_a_verdict_on_one_container_is_uncertain_exactly_when_it_differs_within_the_bounds(states, limits):
    uncertain, real = states
    verdicts = {admit(each, pod_request(**limits)).admitted for each in real}
    admission = admit(uncertain, pod_request(**limits))
    assert admission.admitted in verdicts
    assert (admission.certainty == Certainty.EXACT) == (len(verdicts) == 1)


@settings(max_examples=200)
@given(uncertain_states(), st.lists(container_limits, max_size=1), st.lists(container_limits, min_size=1, max_size=2))
def test_several_containers_get_a_sound_verdict_and_sound_bounds(states, init, apps):
    uncertain, real = states
    init, apps = (
        [container(f"{kind}{n}", **a) for n, a in enumerate(some)] for kind, some in (("i", init), ("a", apps))
    )
    wanted = pod_request(init=init, apps=apps)
    admission, (after, holding) = admit(uncertain, wanted), charge(uncertain, wanted)
    for truth in (admit(each, wanted) for each in real):
        assert truth.admitted == admission.admitted or admission.certainty == Certainty.UNCERTAIN
        for name in ("cpu", "gpu") if truth.admitted else ():
            for (least, most), (lower, upper) in zip(free(truth.state, name), free(after, name), strict=True):
                assert lower <= least <= most <= upper
    assert release(after, wanted, holding) == uncertain


def test_a_split_over_two_numa_nodes_leaves_only_the_verdicts_in_between_uncertain():
    after = admit(numa_state([zone(gpu=4)] * 2, "restricted"), pod_request(gpu=6)).state
    assert free(after, "gpu") == [(0, 2), (0, 2)]
    verdicts = [verdict(after, pod_request(gpu=count)) for count in (1, 2, 3)]
    assert verdicts == [(True, "exact"), (True, "uncertain"), (False, "exact")]


def test_freeing_resources_can_make_a_rejection_so_the_lower_bounds_alone_do_not_decide():
    # With a CPU free on NUMA node 0, the init container lands there and ties the app container to it.
    small = pod(cpu=1)
    before = numa_state([zone(cpu=(8, 0)), zone(cpu=(8, 4))], pods=[small, pod("rest", cpu=11)])
    tied = pod_request(init=[container("init", cpu=1)], cpu=4)
    assert verdict(before, tied) == (True, "exact")
    assert admit(release(before, pod_request(cpu=1), None), tied).certainty == "uncertain"


def test_a_reserved_count_does_not_tell_how_many_cores_are_broken():
    zones = [zone(cpu=(8, 6, 6))]
    whole_cores = numa_state(zones, cpuManagerPolicyOptions="full-pcpus-only=true", threadsPerCore=2)
    assert [admit(whole_cores, pod_request(cpu=count)).certainty for count in (4, 6)] == ["exact", "uncertain"]


def test_bounds_too_wide_to_follow_give_an_uncertain_verdict():
    wide = numa_state([zone(cpu=(8, 4))] * 16, "restricted")
    for _ in range(3):
        wide = release(wide, pod_request(cpu=20), None)
    apps = [container(f"app{index}", cpu=24) for index in range(4)]
    assert admit(wide, pod_request(apps=apps)).certainty == "uncertain"
