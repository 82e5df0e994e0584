"""A container runtime that runs nothing, since CPUs that do not exist cannot be given to a real container."""

import secrets
import threading
import time
from dataclasses import dataclass

import grpc

from tests.lab import wire

cri = wire.messages(
    Empty="",
    Id="1 id string",
    Version="1 version string, 2 runtime_name string, 3 runtime_version string, 4 runtime_api_version string",
    Condition="1 type string, 2 status bool",
    Conditions="1 conditions Condition[]",
    StatusReply="1 status Conditions",
    State="1 state int32",
    SandboxSecurity="1 namespace_options bytes",
    SandboxLinux="2 security_context SandboxSecurity",
    SandboxConfig="1 metadata bytes, 3 log_directory string, 6 labels map, 7 annotations map, 8 linux SandboxLinux",
    RunSandbox="1 config SandboxConfig",
    Sandbox="1 id string, 2 metadata bytes, 3 state int32, 4 created_at int64, 5 labels map, 6 annotations map",
    Sandboxes="1 items Sandbox[]",
    SandboxFilter="1 id string, 2 state State, 3 label_selector map",
    ListSandboxes="1 filter SandboxFilter",
    Network="1 ip string",
    Namespaces="2 options bytes",
    LinuxStatus="1 namespaces Namespaces",
    SandboxStatus="1 id string, 2 metadata bytes, 3 state int32, 4 created_at int64, 5 network Network,"
    "6 linux LinuxStatus, 7 labels map, 8 annotations map",
    SandboxStatusReply="1 status SandboxStatus",
    Variable="1 key string, 2 value string",
    Mount="1 container_path string, 2 host_path string, 3 readonly bool",
    Device="1 container_path string, 2 host_path string, 3 permissions string",
    CdiDevice="1 name string",
    Resources="6 cpuset_cpus string, 7 cpuset_mems string",
    Linux="1 resources Resources",
    ContainerConfig="1 metadata bytes, 2 image bytes, 6 envs Variable[], 7 mounts Mount[], 8 devices Device[],"
    "9 labels map, 10 annotations map, 11 log_path string, 15 linux Linux, 17 cdi_devices CdiDevice[]",
    CreateContainer="1 sandbox_id string, 2 config ContainerConfig, 3 sandbox_config SandboxConfig",
    Container="1 id string, 2 sandbox_id string, 3 metadata bytes, 4 image bytes, 5 image_ref string, 6 state int32,"
    "7 created_at int64, 8 labels map, 9 annotations map",
    Containers="1 items Container[]",
    ContainerFilter="1 id string, 2 state State, 3 sandbox_id string, 4 label_selector map",
    ListContainers="1 filter ContainerFilter",
    ContainerStatus="1 id string, 2 metadata bytes, 3 state int32, 4 created_at int64, 5 started_at int64,"
    "6 finished_at int64, 7 exit_code int32, 8 image bytes, 9 image_ref string, 12 labels map, 13 annotations map,"
    "15 log_path string",
    ContainerStatusReply="1 status ContainerStatus",
    Image="1 id string, 4 size uint64",
    ImageReply="1 image Image",
    Amount="1 value uint64",
    Filesystem="1 timestamp int64, 2 mountpoint Id, 3 used_bytes Amount, 4 inodes_used Amount",
    Filesystems="1 images Filesystem[], 2 containers Filesystem[]",
)

RUNNING, EXITED, NOT_READY = 1, 2, 1
IMAGE = "sha256:" + "0" * 64
POD, NAMESPACE, CONTAINER = "io.kubernetes.pod.name", "io.kubernetes.pod.namespace", "io.kubernetes.container.name"
IGNORED = ["UpdateRuntimeConfig", "UpdateContainerResources", "ReopenContainerLog", "ExecSync"]
IGNORED += ["ListContainerStats", "ListPodSandboxStats"]


@dataclass
class Container:
    sandbox_id: str
    config: cri.ContainerConfig
    status: cri.ContainerStatus

    def exit(self, code=0):
        if self.status.state != EXITED:
            self.status.state, self.status.finished_at, self.status.exit_code = EXITED, time.time_ns(), code


class StandInRuntime:
    """Ordinary init containers finish at once. Sidecars and the rest run until stopped, or until `finish`."""

    def __init__(self, machine):
        self._api = machine.cluster.api
        self.pod_address, self.on_start = lambda: machine.address, lambda container, pod: None
        self._sandboxes, self._containers = {}, {}
        self._lock = threading.Lock()
        self.socket = machine.directory / "cri.sock"
        server = wire.serve(self.socket, self._services())
        machine.cleanup.callback(lambda: server.stop(0).wait())

    def containers(self, pod, namespace="default"):
        """A pod's newest containers by name. `config` is what the kubelet asked for: devices, mounts, envs, CPUs."""
        with self._lock:
            found = [each for each in self._containers.values() if _has(each.config, {POD: pod, NAMESPACE: namespace})]
            return {each.config.labels[CONTAINER]: each for each in found}

    def finish(self, pod, namespace="default"):
        """End a pod's containers, as if their work were done."""
        for container in self.containers(pod, namespace).values():
            with self._lock:
                container.exit()

    def _services(self):
        ready = cri.Conditions(conditions=[{"type": each, "status": True} for each in ("RuntimeReady", "NetworkReady")])
        version = cri.Version(version="0.1.0", runtime_name="stand-in", runtime_version="1.0", runtime_api_version="v1")
        disk = {"timestamp": time.time_ns(), "mountpoint": {"id": "/var/lib"}, "used_bytes": {}, "inodes_used": {}}
        runtime = {
            "Version": _always(version),
            "Status": _always(cri.StatusReply(status=ready)),
            "RunPodSandbox": self._method(self._run_sandbox, cri.RunSandbox),
            "StopPodSandbox": self._method(self._stop_sandbox),
            "RemovePodSandbox": self._method(self._remove_sandbox),
            "PodSandboxStatus": self._method(lambda it: cri.SandboxStatusReply(status=self._sandboxes[it.id])),
            "ListPodSandbox": self._method(self._list_sandboxes, cri.ListSandboxes),
            "CreateContainer": self._method(self._create, cri.CreateContainer),
            "StartContainer": wire.method(self._start, cri.Id),
            "StopContainer": self._method(lambda it: self._containers[it.id].exit()),
            "RemoveContainer": self._method(self._remove),
            "ContainerStatus": self._method(lambda it: cri.ContainerStatusReply(status=self._containers[it.id].status)),
            "ListContainers": self._method(self._list, cri.ListContainers),
        }
        images = {
            "ImageStatus": _always(cri.ImageReply(image={"id": IMAGE, "size": 1})),
            "PullImage": _always(cri.Id(id=IMAGE)),
            "ListImages": _always(None),
            "ImageFsInfo": _always(cri.Filesystems(images=[disk], containers=[disk])),
        }
        runtime |= dict.fromkeys(IGNORED, _always(None))
        return {"runtime.v1.RuntimeService": runtime, "runtime.v1.ImageService": images}

    def _method(self, function, request=cri.Id):
        def call(message, context):
            with self._lock:
                try:
                    return function(message)
                except KeyError as missing:
                    context.abort(grpc.StatusCode.NOT_FOUND, f"{missing} not found")

        return wire.method(call, request)

    def _run_sandbox(self, request):
        status = _copy(request.config, cri.SandboxStatus, id=secrets.token_hex(32), created_at=time.time_ns())
        status.network.ip = self.pod_address()
        status.linux.namespaces.options = request.config.linux.security_context.namespace_options
        self._sandboxes[status.id] = status
        return cri.Id(id=status.id)

    def _stop_sandbox(self, request):
        self._sandboxes[request.id].state = NOT_READY
        for container in self._containers.values():
            if container.sandbox_id == request.id:
                container.exit()

    def _remove_sandbox(self, request):
        self._sandboxes.pop(request.id, None)
        self._containers = {key: each for key, each in self._containers.items() if each.sandbox_id != request.id}

    def _list_sandboxes(self, request):
        found = [each for each in self._sandboxes.values() if _passes(each, request.filter)]
        return cri.Sandboxes(items=[_copy(each, cri.Sandbox) for each in found])

    def _create(self, request):
        status = _copy(request.config, cri.ContainerStatus, id=secrets.token_hex(32), created_at=time.time_ns())
        status.image_ref = IMAGE
        # The kubelet deletes `log_path + "*"` with the container, so this must never be empty.
        status.log_path = f"{request.sandbox_config.log_directory}/{request.config.log_path}"
        self._containers[status.id] = Container(request.sandbox_id, request.config, status)
        return cri.Id(id=status.id)

    def _start(self, request, _):
        container = self._containers[request.id]
        labels = container.config.labels
        # The runtime is not told which containers are init containers.
        pod = self._api.get("Pod", labels[POD], labels[NAMESPACE]) or {"spec": {}}
        brief = [each["name"] for each in pod["spec"].get("initContainers", []) if "restartPolicy" not in each]
        with self._lock:
            container.status.state, container.status.started_at = RUNNING, time.time_ns()
            if labels[CONTAINER] in brief:
                container.exit()
        self.on_start(container, pod)

    def address_of(self, container):
        return self._sandboxes[container.sandbox_id].network.ip

    def _remove(self, request):
        self._containers.pop(request.id, None)

    def _list(self, request):
        wanted = request.filter
        found = [each for each in self._containers.values() if wanted.sandbox_id in ("", each.sandbox_id)]
        found = [each for each in found if _passes(each.status, wanted)]
        return cri.Containers(items=[_copy(each.status, cri.Container, sandbox_id=each.sandbox_id) for each in found])


def _always(reply):
    return wire.method(lambda *_: reply, cri.Empty)


def _has(item, labels):
    return all(item.labels.get(key) == value for key, value in labels.items())


def _passes(item, wanted):
    in_state = not wanted.HasField("state") or item.state == wanted.state.state
    return in_state and wanted.id in ("", item.id) and _has(item, wanted.label_selector)


def _copy(source, kind, **more):
    """A message of another kind, with the fields that the two have in common."""
    targets = kind.DESCRIPTOR.fields_by_name
    shared = {field.name: value for field, value in source.ListFields() if field.name in targets}
    shared.pop("linux", None)  # The one name whose type differs between them.
    return kind(**shared, **more)
