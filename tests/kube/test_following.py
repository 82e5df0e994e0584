"""The informer and leader election, against a real API server."""

import asyncio
import time

import msgspec
import pytest

from kubestow.api.meta import Object
from kubestow.kube import client as client_module
from kubestow.kube import informer as informer_module
from kubestow.kube.client import decoder
from kubestow.kube.errors import Forbidden, Gone
from kubestow.kube.informer import Informer
from kubestow.kube.leader import Election, LostLeadership
from kubestow.kube.resources import Resource
from tests.kube.support import CONFIG_MAPS, config_map, connect, running, until

WIDGETS = Resource("example.com/v1", "Widget", "widgets")
WIDGET_DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Cluster",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    },
}


def number(raw):
    """A config map's `n`; zero is left out."""
    return int(msgspec.json.decode(raw)["data"]["n"]) or None


def follow(client, group):
    changes = []
    informer = Informer(
        client, CONFIG_MAPS, number, labels=f"group={group}", on_change=lambda *pair: changes.append(pair)
    )
    return informer, changes


def lists():
    return informer_module.LISTS.labels(CONFIG_MAPS).collect()[0].samples[0].value


async def forever():
    await asyncio.Event().wait()


async def test_changes_arrive_in_order_and_a_bad_object_fails_alone(shared_cluster):
    api = shared_cluster.api
    api.create(config_map("a", "order", n="1"))
    async with connect(shared_cluster) as client:
        informer, changes = follow(client, "order")
        async with running(informer.run()):
            await informer.synced()
            api.patch("ConfigMap", "a", {"data": {"unread": "x" * 900_000}})
            api.patch("ConfigMap", "a", {"data": {"n": "2"}})
            api.patch("ConfigMap", "a", {"data": {"n": "two"}})
            api.create(config_map("left-out", "order", n="0"))
            api.create(config_map("b", "order", n="3"))
            await until(lambda: "default/b" in informer.items)
            assert (informer.items, list(informer.unreadable)) == ({"default/a": 2, "default/b": 3}, ["default/a"])
            api.delete("ConfigMap", "a")
            await until(lambda: "default/a" not in informer.items)
    assert changes == [(None, 1), (1, 2), (None, 3), (2, None)]
    assert not informer.unreadable
    assert not informer.in_sync


async def test_a_watch_that_times_out_resumes_without_a_list(shared_cluster, monkeypatch):
    monkeypatch.setattr(client_module, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(informer_module, "SETTLED_SECONDS", 0)
    async with connect(shared_cluster) as client:
        informer, changes = follow(client, "resumed")
        async with running(informer.run()):
            await informer.synced()
            before = lists()
            await asyncio.sleep(1.2)
            shared_cluster.api.create(config_map("late", "resumed", n="1"))
            await until(lambda: changes)
            assert (lists(), informer.in_sync) == (before, True)


async def test_an_optional_kind_is_empty_until_it_is_installed(shared_cluster):
    async with connect(shared_cluster) as client:
        informer = Informer(client, WIDGETS, decoder(Object), optional=True)
        async with running(informer.run()):
            await informer.synced()
            assert informer.items == {}
            shared_cluster.api.create(WIDGET_DEFINITION)
            shared_cluster.api.create({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}})
            await until(lambda: "w" in informer.items)


async def test_a_kind_that_may_be_listed_but_not_watched_is_never_in_sync(shared_cluster):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]
    async with connect(shared_cluster, {"token": shared_cluster.token_for("lister", rules=rules)}) as client:
        informer, _ = follow(client, "none")
        async with running(informer.run()):
            assert isinstance(await until(lambda: informer.error), Forbidden)
            assert not informer.in_sync


async def test_a_leader_that_stops_cleans_up_and_then_hands_over(shared_cluster):
    steps = []

    async def work():
        try:
            steps.append("first works")
            await forever()
        finally:
            await asyncio.sleep(0.3)
            steps.append("first has cleaned up")

    async def take_over():
        steps.append("second works")

    async with connect(shared_cluster) as client:
        # The first lease is so long that only its release lets the second in.
        first = Election(client, "handed", "default", duration=3600)
        second = Election(client, "handed", "default", duration=2)
        async with running(first.run(work)):
            await until(lambda: steps)
            waiting = asyncio.create_task(second.run(take_over))
            await asyncio.sleep(0.3)
            assert (first.leading, second.leading) == (True, False)
        await waiting
    assert steps == ["first works", "first has cleaned up", "second works"]
    assert shared_cluster.api.get("Lease", "handed")["spec"]["leaseTransitions"] == 1


async def test_a_dead_leader_is_waited_out_whatever_its_clock_said(shared_cluster):
    spec = {"holderIdentity": "dead", "leaseDurationSeconds": 1, "renewTime": "2001-01-01T00:00:00.000000Z"}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "left"}, "spec": spec}
    shared_cluster.api.create(lease)
    async with connect(shared_cluster) as client:
        election, began = Election(client, "left", "default", identity="heir", duration=6), time.monotonic()
        async with running(election.run(forever)):
            await until(lambda: election.leading)
            assert time.monotonic() - began >= 1
            assert shared_cluster.api.get("Lease", "left")["spec"]["holderIdentity"] == "heir"


async def test_a_leader_whose_lease_is_taken_stops(shared_cluster):
    async with connect(shared_cluster) as client:
        election = Election(client, "taken", "default", duration=9)
        leading = asyncio.create_task(election.run(forever))
        await until(lambda: election.leading)
        shared_cluster.api.patch("Lease", "taken", {"spec": {"holderIdentity": "other"}})
        with pytest.raises(LostLeadership, match="gone to other"):
            await leading
    assert not election.leading
    assert shared_cluster.api.get("Lease", "taken")["spec"]["holderIdentity"] == "other"


async def test_an_outage_ends_leadership_and_what_was_missed_is_caught_up(shared_cluster):
    api = shared_cluster.api
    names = {"kept": "1", "changed": "2", "deleted": "3", "remade": "4"}
    [old, *_] = [api.create(config_map(name, "outage", n=n)) for name, n in names.items()]
    async with connect(shared_cluster) as client:
        (informer, changes), election = follow(client, "outage"), Election(client, "outage", "default", duration=3)
        async with running(informer.run()):
            await informer.synced()
            changes.clear()
            before = informer.items
            leading = asyncio.create_task(election.run(forever))
            await until(lambda: election.leading)
            shared_cluster.apiserver.kill()
            await until(lambda: not informer.in_sync and not election.leading)

            # These calls block the event loop, so the informer sees none of it happen.
            shared_cluster.restart_apiserver()
            api.patch("ConfigMap", "changed", {"data": {"n": "20"}})
            api.delete("ConfigMap", "deleted")
            api.delete("ConfigMap", "remade")
            api.create(config_map("remade", "outage", n="40"))
            shared_cluster.compact()

            await informer.synced()
            assert changes == [(3, None), (4, None), (2, 20), (None, 40)]
            assert informer.items == {"default/kept": 1, "default/changed": 20, "default/remade": 40}
            assert sorted(before.values()) == [1, 2, 3, 4]
        with pytest.raises(LostLeadership, match="could not renew"):
            await leading
        with pytest.raises(Gone):
            async with client.watch(CONFIG_MAPS, old["metadata"]["resourceVersion"]) as watch:
                await anext(watch)
