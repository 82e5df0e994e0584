"""A cluster in memory: the API server, a cache that lags behind it, a scheduler, and ReplicaSets."""

import asyncio
import itertools
from collections import Counter

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.meta import ObjectMeta, convert, to_builtins
from kubestow.api.node import Node
from kubestow.api.pod import Pod, PodStatus
from kubestow.api.policy import Controller
from kubestow.kube.errors import NotFound, TooManyRequests
from kubestow.manifests.apiserver.admission import Admission
from kubestow.manifests.apiserver.store import Store
from kubestow.testing import make_node
from tests import objects
from tests.autoscaler.support import UNSCHEDULABLE

# A node holds one large pod, and all the small ones beside it.
CPUS = {"large": "3", "small": "200m"}
GANG = "kueue.x-k8s.io/pod-group-name"
_PENDING, _RUNNING = convert(UNSCHEDULABLE, PodStatus), PodStatus(phase="Running")


def _model_pod(kind, size):
    container = {"name": "main", "resources": {"requests": {"cpu": CPUS[size]}}}
    spec = {"containers": [container], "nodeSelector": {"kind": kind}}
    return convert({"metadata": objects.pod(size, on="a node")["metadata"], "spec": spec}, Pod)


_PODS = {(kind, size): _model_pod(kind, size) for kind in "ab" for size in CPUS}
_OWNERS = [pod.metadata.controller for pod in _PODS.values()]
_SETS = [Controller(ObjectMeta(each.name, namespace="default"), kind=each.qualified_kind) for each in _OWNERS]


def node_of_kind(kind, name="", **spec):
    return make_node(name, {"cpu": 4}, labels={"kind": kind}, **spec)


def app_of(pod):
    return pod.spec.node_selector["kind"], pod.labels["app"]


class World:
    def __init__(self, loop, cache_lag):
        self.loop, self._lag = loop, cache_lag
        self.nodes, self.pods, self.node_groups = {}, {}, {}
        self.stored = {"ProvisioningRequest": {}, "PodTemplate": {}, "NodeGroup": self.node_groups}
        self.replicas = Counter()
        """By kind of node and size of pod."""
        self.cached = {kinds.NODE: {}, kinds.POD: {}}
        self.changes, self.changed = [], asyncio.Event()
        self.last_relief = float("-inf")
        """When a pod last went, or a node was last freed, for no reason that the autoscaler could foresee."""
        self.evictions = 0
        self._numbers = itertools.count()

    def put(self, kind, old, new):
        table = self.nodes if kind is kinds.NODE else self.pods
        table.pop(old.key) if new is None else table.update({new.key: new})
        self.loop.call_later(self._lag + next(self._numbers) * 1e-9, self._deliver, (kind, old, new))

    def _deliver(self, change):
        self.changes.append(change)
        self.changed.set()

    def add_node(self, name, kind, created=None):
        node = node_of_kind(kind, name, providerID=f"sim://{name}")
        created = (created or self.loop.now()).replace(microsecond=0)
        self.put(kinds.NODE, None, node.replace(metadata=node.metadata.replace(uid=name, creation_timestamp=created)))
        self.reconcile()

    def remove_node(self, name):
        if name in self.nodes:
            self.put(kinds.NODE, self.nodes[name], None)
            for pod in self.pods_on(name):
                self.put(kinds.POD, pod, None)
            self.reconcile()

    def pods_on(self, name):
        return [pod for pod in self.pods.values() if pod.spec.node_name == name]

    def pending(self, kind):
        return [pod for pod in self.pods_on("") if app_of(pod)[0] == kind]

    def scale(self, app, replicas):
        if replicas < self.replicas[app]:
            self.last_relief = self.loop.time()
        self.replicas[app] = replicas
        self.reconcile()

    def add_pod(self, name, kind, labels=(), annotations=(), *, marked=True):
        """A large one that nothing replaces. The scheduler has `marked` it unschedulable."""
        model = _PODS[kind, "large"]
        metadata = model.metadata.replace(name=name, uid=name, creation_timestamp=self.loop.now())
        metadata = metadata.replace(labels=model.labels | dict(labels), annotations=dict(annotations))
        self.put(kinds.POD, None, model.replace(metadata=metadata, status=_PENDING if marked else PodStatus()))

    def add_gang(self, name, node_kinds, marked=None):
        """A member for each of these kinds of node."""
        total = {"kueue.x-k8s.io/pod-group-total-count": str(len(node_kinds))}
        for index, kind in enumerate(node_kinds):
            self.add_pod(f"{name}-{index}", kind, {GANG: name}, total, marked=marked is None or index < marked)
        self.reconcile()

    def terminate(self, pod):
        def end():
            if pod.key in self.pods:
                self.put(kinds.POD, self.pods[pod.key], None)
                self.reconcile()

        self.put(kinds.POD, pod, pod.replace(metadata=pod.metadata.replace(deletion_timestamp=self.loop.now())))
        self.loop.call_later(1.5, end)

    def reconcile(self):
        """The work of the ReplicaSets and the scheduler."""
        for app, replicas in self.replicas.items():
            pods = [pod for pod in self.pods.values() if app_of(pod) == app and not pod.terminating]
            for pod in pods[replicas:]:
                self.terminate(pod)
            for _ in range(len(pods), replicas):
                name, model = f"pod-{next(self._numbers)}", _PODS[app]
                metadata = model.metadata.replace(name=name, uid=name, creation_timestamp=self.loop.now())
                self._schedule(None, model.replace(metadata=metadata, status=_PENDING))
        for pod in self.pods_on(""):
            if not pod.terminating and GANG not in pod.labels:
                self._schedule(pod, pod)
        for name in dict.fromkeys(pod.labels[GANG] for pod in self.pods_on("") if GANG in pod.labels):
            members = [pod for pod in self.pods_on("") if pod.labels.get(GANG) == name]
            if all(len(self._free_for(*app)) >= count for app, count in Counter(map(app_of, members)).items()):
                for pod in members:
                    self._schedule(pod, pod)

    def _free_for(self, kind, size):
        return [
            name
            for name, node in self.nodes.items()
            if node.labels["kind"] == kind and not node.spec.taints
            if size == "small" or all(app_of(each)[1] == "small" for each in self.pods_on(name))
        ]

    def _schedule(self, old, pod):
        if free := self._free_for(*app_of(pod)):
            emptiest = min(free, key=lambda name: len(self.pods_on(name)))
            self.put(kinds.POD, old, pod.replace(spec=pod.spec.replace(node_name=emptiest), status=_RUNNING))
        elif not old:
            self.put(kinds.POD, None, pod)


class Cache:
    """In place of LiveCache."""

    def __init__(self, world):
        self._world = world

    async def changed(self):
        await self._world.changed.wait()

    def apply(self):
        world = self._world
        changes, world.changes = world.changes, []
        world.changed.clear()
        for kind, old, new in changes:
            world.cached[kind].pop(old.key) if new is None else world.cached[kind].update({new.key: new})
        return changes

    def objects(self, kind):
        return self._world.cached[kind]

    def admission(self, cluster, warnings):
        return Admission(Store(), warnings, cluster)

    def cluster(self):
        pods = self.objects(kinds.POD)
        return Cluster(
            nodes=dict(self.objects(kinds.NODE)),
            bound={key: pod for key, pod in pods.items() if pod.spec.node_name},
            pending={key: pod for key, pod in pods.items() if not pod.spec.node_name and not pod.terminating},
            controllers={each.key: each for each in _SETS},
        )


class ApiServer:
    """In place of Client. `step` is a context manager around each request, which may fail it or crash the caller."""

    def __init__(self, world, step, refuses_eviction):
        self._world, self._step, self._refuses_eviction = world, step, refuses_eviction

    async def list(self, resource, decode, fields=""):
        with self._step():
            if resource.kind == "Pod":
                return self._world.pods_on(fields.removeprefix("spec.nodeName="))
            return list((self._world.nodes if resource.kind == "Node" else self._world.stored[resource.kind]).values())

    async def get(self, resource, name, namespace=""):
        if found := self._world.stored.get(resource.kind, {}).get(name):
            return found
        if resource.kind != "Node" or name not in self._world.nodes:
            raise NotFound(404, "NotFound", name)
        with self._step():
            body = to_builtins(self._world.nodes[name])
            body["spec"]["taints"] = list(body["spec"].get("taints", ()))
            return body | {"metadata": body["metadata"] | {"resourceVersion": "1"}}

    async def patch(self, resource, name, patch):
        with self._step(write=True):
            old = self._world.nodes[name]
            annotations = {key: value for key, value in patch["metadata"]["annotations"].items() if value}
            taints = convert({"spec": patch["spec"]}, Node).spec.taints
            new = old.replace(
                metadata=old.metadata.replace(annotations=annotations), spec=old.spec.replace(taints=taints)
            )
            self._world.put(kinds.NODE, old, new)
            self._world.reconcile()

    async def replace(self, resource, name, body, subresource, namespace=""):
        with self._step(write=True):
            stored = self._world.stored[resource.kind][name]
            stored["status"] = to_builtins(body["status"])
            return stored

    async def post(self, resource, name, body, namespace, subresource):
        with self._step(write=True):
            if not (pod := self._world.pods.get(f"{namespace}/{name}")):
                raise NotFound(404, "NotFound", name)
            if self._refuses_eviction():
                raise TooManyRequests(429, "TooManyRequests", "the budget is used up")
            self._world.evictions += 1
            self._world.terminate(pod)
            self._world.reconcile()
