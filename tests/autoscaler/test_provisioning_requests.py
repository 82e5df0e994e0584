"""The real loop in virtual time, with ProvisioningRequests."""

import asyncio
from datetime import timedelta

import pytest

from tests.autoscaler.provisioning import ATOMIC, CHECK, CONSUMES, deciding_condition, pod_template, request
from tests.autoscaler.simulation.cloud import PROVISION_SECONDS
from tests.autoscaler.test_gangs import HOUR, PATIENT, of_kind_b
from tests.autoscaler.test_loop import begin, group, in_virtual_time


def serving(*groups, **options):
    simulation = begin(*groups, provisioning_requests=True, **options)
    for kind in "ab":
        # Only limits, so that a node holds one pod only if the API server's defaults are applied.
        simulation.world.stored["PodTemplate"][kind] = pod_template(kind, {"cpu": 3}, nodeSelector={"kind": kind})
    return simulation


def ask(simulation, name, kind, counts, **parameters):
    """Returns a function that gives the deciding condition's type and reason."""
    body = request(name, kind, counts, **parameters)
    body["metadata"] |= {"namespace": "default", "uid": name, "creationTimestamp": simulation.loop.now().isoformat()}
    simulation.world.stored["ProvisioningRequest"][name] = body
    return lambda: deciding_condition(body)[:2]


def consume(simulation, name, kinds):
    for index, kind in enumerate(kinds):
        simulation.world.add_pod(f"{name}-{kind}-{index}", kind, annotations={CONSUMES: name})
    simulation.world.reconcile()


@in_virtual_time
async def test_room_is_bought_once_booked_across_a_restart_and_removed_when_the_booking_expires():
    simulation = serving(first := group(), second := of_kind_b())
    condition = ask(simulation, "job", ATOMIC, {"a": 2, "b": 1})
    await asyncio.sleep(5)
    assert (condition(), len(first.units), len(second.units)) == (("Accepted", "WaitingForNodes"), 2, 1)
    while condition()[0] == "Accepted":
        await asyncio.sleep(10)
    assert (condition(), len(simulation.world.nodes)) == (("Provisioned", "CapacityIsFound"), 3)
    simulation.stop()
    simulation.start()
    consume(simulation, "job", "b")
    await asyncio.sleep(570)
    assert (condition()[0], len(simulation.world.nodes)) == ("Provisioned", 3)
    await asyncio.sleep(400)
    assert condition() == ("BookingExpired", "CapacityReservationTimeExpired")
    assert (len(first.units), len(second.units), simulation.cloud.seen["bought"]) == (0, 1, 3)


@in_virtual_time
async def test_pods_that_come_before_their_room_cause_no_second_scale_up():
    simulation = serving(group())
    condition = ask(simulation, "job", ATOMIC, {"a": 4})
    consume(simulation, "job", "aaaa")
    await asyncio.sleep(PROVISION_SECONDS)
    assert (condition(), simulation.cloud.seen["bought"]) == (("BookingExpired", "CapacityBookingConsumed"), 4)


@in_virtual_time
async def test_a_check_buys_nothing_and_room_is_promised_once():
    simulation = serving(group(), nodes=[3], defaults=PATIENT)
    first, second = ask(simulation, "first", CHECK, {"a": 2}), ask(simulation, "second", CHECK, {"a": 2})
    once = ask(simulation, "once", CHECK, {"a": 2}, noRetry="true")
    await asyncio.sleep(200)
    assert [first()[0], second(), once()[0]] == ["Provisioned", ("Accepted", "CapacityIsNotFound"), "Failed"]
    await asyncio.sleep(500)
    assert [first()[0], second()[0], simulation.cloud.seen["bought"]] == ["BookingExpired", "Provisioned", 0]


@in_virtual_time
async def test_two_requests_get_nodes_of_their_own():
    simulation = serving(group(), nodes=[1], booking_time=HOUR)
    conditions = [ask(simulation, name, ATOMIC, {"a": 2}) for name in ("first", "second")]
    await asyncio.sleep(PROVISION_SECONDS)
    assert ([each()[0] for each in conditions], simulation.cloud.seen["bought"]) == (["Provisioned"] * 2, 3)


@pytest.mark.parametrize(
    ("loss", "wanted"),
    [("node", ("CapacityRevoked", "NodesDeleted")), ("room", ("BookingExpired", "FailedToBookCapacity"))],
)
@in_virtual_time
async def test_a_booking_that_is_lost_is_not_bought_again(loss, wanted):
    simulation = serving(pool := group(), nodes=[2])
    condition = ask(simulation, "job", ATOMIC, {"a": 2})
    await asyncio.sleep(5)
    assert condition()[0] == "Provisioned"
    if loss == "node":
        simulation.cloud.replace(pool, pool.instances[0])
        pool.instances[0].doomed = True
    else:
        simulation.world.scale(("a", "large"), 1)
    await asyncio.sleep(70)
    assert (condition(), simulation.cloud.seen["bought"]) == (wanted, 0)


@in_virtual_time
async def test_a_part_of_a_requests_nodes_is_given_back():
    groups = group(), of_kind_b(shortage="mute")
    simulation = serving(*groups, first_back_off=HOUR, longest_back_off=HOUR, defaults=PATIENT)
    condition = ask(simulation, "job", ATOMIC, {"a": 2, "b": 1})
    await asyncio.sleep(PROVISION_SECONDS + 200)
    assert (condition(), [len(each.units) for each in groups]) == (("Accepted", "CapacityIsNotFound"), [0, 0])
    assert simulation.cloud.seen["node deleted"] == 2


@pytest.mark.parametrize(
    ("kind", "counts", "wanted"),
    [
        (ATOMIC, {"a": 13}, ("Accepted", "CapacityIsNotFound")),
        (ATOMIC, {"a": 1, "missing": 1}, ("Accepted", "FailedToCreatePods")),
        (ATOMIC, {"a": 1, "wrong": 1}, ("Failed", "FailedToCreatePods")),
        (ATOMIC, {"a": 1, "no/name": 1}, ("Failed", "FailedToCreatePods")),
        (ATOMIC, {"a": 2**31 - 1}, ("Failed", "FailedToCreatePods")),
        (ATOMIC, {}, ("Failed", "FailedToCreatePods")),
        (ATOMIC, {"a": "many"}, (None, "")),
        ("queued-provisioning.gke.io", {"a": 1}, (None, "")),
    ],
)
@in_virtual_time
async def test_a_request_that_cannot_be_met_buys_nothing_and_stops_no_other(kind, counts, wanted):
    simulation = serving(first := group(), second := of_kind_b())
    simulation.world.stored["PodTemplate"]["wrong"] = pod_template("wrong", {"cpu": "-1"})
    condition, _ = ask(simulation, "job", kind, counts), ask(simulation, "other", ATOMIC, {"b": 1})
    await asyncio.sleep(5)
    assert (condition(), len(first.units), len(second.units)) == (wanted, 0, 1)


@in_virtual_time
async def test_a_request_fails_after_a_week():
    simulation = serving(group(), interval=timedelta(days=4).total_seconds())
    condition = ask(simulation, "job", CHECK, {"a": 1})
    await asyncio.sleep(timedelta(days=9).total_seconds())
    assert condition() == ("Failed", "Expired")


@in_virtual_time
async def test_a_dry_run_answers_nothing():
    simulation = serving(pool := group(), dry_run=True)
    condition = ask(simulation, "job", ATOMIC, {"a": 2})
    await asyncio.sleep(5)
    assert simulation.autoscaler.report.document["decisions"] == [{"action": "ScaleUp", "group": "g", "count": 2}]
    assert (condition(), pool.units) == ((None, ""), [])
