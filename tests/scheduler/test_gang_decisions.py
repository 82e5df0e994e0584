"""What the standalone scheduler decides for gangs, with no API server."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kubestow.engine.scheduling.cycle import Outcome
from kubestow.kube.resources import Resource
from kubestow.scheduler.standalone.gangs import status
from tests.lab import objects
from tests.live.test_scheduler_cache import pod as pinned_pod
from tests.scheduler.gang_support import World, gang, gpu_node, gpu_pod, join, pod_group
from tests.scheduler.support import NAME, topology

TERMINATING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def racks(gpus=4):
    return [gpu_node(f"{rack}{index}", gpus, rack) for rack in "ab" for index in (1, 2)]


def pinned_gang(name, *cpus, **spec):
    pods = [join(pinned_pod(f"{name}-{n}", each, schedulerName=NAME, **spec), name) for n, each in enumerate(cpus)]
    return [pod_group(name, len(cpus)), *pods]


def owned(pod, kind, name="owner"):
    pod["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "uid": name, "controller": True}]
    return pod


def test_of_two_gangs_of_six_with_room_for_eight_one_starts_and_the_other_holds_nothing():
    world = World(gpu_node("n"), *gang("one", 6), *gang("two", 6))
    decisions = world.schedule()
    assert (len(world.nodes_of("one")), world.nodes_of("two")) == (6, [])
    assert "needs room for 6 pods; the cluster has room for 2" in decisions["two"].message
    world.store(gpu_pod("single", 2))
    world.schedule()
    assert world.nodes_of("single") == ["n"]


def test_a_gang_waits_for_its_group_and_its_minimum():
    group, *pods = gang("g", 3)
    world = World(gpu_node("n"), *pods[:2])
    assert "does not exist" in world.schedule()["g"].message
    world.store(group)
    assert "needs 3 pods, and only 2 exist" in world.schedule()["g"].message
    world.store(pods[2])
    world.schedule()
    assert world.nodes_of("g") == ["n"] * 3


def test_further_pods_and_replacements_stay_in_the_gangs_rack():
    world = World(*racks(), *gang("g", 5, 2, minimum=3, rack="required"))
    assert "has its minimum, and no room for more in rack a" in world.schedule()["g"].message
    assert world.nodes_of("g") == ["a1", "a1", "a2", "a2"]
    world.update("g-0", status={"phase": "Failed"})
    world.schedule()
    assert world.pods["default/g-4"].spec.node_name == world.pods["default/g-0"].spec.node_name


def test_members_that_have_succeeded_count():
    world = World(gpu_node("n", 3), *gang("g", 4, minimum=3))
    world.schedule()
    for name in ("g-0", "g-1"):
        world.update(name, status={"phase": "Succeeded"})
    world.schedule()
    assert world.pods["default/g-3"].spec.node_name == "n"


@pytest.mark.parametrize(("seconds", "taken"), [(10, []), (20, ["n"])])
def test_a_lost_members_node_is_kept_a_while_for_its_replacement(seconds, taken):
    world = World(gpu_node("n", 4), *gang("g", 4))
    world.schedule()
    world.store(gpu_pod("single", 1))
    world.delete("g-0")
    world.now += seconds
    world.schedule()
    assert world.nodes_of("single") == taken


def test_a_gang_that_is_deleted_keeps_no_node():
    world = World(gpu_node("n", 4), *gang("g", 4))
    world.schedule()
    for index in range(4):
        world.delete(f"g-{index}")
    assert world.decider.reserved.count() == 0


def test_pods_whose_admission_depends_on_their_order_are_bound_one_after_another():
    """Two NUMA nodes of 8 CPUs take 3, 5, 3 and 5, but not 3, 3, 5 and 5."""
    world = World(objects.node("n", {"cpu": "16"}), topology("n", [8, 8], {}), *pinned_gang("g", 3, 3, 5, 5))
    first = world.schedule()["g"]
    assert (len(first.assumed), list(first.nominated.values())) == (1, ["n"] * 3)
    assert not world.schedule()["g"].assumed
    free, holdings = [8, 8], {}
    for _ in range(3):
        for pod in world.pods.values():
            if pod.spec.node_name and pod.name not in holdings:
                cpus = pod.spec.containers[0].resources.requests["cpu"].milli // 1000
                zone = next(zone for zone in (0, 1) if free[zone] >= cpus)
                free[zone], holdings[pod.name] = free[zone] - cpus, (zone, cpus)
        world.store(topology("n", free, holdings))
        world.schedule()
    assert world.nodes_of("g") == ["n"] * 4


def test_a_gang_that_waits_for_a_report_keeps_other_pinned_pods_off_its_nodes():
    world = World(objects.node("n", {"cpu": "16"}), topology("n", [8, 8], {}), pinned_pod("old", 3, nodeName="n"))
    world.store(*pinned_gang("g", 3, 5, 5))
    decision = world.schedule()["g"]
    assert (decision.outcome, decision.assumed) == (Outcome.NOT_PERMITTED, [])
    assert (
        "Reserved for the gang" in world.decider.reserved.open_to([world.cache.pending(world.pods["default/old"])]).note
    )


def test_a_gang_preempts_in_one_rack_takes_gangs_whole_and_keeps_the_room():
    world = World(*racks(), *gang("low", 4, 2, rack="required"))
    world.schedule()
    world.store(*(gpu_pod(f"mid-{node}", 4, nodeName=node, priority=5) for node in ("b1", "b2")))
    world.store(*gang("high", 3, 2, rack="required", priority=10))
    decision = world.schedule()["high"]
    assert sorted(pod.name for pod in decision.victims) == [f"low-{index}" for index in range(4)]
    assert set(decision.nominated.values()) == {"a1", "a2"}
    world.delete(*(pod.name for pod in decision.victims))
    world.store(*gang("rival", 2, 2, priority=10))
    assert not world.decide("rival-0").assumed
    assert len(world.decide("high-0").assumed) == 3


def test_a_gang_does_not_preempt_again_while_its_victims_terminate():
    small = [gpu_pod(f"small-{n}", 2, nodeName=f"a{1 + n % 2}") for n in range(4)]
    world = World(*racks(), *small, *(gpu_pod(f"big-{node}", 4, nodeName=node) for node in ("b1", "b2")))
    for index in range(4):
        world.update(f"small-{index}", metadata=TERMINATING)
    world.store(*gang("high", 2, 4, rack="required", priority=10))
    assert all(pod.terminating for pod in world.schedule()["high"].victims)
    assert set(world.decide("high-0").nominated.values()) == {"a1", "a2"}


@pytest.mark.parametrize(("size", "rack"), [(5, None), (3, "required")])
def test_a_gang_that_can_never_fit_preempts_nobody_and_reserves_nothing(size, rack):
    world = World(*racks(), *(gpu_pod(f"low-{node}", 4, nodeName=node) for node in ("a1", "a2", "b1", "b2")))
    world.store(*gang("high", size, 4, rack=rack, priority=10))
    world.now += 3600
    decision = world.schedule()["high"]
    assert (decision.victims, decision.nominated, world.decider.reserved.count()) == ([], {}, 0)


def full_of_small_pods(**rules):
    nodes = ("a1", "a2", "b1", "b2")
    world = World(*racks(2), *(gpu_pod(f"small-{n}", 1, nodeName=nodes[n % 4]) for n in range(8)), **rules)
    world.store(*gang("big", 2, 2, rack="required"))
    return world


@pytest.mark.parametrize(
    ("rules", "restarts", "starts"), [({}, False, True), ({}, True, True), ({"reserve_after": 1e6}, False, False)]
)
def test_small_pods_pass_a_gang_only_until_it_reserves_nodes(rules, restarts, starts):
    world = full_of_small_pods(**rules)
    for index in range(16):
        world.now += 30
        world.delete(
            next(pod.name for pod in world.pods.values() if pod.name.startswith("small") and pod.spec.node_name)
        )
        world.store(gpu_pod(f"small-{8 + index}", 1))
        if restarts:
            world.restart()
        world.schedule()
        assert world.decider.reserved.count() <= 2
        if index == 0:
            assert len(world.nodes_of("small")) == 8
    assert bool(world.nodes_of("big")) == starts


@pytest.mark.parametrize(
    ("later", "nodes"),
    [
        (gpu_pod("later", 1), []),
        (gpu_pod("later", 1, priority=1), ["a1"]),
        (owned(gpu_pod("later", 1), "Pod", "small-4"), ["a1"]),
    ],
)
def test_a_reservation_is_no_bar_to_a_higher_priority_or_to_the_pods_of_a_driver_there(later, nodes):
    world = full_of_small_pods()
    world.now += 61
    assert "It has reserved a1, a2" in world.schedule()["big"].message
    world.delete("small-0")
    world.store(later)
    world.schedule()
    assert world.nodes_of("later") == nodes


@pytest.mark.parametrize("staying", [owned(gpu_pod("web", 1), "ReplicaSet"), gpu_pod("urgent", 1, priority=1)])
def test_no_node_is_reserved_behind_a_service_or_a_higher_priority(staying):
    world = World(gpu_node("n", 4), staying | {"spec": staying["spec"] | {"nodeName": "n"}}, *gang("g", 4))
    world.now += 61
    world.schedule()
    assert world.decider.reserved.count() == 0


def test_only_the_first_gang_of_each_pool_reserves():
    pools = [gpu_node(f"{pool}{n}", 2, pool=pool) for pool in "xy" for n in (1, 2)]
    world = World(*pools, *(gpu_pod(f"on-{each}", 2, nodeName=each) for each in ("x1", "x2", "y1", "y2")))
    for name, pool in (("first", "x"), ("second", "x"), ("third", "y")):
        world.now += 61
        world.store(*gang(name, 2, nodeSelector={"pool": pool}))
    world.now += 61
    assert [name for name, each in world.schedule().items() if "has reserved" in each.message] == ["first", "third"]


def test_an_incomplete_gang_is_completed_on_nodes_that_an_older_gang_has_reserved():
    world = World(gpu_node("n", 4), *gang("half", 2))
    world.schedule()
    world.store(*gang("old", 4))
    world.now += 61
    assert "has reserved n" in world.schedule()["old"].message
    world.delete("half-0")
    world.store(join(gpu_pod("half-2", 1), "half"))
    assert len(world.decide("half-2").assumed) == 1


@pytest.mark.parametrize(
    ("version", "name"), [("v1alpha2", "PodGroupScheduled"), ("v1beta1", "PodGroupInitiallyScheduled")]
)
def test_the_condition_of_kubernetes_own_group_stays_true_and_leaves_others_alone(version, name):
    resource = Resource(f"scheduling.k8s.io/{version}", "PodGroup", "podgroups")
    stored, seen = {"conditions": [{"type": "Other", "status": "True"}]}, []
    for phase in ("Pending", "Scheduling", "Unknown"):
        stored |= status._conditions(stored, status._Progress(phase, 0, 0, 0, "no room"), resource)
        seen.append({each["type"]: each["status"] for each in stored["conditions"]})
    assert seen == [{"Other": "True", name: each} for each in ("False", "True", "True")]


ARRIVALS = st.lists(
    st.tuples(st.integers(1, 4), st.sampled_from([1, 2]), st.sampled_from([None, "required"])), max_size=10
)


@settings(max_examples=25, derandomize=True, deadline=None, phases=[Phase.generate])
@given(ARRIVALS, st.randoms(use_true_random=False))
def test_every_gang_starts_whole_and_in_the_end(arrivals, chance):
    world, waiting, running = World(*racks()), {}, []
    for step in range(2 * len(arrivals) + 1):
        world.now += 40
        for size, gpus, rack in arrivals[step : step + 1]:
            world.store(*gang(f"g{step}x", size, gpus, rack=rack))
            waiting[f"g{step}x"] = size, rack
        if running and (step >= len(arrivals) or chance.random() < 0.4):
            name = running.pop(chance.randrange(len(running)))
            world.delete(*(pod.name for pod in list(world.pods.values()) if pod.name.startswith(name)))
        world.schedule()
        for name, (size, rack) in list(waiting.items()):
            if nodes := world.nodes_of(name):
                assert len(nodes) == size
                assert not rack or len({node[0] for node in nodes}) == 1
                running.append(name)
                del waiting[name]
    assert not waiting
