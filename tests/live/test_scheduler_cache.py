"""The time between a bind and the report that covers it. tests/scheduler has the same before real kubelets."""

import random
from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec import Raw, json

from kubestow.api.fingerprint import FINGERPRINT, fingerprint
from kubestow.api.kind import ReadBy
from kubestow.api.kinds import BY_NAME
from kubestow.api.meta import convert
from kubestow.engine.scheduling.cycle import Outcome, ScheduleResult, assignment
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import Snapshot
from kubestow.live import LiveCache
from kubestow.live.decoding import Decoding
from kubestow.live.node_topology import BlockReason, TopologyRules
from kubestow.live.scheduler_cache import SchedulerCache
from kubestow.manifests.registry import read_by
from tests.lab import objects
from tests.scheduler.support import topology

PATIENCE = TopologyRules().report_timeout


def pod(name, *cpus, uid=None, **spec):
    containers = [
        objects.container({"cpu": n, "memory": "64Mi"}, name=f"c{index}") for index, n in enumerate(cpus or [1])
    ]
    for each in containers:
        each["resources"]["requests"] = each["resources"]["limits"]
    body = objects.pod(name, containers=containers, **spec)
    body["metadata"] |= {"uid": uid or name, "generateName": "made-"}
    return body


def named(*names):
    return {FINGERPRINT: fingerprint(("default", name) for name in names)}


class World:
    """A scheduler cache of one node `n` with two zones of 8 CPUs. The test plays the API server, and the clock."""

    def __init__(self, **rules):
        self.now, self.informers = 1e9, LiveCache(None, read_by(ReadBy.SCHEDULER))
        self.cache = SchedulerCache(self.informers, TopologyRules(**rules), lambda: self.now)
        self.topology_cache = self.cache.topology_cache
        self.handle = Handle(plugins=[self.topology_cache.plugin])
        self.handle.lister.delegate = self.cache.snapshot
        self.store(objects.node("n", {"cpu": "64"}))

    def store(self, body):
        new = Decoding(BY_NAME[body["kind"]])(Raw(json.encode(body)), body["apiVersion"].rpartition("/")[2])
        self._change(body["kind"], new.key, new)

    def delete(self, kind, key):
        self._change(kind, key, None)

    def _change(self, kind, key, new):
        self.informers._enqueue(BY_NAME[kind], self.informers._tables[BY_NAME[kind]].get(key), new)
        self.cache.update(self.informers.apply())

    def report(self, free, holdings=None, **attributes):
        self.store(topology("n", free, holdings, **attributes))

    def bound(self, body, *, started=True, leaving=False, **status):
        moment = datetime.fromtimestamp(self.now, UTC).isoformat()
        metadata = body["metadata"] | ({"deletionTimestamp": moment} if leaving else {})
        status |= {"startTime": moment} if started else {}
        self.store(body | {"metadata": metadata, "spec": body["spec"] | {"nodeName": "n"}, "status": status})

    def info(self, body):
        return self.cache.pending(convert(body, BY_NAME["Pod"].struct))

    def assume(self, body):
        self.store(body)
        info, snapshot = self.info(body), self.cache.snapshot
        framework = self.handle.framework(info)
        there = assignment(info, snapshot.rows["n"], framework, snapshot)
        assumed = framework.assume(info, "n", snapshot)  # whether or not it fits, as another decision may have
        self.cache.assume(ScheduleResult(assumed, framework, Outcome.SCHEDULED, None, there))

    def wait(self, seconds):
        self.now += seconds
        return self.cache.expire()

    def answer(self, *cpus):
        info, row = self.info(pod("asking", *cpus)), self.cache.snapshot.rows["n"]
        if not (verdict := self.handle.filter(info)).feasible[row]:
            return "barred" if "topology report" in verdict.message else "no"
        return "yes" if self.topology_cache.can_bind(info, np.array([row]))[0] else "wait"

    def free(self):
        return [zone.resources["cpu"].free // 1000 for zone in self.cache.snapshot.numa_states[0].zones]


def test_a_pod_is_counted_once_at_every_stage_of_its_life():
    world = World()
    world.report([8, 8], {})
    world.assume(pod("a", 6))
    assert (world.free(), world.topology_cache.assumed, world.topology_cache.lookup("a").numa) == (
        [2, 8],
        1,
        {"c0": [0]},
    )
    world.bound(pod("a", 6))
    assert (world.free(), world.topology_cache.assumed, world.topology_cache.unreported) == ([2, 8], 0, 1)
    world.report([8, 2], {"a": (1, 6)})
    assert (world.free(), world.topology_cache.unreported) == ([8, 2], 0)
    world.delete("Pod", "default/a")
    assert world.free() == [8, 8]
    world.report([8, 8], {})
    assert world.free() == [8, 8]


def test_a_report_may_come_before_the_watch_shows_its_pod():
    world = World()
    world.report([2, 8], {"a": (0, 6)})
    assert world.free() == [2, 8]
    world.bound(pod("a", 6))
    assert (world.free(), world.topology_cache.unreported) == ([2, 8], 0)


def test_a_report_may_drop_an_ending_pod_before_the_watch_does():
    world = World()
    world.report([2, 8], {"a": (0, 6)})
    world.bound(pod("a", 6))
    world.wait(10 * PATIENCE)
    world.bound(pod("a", 6), leaving=True)
    world.report([8, 8], {})
    assert (world.free(), world.topology_cache.unreported, world.answer(8)) == ([8, 8], 0, "yes")


def test_an_assumption_is_made_once_and_may_be_forgotten_twice_or_expire():
    world = World()
    world.report([8, 8], {})
    world.assume(pod("a", 6))
    with pytest.raises(ValueError, match="already assumed"):
        world.topology_cache.assume(world.info(pod("a", 6)).pod, "n", {})
    world.cache.forget("a")
    world.cache.forget("a")
    assert (world.free(), world.topology_cache.lookup("a")) == ([8, 8], None)
    world.assume(pod("a", 6))
    assert world.wait(10_000) == [], "a bind that is under way never expires"
    world.topology_cache.lookup("a").expires = world.now + 40
    assert [each.name for each in world.wait(41)] == ["a"]
    assert (world.free(), world.cache.snapshot.pod_rows) == ([8, 8], {})


def test_a_bind_waits_if_another_order_of_admission_would_fail():
    world = World()
    world.report([6, 4], {})
    world.assume(pod("big", 6))
    assert (world.answer(4), world.answer(5)) == ("wait", "no")  # first, the 4 would take zone 0
    world.bound(pod("big", 6))
    world.report([0, 4], {"big": (0, 6)})
    assert world.answer(4) == "yes"


def test_pods_that_fit_in_every_order_do_not_wait_and_other_schedulers_pods_count():
    world = World()
    world.report([8, 8], {})
    for n in range(7):
        assert world.answer(2) == "yes"
        world.assume(pod(f"p{n}", 2))
    world.bound(pod("theirs", 2))
    assert world.answer(2) == "no"


def test_a_bind_waits_if_a_leaving_pod_could_change_the_outcome():
    world = World()
    world.report([1, 8], {"old": (0, 2)})
    world.bound(pod("old", 2))
    tied = pod("asking", 6, initContainers=pod("", 2)["spec"]["containers"])
    tied["spec"]["initContainers"][0]["name"] = "first"
    assert world.topology_cache.can_bind(world.info(tied), np.array([0]))
    world.bound(pod("old", 2), leaving=True)  # then the init container would go to zone 0, and tie the app to it
    assert not world.topology_cache.can_bind(world.info(tied), np.array([0]))


def test_a_pod_that_may_have_met_one_that_has_left_could_be_anywhere():
    world = World()
    world.report([0, 8], {"old": (0, 8)})
    world.bound(pod("old", 8))
    world.bound(pod("a", 4))
    world.delete("Pod", "default/old")
    world.report([8, 8], {})
    assert world.answer(8) == "wait"
    world.report([8, 4], {"a": (1, 4)})
    assert world.answer(8) == "yes"


def test_room_that_a_pod_has_left_is_used_once_the_report_confirms_it():
    world = World()
    world.report([0, 0], {"a": (0, 8), "b": (1, 8)})
    world.bound(pod("a", 8))
    world.bound(pod("b", 8), phase="Succeeded")
    assert world.answer(8) == "wait"
    world.report([0, 8], {"a": (0, 8)})
    assert world.answer(8) == "yes"


@pytest.mark.parametrize("exporter", ["ours", "other"])
def test_a_recreated_pod_is_not_taken_for_its_namesake(exporter):
    world = World()
    reported = {"holdings": {"first": (1, 6)}} if exporter == "ours" else named("db-0")
    world.report([8, 8], **({"holdings": {}} if exporter == "ours" else named()))
    world.bound(pod("db-0", 6, uid="first"))
    world.report([8, 2], **reported)
    assert (world.topology_cache.unreported, world.answer(8)) == (0, "yes")
    world.delete("Pod", "default/db-0")
    world.bound(pod("db-0", 6, uid="second"))
    world.report([8, 2], **reported, late="yes")
    assert (world.topology_cache.unreported, world.free(), world.answer(8)) == (1, [2, 8], "wait")


def test_a_fingerprint_confirms_only_the_pods_that_it_names():
    world = World()
    world.report([8, 8], **named())
    world.bound(pod("a", 6))
    world.wait(1)
    world.bound(pod("b", 5))
    world.report([2, 8], **named("a"))
    assert (world.topology_cache.unreported, world.free()) == (1, [2, 3])
    world.report([8, 8], **named("someone-else"))
    assert (world.topology_cache.unreported, world.free()) == (1, [2, 3])
    world.report([2, 3], **named("a", "b"))
    assert (world.topology_cache.unreported, world.free()) == (0, [2, 3])


def test_a_matching_fingerprint_holds_though_the_report_lists_memory_that_is_not_pinned():
    world = World()
    world.bound(pod("a", 2))
    report = topology("n", [6, 8], **named("a"))
    for zone in report["zones"]:
        zone["resources"].append({"name": "memory", "capacity": "8Gi", "allocatable": "8Gi", "available": "8Gi"})
    world.store(report)
    assert (world.topology_cache.unreported, world.answer(8)) == (0, "yes")


def test_after_a_restart_a_fingerprint_that_does_not_match_means_waiting():
    world = World()
    world.bound(pod("a", 2))
    world.report([6, 8], **named("a", "gone"))
    assert world.answer(1) == "wait"
    world.report([6, 8], **named("a"))
    assert world.answer(1) == "yes"


def test_a_report_that_names_no_pods_is_believed_once_the_node_has_been_quiet():
    world = World()
    world.report([8, 8])
    world.bound(pod("a", 6))
    world.report([2, 8])
    assert (world.topology_cache.unreported, world.free()) == (1, [2, 8])
    world.wait(PATIENCE)
    assert (world.topology_cache.unreported, world.free(), world.answer(8)) == (0, [2, 8], "yes")


@pytest.mark.parametrize("attributes", [{"holdings": {}}, named(), {}], ids=["holdings", "fingerprint", "neither"])
@pytest.mark.parametrize(("allow", "answer"), [(False, "barred"), (True, "yes")])
def test_a_report_that_falls_behind_is_stale(attributes, allow, answer):
    world = World(allow_stale=allow)
    world.report([8, 8], **attributes)
    world.bound(pod("a", 5))
    world.wait(PATIENCE - 1)
    assert world.answer(1) == "yes"
    world.wait(1)
    assert (world.answer(4), world.answer("500m")) == (answer, "yes")


def test_a_new_node_gets_time_for_its_first_report():
    world = World()
    world.delete("Node", "n")
    new = objects.node("n")
    new["metadata"]["creationTimestamp"] = datetime.fromtimestamp(world.now, UTC).isoformat()
    world.store(new)
    assert world.answer(1) == "yes", "no node has a report, so none is expected"
    world.store(topology("other", [8, 8]))
    assert (world.answer(1), world.answer("500m")) == ("wait", "yes")
    world.wait(PATIENCE)
    assert world.answer(1) == "yes"


def test_a_node_without_a_usable_report_can_be_barred():
    world = World(allow_missing=False)
    assert (world.answer(1), world.answer("500m")) == ("barred", "yes")
    world.report([8, 8], policy="unknown")
    assert (
        world.answer(1),
        world.topology_cache.blocked_nodes(BlockReason.MISSING),
        world.topology_cache.blocked_nodes(BlockReason.STALE),
    ) == ("barred", 1, 0)
    world.report([8, 8])
    assert (world.answer(1), world.topology_cache.blocked_nodes(BlockReason.MISSING)) == ("yes", 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_cache_judges_as_a_fresh_snapshot_does(seed):
    world, chance = World(), random.Random(seed)
    apart = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "x"}}}
    apart["namespaceSelector"] = {"matchLabels": {"team": "red"}}
    asking = [
        pod("plain", "1500m", labels={"app": "x"}),
        pod("shy", "100m", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}),
    ]
    for _ in range(150):
        node, name, label = f"n{chance.randrange(5)}", f"p{chance.randrange(12)}", chance.choice("xy")
        body = chance.choice(
            [
                objects.node(node, {"cpu": str(chance.randint(2, 4))}, labels={"zone": label}),
                *[pod(name, "900m", labels={"app": label}, nodeName=f"n{int(name[1:]) % 5}")] * 3,
                {"kind": "Namespace", "metadata": {"name": "default", "labels": {"team": chance.choice(["red", "b"])}}},
                {"kind": "Service", "metadata": {"name": "s"}, "spec": {"selector": {"app": label}}},
            ]
        )
        body["metadata"] |= {"namespace": "default"} if body["kind"] == "Service" else {}
        key = "/".join(filter(None, (body["metadata"].get("namespace"), body["metadata"]["name"])))
        if key in world.informers._tables[BY_NAME[body["kind"]]] and chance.random() < 0.3:
            world.delete(body["kind"], key)
        else:
            world.store({"apiVersion": "v1"} | body)
        fresh = Handle()
        fresh.lister.delegate = Snapshot(world.informers.cluster())
        for each in asking:
            assert _judged(world.handle, world.info(each)) == _judged(fresh, world.info(each))


def _judged(handle, info):
    verdict = handle.filter(info)
    total = sum(handle.framework(info).scores(verdict).values())
    return {name: total[row] for name, row in handle.snapshot.rows.items() if verdict.feasible[row]}
