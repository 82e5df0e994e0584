"""One run: 20 minutes of faults and changing workloads, and then calm until every pod that can run does."""

import asyncio
import logging
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from random import Random
from types import SimpleNamespace

from kubestow.api.meta import convert
from kubestow.api.scheduler_config import SchedulerConfig
from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.context import AutoscalingContext
from kubestow.autoscaler.groups.node_group_store import NodeGroupStore
from kubestow.autoscaler.loop import Loop
from kubestow.autoscaler.provider import GroupOptions
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.kube.errors import KubeError
from tests.autoscaler.simulation.cloud import PROVISION_SECONDS, SHORTAGES, Cloud, Group, Unreliable
from tests.autoscaler.simulation.cluster import ApiServer, Cache, World
from tests.autoscaler.simulation.virtual_time import START, VirtualLoop

STORMY_SECONDS, LONGEST_SECONDS = 1200, 4 * 3600
SETTINGS = AutoscalerSettings(
    defaults=GroupOptions(provision_time=timedelta(seconds=PROVISION_SECONDS), unneeded_time=timedelta(minutes=2)),
    scan_interval=timedelta(minutes=4),
    delay_after_taint=timedelta(seconds=1),
)
OPTIONS = ScalingOptions(now=START, delay_after_add=timedelta(minutes=2))
# The pods need no other plugins, and the engine has its own tests.
_PLUGINS = ["PrioritySort", "NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodeResourcesFit", "DefaultBinder"]
_PROFILE = {"multiPoint": {"disabled": [{"name": "*"}], "enabled": [{"name": name} for name in _PLUGINS]}}
_HANDLE = Handle(convert({"profiles": [{"plugins": _PROFILE}]}, SchedulerConfig))


class Simulation:
    """A cluster, a cloud and an autoscaler, all well-behaved until `rate` is raised."""

    def __init__(self, random, groups, settings=SETTINGS):
        self.loop, self.random, self.settings = asyncio.get_running_loop(), random, settings
        self.world = World(self.loop, cache_lag=random.choice([0, 0.5]))
        self.cloud = Cloud(self.world, random, groups)
        self.rate, self.halt_reason, self._tasks = 0, "", []
        for cost, group in enumerate(groups, 1):
            spec = {"providerGroup": group.name, "hourlyCost": cost}
            spec |= {"scaleUp": bool(group.opt_in), "scaleDown": group.opt_in == "scaleDown"}
            spec |= {"consolidate": group.consolidates}
            metadata = {"name": group.name, "uid": group.name, "resourceVersion": "1"}
            self.world.node_groups[group.name] = {"metadata": metadata, "spec": spec}

    def fault(self, *kinds, rarity=1):
        if self.random.random() >= self.rate / rarity:
            return None
        self.cloud.seen[kind := self.random.choice(kinds)] += 1
        return kind

    def start(self):
        """A new process, with nothing but what the cluster stores."""
        tasks = self._tasks = []

        def crash():
            if tasks is self._tasks:
                self.stop()
                self.loop.call_later(self.random.choice([1, 20, 200]), self.start)
            raise asyncio.CancelledError

        @contextmanager
        def step(write=False, fails=True):
            if tasks is not self._tasks or self.fault("crash before", rarity=8 if write else 40):
                crash()
            failure = fails and self.fault("request fails", "answer is lost", rarity=8)
            if failure == "request fails":
                raise KubeError(failure)
            yield
            if write and self.fault("crash after", rarity=4):
                crash()
            if failure:
                raise KubeError(failure)

        client = ApiServer(self.world, step, lambda: self.fault("eviction refused"))
        self.provider = Unreliable(self.cloud, step, lambda *kinds: self.fault(*kinds, rarity=1 if kinds[1:] else 6))
        recorder = SimpleNamespace(record=lambda *_, **__: None)
        store, clock = NodeGroupStore(client, dry_run=False), Clock(self.loop.now, self.loop.time)
        context = AutoscalingContext(
            client, self.provider, store, recorder, self.settings, lambda: self.halt_reason, clock
        )
        (cache := Cache(self.world)).apply()
        self.autoscaler = Loop(context, cache, _HANDLE, OPTIONS)
        tasks += [self.loop.create_task(each) for each in (self.autoscaler.listen(), self.autoscaler.run(lambda: None))]

    def stop(self):
        tasks, self._tasks = self._tasks, None
        for each in tasks or ():
            each.cancel()

    def unfinished(self):
        working = {each.kind for each in self.cloud.groups.values() if each.opt_in and not each.shortage}
        waiting = [f"no node: {pod.name} waits" for kind in sorted(working) for pod in self.world.pending(kind)]
        return waiting + [f"left tainted: {name}" for name, node in self.world.nodes.items() if node.spec.taints]


class _Errors(logging.Handler):
    """The loop survives a bug by logging it."""

    def __init__(self, found):
        super().__init__(logging.ERROR)
        self.emit = lambda record: found.append(f"error: {self.format(record)}")


def simulate(scenario, *arguments):
    """Run `await scenario(*arguments)` in virtual time. It fails if the autoscaler logs an error."""
    log, errors = logging.getLogger("kubestow"), []
    before = log.level, log.propagate
    log.addHandler(handler := _Errors(errors))
    log.setLevel(logging.ERROR)
    log.propagate = False
    try:
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            result = runner.run(scenario(*arguments))
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]
    assert not errors, (arguments, errors[0])
    return result


def groups_of(random):
    """The cheapest first."""
    return [
        Group(
            f"g{number}",
            kind="a" if number < 2 else random.choice("ab"),
            opt_in=random.choice(["", "scaleUp", "scaleUp", "scaleDown", "scaleDown", "scaleDown"]),
            shortage=random.choice(SHORTAGES) if random.random() < (0.2 if number else 0.6) else "",
            recovers=random.random() < 0.3,
            ignores_marks=random.random() < 0.2,
        )
        for number in range(random.choice([2, 2, 3]))
    ]


async def seeded(seed, consolidating=False):
    """Returns the cloud, with its `violations` and what it has `seen`."""
    random = Random(seed)
    groups = groups_of(random)
    for each in groups if consolidating else ():
        each.opt_in = each.opt_in and "scaleDown"
        each.consolidates = bool(each.opt_in)
    simulation = Simulation(random, groups)
    loop, world, cloud = simulation.loop, simulation.world, simulation.cloud

    def sometime(act, *arguments, latest=STORMY_SECONDS):
        loop.call_later(random.uniform(0, latest), act, *arguments)

    def preempt(group):
        if running := [each for each in group.instances if each.registered]:
            cloud.replace(group, random.choice(running))

    def lose_sync():
        simulation.halt_reason = "Pod is not in sync"
        loop.call_later(random.choice([5, 200]), setattr, simulation, "halt_reason", "")

    for group in groups:
        for _ in range(random.choice([0, 1, 2])):
            cloud.add_running(group, START - timedelta(days=1))
        if random.random() < 0.4:
            listing = random.choice(["nothing", "nothing", "half", "ghosts", "twice", "foreign"])
            sometime(cloud.set_listing, group, listing, latest=random.choice([0, 600]))
            loop.call_later(STORMY_SECONDS, cloud.set_listing, group, "true")
        if group.recovers:
            sometime(cloud.recover, group)
        if random.random() < 0.2:
            sometime(preempt, group)
    for kind in sorted({each.kind for each in groups}):
        world.scale((kind, "small"), random.randint(0, 3))
        world.scale((kind, "large"), random.randint(0, 4))
        for _ in range(random.choice([1, 2])):
            sometime(world.scale, (kind, "large"), random.randint(0, 4))
    if random.random() < 0.3:
        sometime(world.add_node, "foreign", "c", latest=random.choice([0, STORMY_SECONDS]))
    if random.random() < 0.3:
        sometime(lose_sync)

    await asyncio.sleep(1)
    simulation.rate = random.choice([0, 0.2, 0.5])
    simulation.start()
    await asyncio.sleep(STORMY_SECONDS)
    await asyncio.sleep(STORMY_SECONDS * consolidating)  # a replacement takes several passes in a row
    simulation.rate = 0
    while simulation.unfinished() and loop.time() < LONGEST_SECONDS and not cloud.violations:
        await asyncio.sleep(60)
    cloud.violations = cloud.violations or simulation.unfinished()
    replacing = sum("lastReplacement" in each.get("status", {}) for each in world.node_groups.values())
    cloud.seen += Counter(evicted=world.evictions, replacing=replacing)
    simulation.stop()
    await asyncio.sleep(cloud.ending_seconds + 30 if any(each.ending for each in groups) else 0)
    return cloud
