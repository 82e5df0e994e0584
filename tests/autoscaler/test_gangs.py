"""The real loop in virtual time, with gangs."""

import asyncio
import dataclasses
from datetime import timedelta
from random import Random

import pytest

from kubestow.autoscaler.provider import Busy, ProviderError
from tests.autoscaler.simulation.cloud import PROVISION_SECONDS, SHORTAGES, Unreliable
from tests.autoscaler.simulation.run import LONGEST_SECONDS, SETTINGS, Simulation
from tests.autoscaler.test_loop import begin, group, in_virtual_time, status
from tests.lab import size

HOUR = timedelta(hours=1)
PATIENT = dataclasses.replace(SETTINGS.defaults, unneeded_time=HOUR)
"""A node can then go only by being given back."""


def of_kind_b(name="b", **fields):
    return dataclasses.replace(group(name, **fields), kind="b")


@pytest.mark.parametrize("marked", [1, None])
@in_virtual_time
async def test_a_gang_gets_its_nodes_in_two_groups_at_once(marked):
    simulation = begin(first := group(), second := of_kind_b())
    simulation.world.add_gang("job", "aaab", marked)
    await asyncio.sleep(5)
    assert (len(first.units), len(second.units)) == (3, 1)
    await asyncio.sleep(PROVISION_SECONDS)
    assert (simulation.world.pods_on(""), simulation.cloud.seen["bought"]) == ([], 4)
    assert not status(simulation).get("gangScaleUps")


@pytest.mark.parametrize("members", ["a" * 13, "aab"])
@in_virtual_time
async def test_nothing_is_bought_for_a_gang_that_would_still_not_fit(members):
    simulation = begin(group(), of_kind_b(opt_in=""))
    simulation.world.add_gang("job", members)
    await asyncio.sleep(200)
    assert not simulation.cloud.seen["bought"]
    assert {each["state"] for each in simulation.autoscaler.report.document["pods"]} == {"NoPlace"}


@pytest.mark.parametrize("error", [Busy, ProviderError])
@in_virtual_time
async def test_a_group_that_refuses_its_part_keeps_the_next_from_adding_any_but_for_other_pods(error, monkeypatch):
    async def refuse(self, group, change, resize=Unreliable.resize):
        if group.id == "g":
            raise error("not now")
        await resize(self, group, change)

    monkeypatch.setattr(Unreliable, "resize", refuse)
    simulation = begin(group(), second := of_kind_b())
    simulation.world.add_gang("job", "abb")
    simulation.world.add_pod("single", "b")
    await asyncio.sleep(200)
    assert len(second.units) == 1


@pytest.mark.parametrize("shortage", size(["mute", "reported"], SHORTAGES))
@pytest.mark.parametrize(("opt_in", "left"), [("scaleDown", 0), ("scaleUp", 2)])
@in_virtual_time
async def test_a_part_is_given_back_after_a_restart_if_its_group_has_opted_in(shortage, opt_in, left):
    groups = group(opt_in=opt_in), of_kind_b(shortage=shortage)
    simulation = begin(*groups, first_back_off=HOUR, longest_back_off=HOUR, defaults=PATIENT)
    simulation.world.add_gang("job", "aab")
    await asyncio.sleep(5)
    assert simulation.cloud.seen["bought"] == 3
    simulation.stop()
    simulation.start()
    await asyncio.sleep(PROVISION_SECONDS + 200)
    assert ([len(each.units) for each in groups], simulation.cloud.violations) == ([left, 0], [])


@in_virtual_time
async def test_a_group_that_runs_out_of_stock_gets_its_part_back_and_is_tried_again(monkeypatch):
    simulation = begin(pool := group(), interval=30, defaults=PATIENT)
    launch = simulation.cloud.launch
    monkeypatch.setattr(simulation.cloud, "launch", lambda g, unit: len(g.instances) < 2 and launch(g, unit))
    simulation.world.add_gang("job", "aaa")
    await asyncio.sleep(PROVISION_SECONDS + 240)
    assert (len(pool.units), simulation.cloud.seen["node deleted"]) == (0, 2)
    monkeypatch.undo()
    await asyncio.sleep(2 * PROVISION_SECONDS)
    assert (simulation.world.pods_on(""), simulation.cloud.seen["bought"], simulation.cloud.violations) == ([], 6, [])


@in_virtual_time
async def test_a_part_is_kept_if_another_group_can_add_the_rest():
    simulation = begin(group(), of_kind_b(shortage="mute"), of_kind_b("dear"))
    simulation.world.add_gang("job", "aab")
    await asyncio.sleep(2 * PROVISION_SECONDS)
    assert (simulation.world.pods_on(""), simulation.cloud.seen["node deleted"]) == ([], 0)


@in_virtual_time
async def test_scale_down_leaves_a_running_gang_alone():
    eager = dataclasses.replace(SETTINGS.defaults, utilization_threshold=1)
    simulation = begin(pool := group(), nodes=[3], defaults=eager)
    simulation.world.add_gang("job", "aa")
    await asyncio.sleep(400)
    assert (len(pool.units), simulation.world.evictions) == (2, 0)
    assert {each["reason"] for each in simulation.autoscaler.report.document["nodes"]} == {"RunningGang"}


@pytest.mark.parametrize("seed", range(size(3, 100)))
@in_virtual_time
async def test_gangs_start_in_spite_of_crashes_and_failing_calls_and_nothing_is_bought_twice(seed):
    random = Random(seed)
    groups = [group("g0", shortage=random.choice(["", *SHORTAGES])), group("g1"), of_kind_b("g2")]
    simulation = Simulation(random, groups)
    for name in ("first", "second"):
        members = random.choices("aab", k=random.randint(2, 4))
        simulation.loop.call_later(random.uniform(0, 600), simulation.world.add_gang, name, members)
    simulation.rate = random.choice([0.2, 0.5])
    simulation.start()
    await asyncio.sleep(900)
    simulation.rate = 0
    while simulation.unfinished() and simulation.loop.time() < LONGEST_SECONDS:
        await asyncio.sleep(60)
    assert simulation.cloud.violations + simulation.unfinished() == []
