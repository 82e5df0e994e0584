"""The real loop replaces a node by a cheaper one, in virtual time."""

import asyncio
import dataclasses
from collections import Counter

import pytest

from kubestow.api import kinds
from kubestow.api.node_group import NodeTemplate
from kubestow.api.quantity import quantity
from tests.autoscaler.simulation import cloud, cluster
from tests.autoscaler.simulation.run import seeded, simulate
from tests.autoscaler.test_loop import LARGE, begin, group, in_virtual_time, status
from tests.lab import size
from tests.objects import GPU

HOUR = 3600


def overpaying(cheap=None, consolidates=True, **settings):
    """One pod fills a node of the dearer group."""
    cheap, dear = cheap or group("cheap"), dataclasses.replace(group("dear"), consolidates=consolidates)
    return begin(cheap, dear, nodes=[0, 1], pods={LARGE: 1}, **settings), cheap, dear


async def until(condition):
    async with asyncio.timeout(HOUR):
        while not condition():
            await asyncio.sleep(0.5)


@pytest.mark.parametrize("restart", [None, "bought", "registered", "tainted", "evicted"])
@in_virtual_time
async def test_a_node_is_replaced_once_and_its_pod_never_waits(restart):
    simulation, cheap, dear = overpaying()
    world = simulation.world
    stages = {
        "bought": lambda: cheap.units,
        "registered": lambda: len(world.nodes) == 2,
        "tainted": lambda: world.nodes["dear-0"].spec.taints,
        "evicted": lambda: world.evictions,
    }
    for name, reached in stages.items():
        await until(reached)
        assert not world.pending("a") and world.evictions == (name == "evicted")
        if name == restart:
            simulation.stop()
            await asyncio.sleep(200)
            simulation.start()
    await asyncio.sleep(HOUR)
    assert (len(cheap.units), len(dear.units), simulation.cloud.seen["bought"], world.evictions) == (1, 0, 1, 1)
    assert not (simulation.cloud.violations or simulation.unfinished())


@in_virtual_time
async def test_nothing_is_evicted_until_the_new_node_shows_its_devices(monkeypatch):
    def with_gpu(node):
        room = {GPU: quantity(1), **node.allocatable}
        return node.replace(status=node.status.replace(allocatable=room, capacity=room))

    monkeypatch.setitem(cloud._TEMPLATES, "a", NodeTemplate(with_gpu(cluster.node_of_kind("a"))))
    simulation, cheap, dear = overpaying()
    world = simulation.world
    await until(lambda: len(world.nodes) == 2)
    await asyncio.sleep(300)
    assert not (world.evictions or world.nodes["dear-0"].spec.taints)
    new = world.nodes[cheap.instances[0].name]
    world.put(kinds.NODE, new, with_gpu(new))
    await until(lambda: not dear.units)
    assert len(world.pods_on(new.name)) == 1


@pytest.mark.parametrize("shortage", ["absent", "failed", "mute"])
@in_virtual_time
async def test_a_replacement_that_does_not_come_is_given_up_and_not_soon_tried_again(shortage):
    simulation, cheap, dear = overpaying(group("cheap", shortage=shortage))
    await asyncio.sleep(2 * HOUR)
    assert (len(cheap.units), len(dear.units), simulation.cloud.seen["bought"]) == (0, 1, 1)
    assert status(simulation, "dear")["lastReplacement"]["givenUp"] and not simulation.world.evictions


@pytest.mark.parametrize(
    ("opt_in", "arguments"),
    [
        ("scaleDown", {"consolidates": False}),
        ("scaleUp", {}),
        ("scaleDown", {"dry_run": True}),
        ("scaleDown", {"scale_down": False}),
    ],
)
@in_virtual_time
async def test_nothing_is_bought_without_every_opt_in(opt_in, arguments):
    simulation, _, dear = overpaying(group("cheap", opt_in), **arguments)
    await asyncio.sleep(HOUR / 3)
    assert (simulation.cloud.seen["bought"], len(dear.units)) == (0, 1)


@in_virtual_time
async def test_after_an_opt_out_the_old_node_stays_and_the_new_one_goes():
    simulation, cheap, dear = overpaying()
    await until(lambda: cheap.units)
    simulation.world.node_groups["dear"]["spec"]["consolidate"] = False
    await asyncio.sleep(HOUR / 2)
    assert (len(cheap.units), len(dear.units), simulation.world.evictions) == (0, 1, 0)


def test_no_run_with_faults_removes_what_it_must_not_buys_twice_or_leaves_a_pod_without_a_node():
    seen, failed = Counter(), {}
    for seed in range(runs := size(12, 400)):
        found = simulate(seeded, seed, True)
        seen += found.seen
        failed |= {seed: found.violations} if found.violations else {}
    print(f"{runs} runs: {dict(seen)}")
    assert failed == {} and seen["replacing"]
