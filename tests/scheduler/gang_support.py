"""Gangs as tests declare them, and a scheduler cache whose API server, exporters and clock the caller plays."""

import functools
from datetime import UTC, datetime

from msgspec import Raw, json

from kubestow.api import kinds
from kubestow.api.kind import ReadBy
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.live import LiveCache, SchedulerCache
from kubestow.live.decoding import Decoding
from kubestow.live.node_topology import TopologyRules
from kubestow.manifests.registry import Registry, read_by
from kubestow.scheduler.config import SchedulerFlags, standalone_handle
from kubestow.scheduler.standalone.gangs.decision import GangDecider, GangRules
from tests.agent.support import GPU
from tests.lab import objects
from tests.scheduler.support import NAME

GROUP = "scheduling.x-k8s.io/pod-group"
POD_GROUP = "PodGroup.scheduling.x-k8s.io"
RACK = "example.com/rack"
_KINDS = Registry().by_api_version


def pod_group(name, minimum):
    kind = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    return kind | {"metadata": {"name": name, "namespace": "default"}, "spec": {"minMember": minimum}}


def join(pod, group, rack=None):
    """`rack` is `required` or `preferred`."""
    pod["metadata"]["labels"][GROUP] = group
    pod["metadata"]["annotations"] = {f"kueue.x-k8s.io/podset-{rack}-topology": RACK} if rack else {}
    return pod


def gpu_pod(name, gpus, **spec):
    body = objects.pod(name, {GPU: gpus}, **{"schedulerName": NAME} | spec)
    body["spec"]["containers"][0]["resources"]["requests"] = {GPU: str(gpus)}
    return body


def gang(name, size, gpus=1, *, minimum=None, rack=None, **spec):
    pods = [join(gpu_pod(f"{name}-{index}", gpus, **spec), name, rack) for index in range(size)]
    return [pod_group(name, minimum or size), *pods]


def gpu_node(name, gpus=8, rack="r1", **labels):
    return objects.node(name, {"cpu": "64", GPU: str(gpus)}, labels={RACK: rack} | labels)


class World:
    def __init__(self, *bodies, **rules):
        self.now, self.bodies, self._rules = 1e9, {}, GangRules(**rules)
        self.restart()
        self.store(*bodies)

    def restart(self):
        """A new scheduler, which knows only what is stored."""
        self._informers = LiveCache(None, read_by(ReadBy.SCHEDULER))
        self.cache = SchedulerCache(self._informers, TopologyRules(), lambda: self.now)
        self.handle = standalone_handle(SchedulerFlags(), [NAME]).with_plugins(self.cache.topology_cache.plugin)
        self.handle.lister.delegate = self.cache.snapshot
        self.decider = GangDecider(self.cache, self.handle, self._rules, clock=lambda: self.now)
        self._cycle = SchedulingCycle(self.handle, permit=self.cache.topology_cache.can_bind)
        self.pods = self._informers.objects(kinds.POD)
        self.store(*self.bodies.values())

    def store(self, *bodies):
        for body in bodies:
            meta, created = body["metadata"], datetime.fromtimestamp(self.now, UTC).isoformat()
            body["metadata"] = {"uid": meta["name"], "creationTimestamp": created} | meta
            self.bodies[body["kind"], meta["name"]] = body
            kind, _ = _KINDS[body["apiVersion"], body["kind"]]
            new = _decoding(kind)(Raw(json.encode(body)), body["apiVersion"].rpartition("/")[2])
            self._informers._enqueue(kind, self._informers._tables[kind].get(new.key), new)
        self._apply()

    def delete(self, *names):
        for name in names:
            del self.bodies["Pod", name]
            self._informers._enqueue(kinds.POD, self.pods[f"default/{name}"], None)
        self._apply()

    def update(self, name, **parts):
        body = self.bodies["Pod", name]
        self.store(body | {part: body.get(part, {}) | fields for part, fields in parts.items()})

    def _apply(self):
        self.cache.update(changes := self._informers.apply())
        self.decider.observe(changes)

    def decide(self, name):
        """For the gang of this pod. What is assumed stays so."""
        members = self.decider.members
        group = members.name_of(self.pods[f"default/{name}"])
        return self.decider.decide(members.gang(group), members.pending(group))

    def schedule(self, only=None):
        """Give each pending pod or gang a cycle, in queue order, and bind. Returns the decisions on gangs, by name."""
        members, decisions = self.decider.members, {}
        self.decider.reserved.take_reopened()
        pending = [pod for pod in self.pods.values() if not pod.spec.node_name and (not only or pod.name in only)]
        for pod in sorted(pending, key=lambda pod: (-pod.priority, pod.metadata.creation_timestamp)):
            if not ((group := members.name_of(pod)) and members.gang(group)):
                info = self.cache.pending(pod)
                [result] = self._cycle.schedule([info], self.decider.reserved.open_to([info]).mask)
                if result.assignment:
                    self.cache.assume(result)
                    self.update(pod.name, spec={"nodeName": result.assignment.node})
            elif (name := group.key.partition("/")[2]) not in decisions:
                decisions[name] = self.decide(pod.name)
                for each in decisions[name].assumed:
                    self.update(each.pod.name, spec={"nodeName": each.node})
        return decisions

    def nodes_of(self, prefix):
        """Of the pods that are bound."""
        return sorted(
            pod.spec.node_name for pod in self.pods.values() if pod.name.startswith(prefix) and pod.spec.node_name
        )


_decoding = functools.cache(Decoding)
