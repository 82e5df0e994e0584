"""Workloads that come and go, each with its ReplicaSet and Service, and a scheduler cache that follows them."""

import random

from msgspec import json

from kubestow.api.kind import ReadBy
from kubestow.api.kinds import BY_NAME, POD
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.engine.scheduling.handle import Handle
from kubestow.kube.client import WatchEvent
from kubestow.live import LiveCache, SchedulerCache
from kubestow.live.node_topology import TopologyRules
from kubestow.manifests.registry import read_by
from tests import objects

REPLICAS = 5


def workload(number, r, **spec):
    """As with Jobs and StatefulSets, no two pods have the same labels. Some Services select other workloads too."""
    app, tier = f"w{number}", {"tier": f"t{r.randrange(3)}"}
    own = {"app": app}

    def meta(name, **more):
        return {"name": name, "namespace": "default", **more}

    rules = r.choice([{}, {}, objects.apart(app), objects.spread(app, objects.ZONE, "ScheduleAnyway")])
    requests = {"cpu": f"{r.randrange(50, 400)}m", "memory": f"{r.randrange(64, 512)}Mi"}
    spec |= rules | {"containers": [{"name": "c", "image": f"app:{number}", "resources": {"requests": requests}}]}
    replicas = {"selector": {"matchLabels": own}, "template": {"metadata": {"labels": own}, "spec": spec}}
    service = {"selector": r.choice([own, tier]), "clusterIP": "None"}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
    found = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": meta(app), "spec": replicas},
        {"apiVersion": "v1", "kind": "Service", "metadata": meta(app), "spec": service},
    ]
    for name in (f"{app}-{index}" for index in range(REPLICAS)):
        metadata = meta(name, labels=own | tier | {"name": name}, ownerReferences=[owner])
        found.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return found


class Churn:
    """Plays the API server, without one."""

    def __init__(self, nodes, **options):
        self.informers = LiveCache(None, read_by(ReadBy.SCHEDULER))
        self.cache = SchedulerCache(self.informers, TopologyRules())
        self.handle = Handle(plugins=[self.cache.topology_cache.plugin], **options)
        self.handle.lister.delegate = self.cache.snapshot
        self._cycle = SchedulingCycle(self.handle, permit=self.cache.topology_cache.can_bind)
        for index in range(nodes):
            self.hear("ADDED", objects.node(f"n{index}", labels={objects.ZONE: f"z{index % 3}"}, cpu=64))

    def hear(self, change, body):
        body = body | {"metadata": body["metadata"] | {"uid": body["metadata"]["name"]}}
        event = json.decode(json.encode({"type": change, "object": body}), type=WatchEvent)
        self.informers._informers[BY_NAME[body["kind"]]]._apply(event)
        self.cache.update(self.informers.apply())

    def create(self, body):
        """Returns the node of a pod."""
        self.hear("ADDED", body)
        if body["kind"] != "Pod":
            return None
        stored = self.informers.objects(POD)[f"default/{body['metadata']['name']}"]
        [result] = self._cycle.schedule([self.cache.pending(stored)])
        self.cache.assume(result)
        self.hear("MODIFIED", body | {"spec": body["spec"] | {"nodeName": result.assignment.node}})
        return result.assignment.node

    def run(self, numbers):
        """Each workload is deleted once its pods are bound."""
        for number in numbers:
            items = workload(number, random.Random(number))
            for each in items:
                self.create(each)
            for each in items:
                self.hear("DELETED", each)
