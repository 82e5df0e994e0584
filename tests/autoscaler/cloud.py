"""A stand-in cloud behind Cluster API objects or an externalgrpc server. It shares nothing with the product."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import grpc

from tests.lab import ApiError, free_port, objects, wire

TAINT = "ToBeDeletedByClusterAutoscaler"
CAPI, MARK = "cluster.x-k8s.io", "cluster.x-k8s.io/delete-machine"
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
GPU = "nvidia.com/gpu"
_numbers = itertools.count(1)


@dataclass
class Group:
    """`stock` is "plenty"; "none", where machines fail; or "mute", where they start and never register."""

    name: str
    promised: dict = field(default_factory=lambda: {"cpu": "4", "memory": "16Gi"})
    real: dict | None = None
    least: int = 0
    most: int = 10
    target: int = 0
    stock: str = "plenty"
    provision_seconds: int = 900
    machines: list = field(default_factory=list)
    made: int = 0


class Cloud:
    """Machines are Node objects whose pods are played along, unless `boot(group, name)` makes real ones.

    `deleted` tells of each machine that went whether its node was tainted, and which pods were still on it.
    """

    def __init__(self, cluster, groups, boot=None):
        self.cluster, self.api, self.groups = cluster, cluster.api, {each.name: each for each in groups}
        self.deleted, self.calls, self.after_call = {}, [], lambda step: None
        self.lock, self._boot, self._booted = threading.RLock(), boot, {}
        self._stopping, self._pool = threading.Event(), ThreadPoolExecutor(8)

    def __enter__(self):
        self.open()
        self._running = self._pool.submit(self._run)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        try:
            self._running.result()
            for each in self._booted.values():
                each.result().close()
        finally:
            self.close()
            self._pool.shutdown()

    def _run(self):
        while not self._stopping.wait(0.15):
            with self.lock:
                self.reconcile()
            if not self._boot:
                self._play_pods()

    def _play_pods(self):
        for pod in self.api.list("Pod", "default", fieldSelector="spec.nodeName!="):
            name = pod["metadata"]["name"]
            if pod["metadata"].get("deletionTimestamp"):
                self.api.delete("Pod", name)
            elif pod["status"]["phase"] == "Pending":
                status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                with suppress(ApiError):
                    self.api.patch("Pod", name, {"status": status}, subresource="status")

    def start(self, group):
        name = f"{group.name}-{next(_numbers)}"
        group.machines.append(name)
        group.made += 1
        if group.stock == "plenty" and self._boot:
            self._booted[name] = self._pool.submit(self._boot, group, name)
        elif group.stock == "plenty":
            node = objects.node(name, group.real or group.promised, labels={"pool": group.name})
            self.api.create(node | {"spec": {"providerID": f"lab://{name}"}})
        return name

    def stop(self, group, name):
        node = self.api.get("Node", name) or {"spec": {}}
        pods = self.api.list("Pod", "default", fieldSelector=f"spec.nodeName={name}")
        tainted = any(each["key"] == TAINT for each in node["spec"].get("taints", []))
        self.deleted[name] = {"tainted": tainted, "pods": [each["metadata"]["name"] for each in pods]}
        if name in self._booted:
            self._booted.pop(name).result().close()
        self.api.delete("Node", name)
        group.machines.remove(name)

    def sizes(self):
        with self.lock:
            return {name: (each.target, len(each.machines)) for name, each in self.groups.items()}


messages = wire.messages(
    Empty="",
    Id="1 id string",
    NodeGroup="1 id string, 2 minSize int32, 3 maxSize int32, 4 debug string",
    NodeGroups="1 nodeGroups NodeGroup[]",
    TargetSize="1 targetSize int32",
    Delta="1 delta int32, 2 id string",
    GrpcNode="1 providerID string, 2 name string, 3 labels map, 4 annotations map",
    ForNode="1 node GrpcNode",
    OfNode="1 nodeGroup NodeGroup",
    Delete="1 nodes GrpcNode[], 2 id string",
    ErrorInfo="1 errorCode string, 2 errorMessage string, 3 instanceErrorClass int32",
    Status="1 instanceState int32, 2 errorInfo ErrorInfo",
    Instance="1 id string, 2 status Status",
    Instances="1 instances Instance[]",
    Template="1 nodeInfo bytes, 2 nodeBytes bytes",
    Duration="1 duration int64",
    Options="1 threshold double, 2 gpuThreshold double, 3 unneeded Duration, 4 unready Duration, 5 provision Duration",
    AskOptions="1 id string, 2 defaults Options",
    GotOptions="1 options Options",
    Envelope="2 raw bytes",
)


class GrpcCloud(Cloud):
    """Like many real servers it tells no instance states, and lists a deleted instance as ever until it has ended."""

    name = "externalgrpc"
    ending_seconds = 1

    def id(self, name):
        return f"lab/{name}"

    def open(self):
        self._ending, self._templates = {}, {name: self._encoded(each) for name, each in self.groups.items()}
        methods = {
            "Refresh": (lambda _: None, messages.Empty),
            "NodeGroups": (self._list, messages.Empty),
            "NodeGroupForNode": (self._owner, messages.ForNode),
            "NodeGroupTargetSize": (lambda ask: messages.TargetSize(targetSize=self._group(ask).target), messages.Id),
            "NodeGroupNodes": (self._instances, messages.Id),
            "NodeGroupTemplateNodeInfo": (lambda ask: self._templates[self._group(ask).name], messages.Id),
            "NodeGroupGetOptions": (self._options, messages.AskOptions),
            "NodeGroupIncreaseSize": (self._increase, messages.Delta),
            "NodeGroupDeleteNodes": (self._delete, messages.Delete),
        }
        handlers = {name: wire.method(self._locked(answer), kind) for name, (answer, kind) in methods.items()}
        service = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
        self._server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(service, handlers)])
        authority, address = self.cluster.authority, f"127.0.0.1:{free_port()}"
        own, client = authority.issue("provider"), authority.issue("autoscaler")
        pair = (own.key.read_bytes(), own.certificate.read_bytes())
        tls = grpc.ssl_server_credentials([pair], authority.certificate.read_bytes(), require_client_auth=True)
        self._server.add_secure_port(address, tls)
        self._server.start()
        files = {"cert": client.certificate, "key": client.key, "cacert": authority.certificate}
        self.config = {"address": address, "grpc_timeout": "60s"} | {key: str(path) for key, path in files.items()}
        (file := self.cluster.scratch("cloud.yaml")).write_text(json.dumps(self.config))
        self.flags = ["--cloud-provider=externalgrpc", f"--cloud-config={file}"]

    def close(self):
        self._server.stop(0).wait()

    def _encoded(self, group):
        """The real API server encodes the template, so that its field numbers are not our own reading of them."""
        node = objects.node(f"template-{next(_numbers)}", group.promised, labels={"pool": group.name})
        node["spec"] = {"taints": [{"key": "lab", "value": "soft", "effect": "PreferNoSchedule"}]}
        connection = self.api._connection()
        headers = {"Accept": "application/vnd.kubernetes.protobuf", "Content-Type": "application/json"}
        connection.request("POST", "/api/v1/nodes?dryRun=All", json.dumps(node), self.api._headers | headers)
        encoded = messages.Envelope.FromString(connection.getresponse().read().removeprefix(b"k8s\0")).raw
        return messages.Template(**{"nodeInfo" if len(self.groups) > 1 else "nodeBytes": encoded})

    def _locked(self, answer):
        def call(request, _):
            with self.lock:
                return answer(request)

        return call

    def _group(self, ask):
        return self.groups[ask.id.removeprefix("lab/")]

    def _list(self, _):
        found = [{"id": self.id(name), "minSize": g.least, "maxSize": g.most} for name, g in self.groups.items()]
        return messages.NodeGroups(nodeGroups=found)

    def _owner(self, ask):
        pool = ask.node.labels.get("pool")
        return messages.OfNode(nodeGroup={"id": self.id(pool) if pool in self.groups else ""})

    def _instances(self, ask):
        group = self._group(ask)
        failed = {"instanceState": 2, "errorInfo": {"errorCode": "OutOfStock", "instanceErrorClass": 1}}
        status = failed if group.stock == "none" else None
        return messages.Instances(instances=[{"id": f"lab://{name}", "status": status} for name in group.machines])

    def _options(self, ask):
        if (seconds := self._group(ask).provision_seconds) == Group.provision_seconds:
            raise NotImplementedError
        ask.DiscardUnknownFields()  # a server of before 1.34.2
        ask.defaults.provision.duration = seconds * 10**9
        return messages.GotOptions(options=ask.defaults)

    def _increase(self, ask):
        self._group(ask).target += ask.delta
        self.calls.append(("grow", time.monotonic()))
        self.after_call("grow")

    def _delete(self, ask):
        """It lowers the target for each node that is named, even a second time."""
        self._group(ask).target -= len(ask.nodes)
        self._ending |= {each.providerID.removeprefix("lab://"): time.monotonic() for each in ask.nodes}
        self.calls.append(("delete", time.monotonic()))
        self.after_call("delete")

    def reconcile(self):
        for group in self.groups.values():
            for name in [name for name in group.machines if name in self._ending]:
                if time.monotonic() - self._ending[name] > self.ending_seconds:
                    self.stop(group, name)
            while len(staying := [name for name in group.machines if name not in self._ending]) != group.target:
                self.start(group) if len(staying) < group.target else self.stop(group, staying[0])


def definition(kind, group=CAPI):
    plural, scale = f"{kind.lower()}s", {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    version = {
        "name": "v1beta2",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"scale": scale},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }


CAPI_KINDS = ("MachineDeployment", "MachineSet", "MachinePool", "Machine")


def capi(kind, name, spec=None, *, owner=None, annotations=None, **rest):
    """`owner` is a kind, a name and, where a garbage collector runs, its UID."""
    owners = [{"apiVersion": f"{CAPI}/v1beta2", "kind": owner[0], "name": owner[1], "uid": owner[-1]}] if owner else []
    metadata = {"name": name, "ownerReferences": owners, "annotations": annotations or {}}
    return {"apiVersion": f"{CAPI}/v1beta2", "kind": kind, "metadata": metadata, "spec": spec or {}, **rest}


def sized(least, most):
    key = f"{CAPI}/cluster-api-autoscaler-node-group"
    return {f"{key}-min-size": str(least), f"{key}-max-size": str(most)}


class CapiCloud(Cloud):
    """Plays the controllers. Of too many Machines the marked ones go first, and then the oldest."""

    name = "clusterapi"
    flags = ["--cloud-provider=clusterapi"]

    def id(self, name):
        return f"MachineDeployment/default/{name}"

    def open(self):
        for name, group in self.groups.items():
            hints = {"cpu": group.promised["cpu"], "memory": group.promised["memory"], "labels": f"pool={name}"}
            hints |= {"gpu-type": GPU, "gpu-count": group.promised[GPU]} if GPU in group.promised else {}
            annotations = sized(group.least, group.most) | {CAPACITY + key: value for key, value in hints.items()}
            annotations[f"{CAPI}/autoscaling-options-maxnodeprovisiontime"] = f"{group.provision_seconds}s"
            self.api.create(capi("MachineDeployment", name, {"replicas": group.target}, annotations=annotations))
            self.api.create(capi("MachineSet", f"{name}-set", owner=self._owner("MachineDeployment", name)))

    def _owner(self, kind, name):
        return kind, name, self.api.get(kind, name)["metadata"]["uid"]

    def close(self):
        for kind in CAPI_KINDS:
            self.api.delete(kind)

    def marked(self):
        found = [each["metadata"] for each in self.api.list("Machine")]
        return [each["name"] for each in found if MARK in each.get("annotations", {})]

    def reconcile(self):
        for deployment in self.api.list("MachineDeployment"):
            group = self.groups[deployment["metadata"]["name"]]
            group.target = deployment["spec"]["replicas"]
            while len(group.machines) < group.target:
                name = self.start(group)
                failed = {"deprecated": {"v1beta1": {"failureMessage": "OutOfStock"}}} if group.stock == "none" else {}
                owner = self._owner("MachineSet", f"{group.name}-set")
                body = capi("Machine", name, {"providerID": f"lab://{name}"}, owner=owner, status=failed)
                self.api.request("POST", self.api.path("Machine"), body)
            while len(group.machines) > group.target:
                name = next((each for each in self.marked() if each in group.machines), group.machines[0])
                self.api.delete("Machine", name)
                self.stop(group, name)


CLOUDS = [CapiCloud, GrpcCloud]
