"""Seeded gangs and single pods that come and go on the rig's kubelets, which stand in two racks."""

import random
import re
import time
from collections import defaultdict
from typing import NamedTuple

from kubestow.manifests import from_objects
from kubestow.planner import Planner
from tests.agent.support import TOPOLOGY
from tests.lab import size, wait_for
from tests.lab.control_plane import NOT_UP
from tests.scheduler.gang_support import POD_GROUP, RACK, join, pod_group
from tests.scheduler.rig import GPUS, shaped
from tests.scheduler.support import NAME, scheduled_condition

GANGS = size(6, 200)
RACKS = {"a": "r1", "b": "r1", "c": "r2"}
WORKERS = {"gpu1cpu2": 1, "gpu1cpu6": 1, "gpu2cpu4": 2, "whole": GPUS, "shared": 1}
"""With their GPUs."""
SINGLES = ["cpu2", "cpu5", "gpu1cpu2", "gpu2cpu4", "shared"]
SIZES = [2, 2, 2, 2, 3, 3, 4, 4, 6, 8]
AT_ONCE = size(4, 10)


class Job(NamedTuple):
    """A gang, or a single pod."""

    name: str
    minimum: int
    rack: str | None
    objects: list


def _gang(name, chance):
    """Each fits in the first rack, if that is empty."""
    worker = chance.choice(list(WORKERS))
    shapes = [worker] * min(chance.choice(SIZES), 4 * GPUS // WORKERS[worker])
    shapes += [chance.choice(["cpu1", "cpu3"])] * (chance.random() < 0.25)
    minimum = chance.randint(2, len(shapes)) if chance.random() < 0.2 else len(shapes)
    rack = chance.choice(["required", "required", "preferred", None])
    pods = [join(shaped(shape, f"{name}-{n}", schedulerName=NAME), name, rack) for n, shape in enumerate(shapes)]
    return Job(name, minimum, rack, [pod_group(name, minimum), *pods])


def _is_bound(pod):
    return "nodeName" in pod["spec"]


class GangChurn:
    def __init__(self, rig, seed=0):
        self._rig, self._api, chance = rig, rig.api, random.Random(seed)
        self._api.delete(POD_GROUP)
        for node, rack in RACKS.items():
            self._api.patch("Node", node, {"metadata": {"labels": {RACK: rack}}})
        self._waiting = []
        for index in range(GANGS):
            single = shaped(chance.choice(SINGLES), f"single-{index}", schedulerName=NAME)
            self._waiting += [_gang(f"gang-{index}", chance), Job(f"single-{index}", 1, None, [single])]
        self._present, self._ended, self._reserving = {}, 0, set()

    def run(self, disturbances=()):
        """Until every job has run, which a deadlock would prevent. Now and then, no job may end until all is quiet."""
        began, steps = time.monotonic(), [*disturbances] or [lambda: None] * size(1, 4)
        for index, step in enumerate(steps, 1):
            self.until(lambda index=index: self._ended >= 2 * GANGS * index // (len(steps) + 2))
            step()
            self._come()
            wait_for(self._is_quiet, "every job that fits to be placed", interval=0.5, timeout=240, ignore=NOT_UP)
        self.until(lambda: self._ended == 2 * GANGS)
        print(
            f"\n{GANGS} gangs, {len(self._rig.bound)} pods bound, {len(self._reserving)} gangs reserved nodes,", end=""
        )
        print(f" {time.monotonic() - began:.0f} s")

    def until(self, condition):
        def progress(ended):
            self._come()
            self._go()
            return condition() or self._ended > ended

        while not condition():
            wait_for(
                lambda ended=self._ended: progress(ended),
                "a job to run",
                interval=size(0.3, 1),
                timeout=240,
                ignore=NOT_UP,
            )

    def incomplete(self):
        bound = {name: sum(map(_is_bound, pods)) for name, pods in self._pods().items()}
        return [name for name, job in self._present.items() if 0 < bound.get(name, 0) < job.minimum]

    def _pods(self):
        """By job. What must always hold is checked on the way."""
        found = defaultdict(list)
        for pod in self._rig.pods():
            assert pod["status"]["phase"] != "Failed", (pod["metadata"]["name"], pod["spec"]["nodeName"], pod["status"])
            found[name := pod["metadata"]["labels"]["job"]].append(pod)
            if "It has reserved" in scheduled_condition(pod).get("message", ""):
                self._reserving.add(name)
        for name, job in self._present.items():
            racks = {RACKS[pod["spec"]["nodeName"]] for pod in found[name] if _is_bound(pod)}
            assert job.rack != "required" or len(racks) <= 1, name
        return found

    def _come(self):
        while self._waiting and len(self._present) < 2 * AT_ONCE:
            job = self._waiting.pop(0)
            for each in job.objects:
                each["metadata"].setdefault("labels", {})["job"] = job.name
            self._api.create_all(job.objects)
            self._present[job.name] = job

    def _go(self):
        for name, pods in self._pods().items():
            job = self._present.get(name)
            if job and sum(pod["status"]["phase"] == "Running" for pod in pods) >= job.minimum:
                self._api.request("DELETE", self._api.path("Pod"), labelSelector=f"job={name}")
                del self._present[name]
                self._ended += 1

    def _is_quiet(self):
        """No gang is incomplete, and the planner finds room for no job but on the reserved nodes that it is told of."""
        jobs = self._pods()
        pods = [pod for each in jobs.values() for pod in each]
        bound = list(filter(_is_bound, pods))
        if self.incomplete() or any(
            pod["status"]["phase"] != "Running" or "deletionTimestamp" in pod["metadata"] for pod in bound
        ):
            return False
        waiting = list(filter(None, ([pod for pod in each if not _is_bound(pod)] for each in jobs.values())))
        told = " ".join(scheduled_condition(pending[0]).get("message", "") for pending in waiting)
        reserved = {
            node for nodes in re.findall("It has reserved (.*?), and waits", told) for node in nodes.split(", ")
        }
        nodes, others = self._api.list("Node"), bound + self._api.list(TOPOLOGY) + self._api.list(POD_GROUP)
        for pending in waiting:
            closed = reserved if "Reserved for" in scheduled_condition(pending[0]).get("message", "") else ()
            cordoned = [node | {"spec": {"unschedulable": node["metadata"]["name"] in closed}} for node in nodes]
            if any(each.node for each in Planner(from_objects(cordoned + others + pending)).plan().placements):
                return False
        return True
