"""The real loop in virtual time, in one chosen situation each."""

import asyncio
import dataclasses
import functools
from datetime import timedelta
from random import Random

import pytest
from prometheus_client import REGISTRY

from kubestow.api.node import ZONE
from kubestow.api.node_group import NodeTemplate
from kubestow.autoscaler.provider import NoAnswer
from kubestow.testing import make_node, make_pod
from tests.autoscaler.simulation import cluster
from tests.autoscaler.simulation.cloud import PROVISION_SECONDS, Group, Unreliable
from tests.autoscaler.simulation.run import SETTINGS, Simulation, simulate
from tests.autoscaler.simulation.virtual_time import START

LARGE, SMALL = ("a", "large"), ("a", "small")


def in_virtual_time(test):
    @functools.wraps(test)
    def run(**arguments):
        simulate(functools.partial(test, **arguments))

    return run


def group(name="g", opt_in="scaleDown", shortage="", ignores_marks=False):
    return Group(name, "a", opt_in, shortage, recovers=False, ignores_marks=ignores_marks)


def begin(*groups, nodes=(), pods=(), interval=60, **settings):
    """`nodes` has how many each group starts with."""
    settings = dataclasses.replace(SETTINGS, scan_interval=timedelta(seconds=interval), **settings)
    simulation = Simulation(Random(0), groups, settings)
    simulation.cloud.lag, simulation.cloud.ending_seconds = 0, 1
    for each, count in zip(groups, nodes, strict=False):
        for _ in range(count):
            simulation.cloud.add_running(each, START - timedelta(days=1))
    for app, replicas in dict(pods).items():
        simulation.world.scale(app, replicas)
    simulation.loop.call_later(1, simulation.start)
    return simulation


def status(simulation, name="g"):
    return simulation.world.node_groups[name]["status"]


def reporting(monkeypatch, change):
    """`change` takes a ProviderGroup, and returns the fields to replace."""
    real = Unreliable._group
    monkeypatch.setattr(Unreliable, "_group", lambda *a: dataclasses.replace(found := real(*a), **change(found)))


@pytest.mark.parametrize("opt_in", ["scaleUp", "scaleDown"])
@pytest.mark.parametrize("knows_nodes", [False, True])
@pytest.mark.parametrize("since", [0, 100])
@in_virtual_time
async def test_nothing_is_shrunk_while_the_provider_lists_no_instances(opt_in, knows_nodes, since):
    simulation = begin(pool := group(opt_in=opt_in), nodes=[2], pods={LARGE: 2})
    simulation.cloud.knows_nodes = knows_nodes
    simulation.loop.call_later(since, simulation.cloud.set_listing, pool, "nothing")
    await asyncio.sleep(200)
    simulation.stop()
    simulation.start()
    await asyncio.sleep(2 * PROVISION_SECONDS)
    assert (len(pool.units), "node g-0 is" in status(simulation)["message"]) == (2, True)


@pytest.mark.parametrize("shortage", ["absent", "mute", "replaced"])
@in_virtual_time
async def test_a_failed_scale_up_is_taken_back_beside_a_node_that_the_provider_gives_an_error_for(shortage):
    simulation = begin(cheap := group(shortage=shortage), dear := group("dear"), nodes=[1], pods={LARGE: 3})
    simulation.world.add_node("foreign", "c", START - timedelta(days=1))
    await asyncio.sleep(PROVISION_SECONDS - 10)
    assert (len(cheap.units), len(dear.units)) == (3, 0)
    await asyncio.sleep(80)
    assert (len(cheap.units), len(dear.units), status(simulation)["state"]) == (1, 2, "BackingOff")


@in_virtual_time
async def test_a_reported_failure_moves_on_at_once():
    begin(cheap := group(shortage="reported"), dear := group("dear"), pods={LARGE: 1})
    await asyncio.sleep(190)
    assert (len(cheap.units), len(dear.units)) == (0, 1)


@in_virtual_time
async def test_a_request_is_not_taken_back_twice_by_a_new_process_that_sees_the_old_size():
    simulation = begin(pool := group(opt_in="scaleUp", shortage="reported"), nodes=[1], pods={LARGE: 2})
    simulation.cloud.lag = 40
    while not simulation.cloud.seen["withdrawn"]:
        await asyncio.sleep(5)
    simulation.stop()
    simulation.start()
    await asyncio.sleep(100)
    assert (len(pool.units), simulation.cloud.violations) == (1, [])


@in_virtual_time
async def test_a_group_whose_nodes_are_replaced_one_after_another_does_not_back_off(monkeypatch):
    simulation = begin(pool := group(), nodes=[2], pods={LARGE: 2})
    cloud, register = simulation.cloud, simulation.cloud._register

    def register_and_replace_the_other(group, instance):
        register(group, instance)
        cloud.replace(pool, next(each for each in pool.instances if each is not instance))

    monkeypatch.setattr(cloud, "_register", register_and_replace_the_other)
    cloud.replace(pool, pool.instances[0])
    await asyncio.sleep(2 * PROVISION_SECONDS)
    assert (cloud.seen["replaced"] > 5, "backOff" in status(simulation)) == (True, False)


@pytest.mark.parametrize("cause", ["provider", "watch"])
@pytest.mark.parametrize(("seconds", "removed"), [(15, True), (200, False)])
@in_virtual_time
async def test_only_a_long_failure_restarts_the_scale_down_clocks(monkeypatch, cause, seconds, removed):
    defaults = dataclasses.replace(SETTINGS.defaults, unneeded_time=timedelta(minutes=5))
    simulation = begin(pool := group(), nodes=[1], interval=10, defaults=defaults)

    async def fail(*_):
        raise NoAnswer("the deadline has passed")

    await asyncio.sleep(60)
    with monkeypatch.context() as patch:
        if cause == "provider":
            patch.setattr(Unreliable, "groups", fail)
        else:
            patch.setattr(simulation, "halt_reason", "Pod is not in sync")
        await asyncio.sleep(seconds)
        assert simulation.autoscaler.report.document["halted"]
    await asyncio.sleep(270 - seconds)
    assert (not pool.units) == removed


@in_virtual_time
async def test_a_node_whose_pods_have_gone_is_looked_at_again_at_once():
    defaults = dataclasses.replace(SETTINGS.defaults, unneeded_time=timedelta(seconds=30))
    simulation = begin(pool := group(), nodes=[1], pods={SMALL: 1}, interval=10, defaults=defaults)
    await asyncio.sleep(30)
    assert [each["reason"] for each in simulation.autoscaler.report.document["nodes"]] == ["NoPlaceToMovePods"]
    simulation.world.scale(SMALL, 0)
    await asyncio.sleep(60)
    assert not pool.units


def in_zone(zone, cpu=4):
    labels = {"kind": "a", ZONE: zone, "topology.disk.csi.azure.com/zone": zone}
    return NodeTemplate(make_node("", {"cpu": cpu}, labels=labels))


@in_virtual_time
async def test_a_templates_zone_voids_what_was_learned_only_if_it_lasts(monkeypatch):
    zones, random = ["1", "2", "3"], Random(0)
    reporting(monkeypatch, lambda _: {"template": in_zone(random.choice(zones))})
    simulation = begin(group(opt_in="scaleUp"), nodes=[1])
    await asyncio.sleep(200)
    before = status(simulation)
    await asyncio.sleep(2400)
    assert (status(simulation), "learned" in before) == (before, True)
    zones[:] = ["4"]
    await asyncio.sleep(2000)
    assert status(simulation)["provider"]["template"]["node"]["metadata"]["labels"][ZONE] == "4"
    assert "learned" not in status(simulation)


@in_virtual_time
async def test_details_of_a_revision_count_only_where_both_are_known(monkeypatch):
    details, kept = "", []
    reporting(monkeypatch, lambda _: {"revision_details": details})
    simulation = begin(group(opt_in="scaleUp"), nodes=[1])
    await asyncio.sleep(200)
    for details in ("a", "", "a", "", "b"):  # noqa: B007
        await asyncio.sleep(60)
        kept.append("learned" in status(simulation))
    assert kept == [True, True, True, True, False]


@in_virtual_time
async def test_a_huge_target_size_is_bounded(monkeypatch):
    reporting(monkeypatch, lambda _: {"target_size": 2**31 - 1, "max_size": 2**31 - 1})
    simulation = begin(group())
    await asyncio.sleep(2)
    assert status(simulation)["provider"]["awaited"] == 5000


@pytest.mark.parametrize(
    ("settings", "zones", "cpus", "want"),
    [
        pytest.param({"balance_similar_groups": False}, "xyz", 4, None, id="off"),
        pytest.param({}, "xyz", 4, [3, 3, 3], id="the smallest first"),
        pytest.param({}, "yz", 4, [2, 3, 4], id="only where the pods can run"),
        pytest.param({}, "xyz", 5, [4, 5, 0], id="not to other machines"),
        pytest.param({"balancing_labels": ("kind",)}, "xyz", 5, [3, 3, 3], id="by a label alone"),
    ],
)
@in_virtual_time
async def test_balancing_similar_groups(monkeypatch, settings, zones, cpus, want):
    reporting(monkeypatch, lambda found: {"template": in_zone(found.id, cpus if found.id == "z" else 4)})
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": list(zones)}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    model = cluster._PODS[LARGE]
    pod = model.replace(spec=model.spec.replace(affinity=make_pod("", affinity=affinity).spec.affinity))
    monkeypatch.setitem(cluster._PODS, LARGE, pod)
    monkeypatch.setattr(
        cluster,
        "node_of_kind",
        lambda _, name, **spec: make_node(name, {"cpu": 4}, labels=in_zone(name[0]).node.labels, **spec),
    )
    groups = [group(name) for name in "xyz"]
    simulation = begin(*groups, nodes=[2], pods={LARGE: 9}, **{"balance_similar_groups": True} | settings)
    for each in simulation.world.node_groups.values():
        del each["spec"]["hourlyCost"]
    await asyncio.sleep(10)
    sizes = [len(each.units) for each in groups]
    assert sum(sizes) == 9
    assert sorted(sizes) == sorted(want) if want else sizes != [3, 3, 3]
    assert sizes[0] == 2 or "x" in zones


@in_virtual_time
async def test_cluster_autoscalers_metrics_follow_a_scale_up_a_failure_and_a_scale_down():
    def value(name, **labels):
        return REGISTRY.get_sample_value(f"cluster_autoscaler_{name}", labels) or 0

    def totals():
        gpu = dict.fromkeys(("gpu_resource_name", "gpu_name", "dra_drivers"), "")
        return [
            value("scaled_up_nodes_total", **gpu),
            value("failed_scale_ups_total", reason="cloudProviderError", **gpu),
            value("old_unregistered_nodes_removed_count"),
            value("scaled_down_nodes_total", reason="empty", **gpu),
        ]

    before = totals()
    simulation = begin(group(shortage="failed"), group("dear"), pods={LARGE: 1})
    await asyncio.sleep(10)
    assert value("unschedulable_pods_count", type="unschedulable") == value("cluster_safe_to_autoscale") == 1
    await asyncio.sleep(290)
    assert value("node_group_backoff_status", node_group="g", reason="") == 1
    await asyncio.sleep(150)
    assert value("node_group_target_count", node_group="dear") == value("nodes_count", state="ready") == 1
    assert (value("cluster_cpu_current_cores"), value("max_nodes_count")) == (4, 24)
    simulation.world.scale(LARGE, 0)
    await asyncio.sleep(400)
    assert [now - then for now, then in zip(totals(), before, strict=True)] == [2, 1, 1, 1]


@in_virtual_time
async def test_a_machine_that_the_provider_must_keep_is_not_drained_and_the_others_go(monkeypatch):
    def keeping_the_first(self, group, nodes, listed=Unreliable._group):
        found = listed(self, group, nodes)
        first = dataclasses.replace(found.machines[0], no_removal="another would go")
        return dataclasses.replace(found, machines=(first, *found.machines[1:]))

    monkeypatch.setattr(Unreliable, "_group", keeping_the_first)
    simulation = begin(group(), nodes=[2], pods={SMALL: 2})
    first = min(simulation.world.nodes)
    await asyncio.sleep(900)
    assert [(name, node.spec.taints) for name, node in simulation.world.nodes.items()] == [(first, ())]
    assert simulation.world.node_groups["g"]["status"]["message"] == f"{first} is not deleted, as another would go"
