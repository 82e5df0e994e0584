"""A real kubelet on a machine of its own."""

import ipaddress
import itertools
import json
import secrets
from typing import NamedTuple

from tests.lab import objects
from tests.lab.client import ApiError
from tests.lab.containerd import Containerd
from tests.lab.device_plugin import DevicePlugin
from tests.lab.hardware import Hardware
from tests.lab.programs import program
from tests.lab.sandbox import Sandbox
from tests.lab.stand_in_runtime import StandInRuntime

ROOT = "/var/lib/kubelet"
# The kubelet sets these, and they are the real machine's.
SYSCTLS = ["vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"]
SYSCTLS += ["kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"]
DEFAULTS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {},
    "failSwapOn": False,
    "healthzPort": 0,
    "imageGCHighThresholdPercent": 100,
    "kubeAPIBurst": 500,
    "kubeAPIQPS": 500,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "nodeStatusUpdateFrequency": "1s",
    "resolvConf": "",
    "volumePluginDir": "/var/lib/volume-plugins",
}
_addresses = itertools.count(int(ipaddress.ip_address("198.18.0.1")))


def pinning(policy="single-numa-node", scope="container", *, memory=False, reserved_cpus="0"):
    """Kubelet configuration for pinned CPUs and, with `memory`, pinned memory, of which NUMA node 0 reserves 1Gi."""
    configuration = {
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": reserved_cpus,
        "topologyManagerPolicy": policy,
        "topologyManagerScope": scope,
    }
    if memory:
        configuration["memoryManagerPolicy"] = "Static"
        configuration["systemReserved"] = {"memory": "1Gi"}
        configuration["reservedMemory"] = [{"numaNode": 0, "limits": {"memory": "1Gi"}}]
    return configuration


class Verdict(NamedTuple):
    """True if the pod was admitted."""

    admitted: bool
    reason: str = ""
    message: str = ""

    def __bool__(self):
        return self.admitted


class Kubelet(Sandbox):
    """A machine with a kubelet, which `start` starts. `close`, or the end of the cluster, switches the machine off.

    It has made-up `hardware` and a stand-in runtime or, with `containerd`, the real hardware and real containers.
    `configuration` holds KubeletConfiguration fields. Commands run here (`run`, `spawn`, `kubestow`) see the machine's
    /sys, /var/lib/kubelet and host name, and get NODE_NAME, NODE_IP and the administrator's KUBECONFIG.
    """

    def __init__(self, cluster, name, hardware=None, configuration=None, *, containerd=False, labels=None, flags=()):
        super().__init__()
        cluster.cleanup.callback(self.close)
        self.cluster, self.name, self.address = cluster, name, str(ipaddress.ip_address(next(_addresses)))
        self.hardware = None if containerd else hardware or Hardware.uniform()
        self.env = {"KUBECONFIG": cluster.kubeconfig, "NODE_NAME": name, "NODE_IP": self.address}
        self.process, self.plugins = None, []
        self._flags = [*(f"--node-labels={key}={value}" for key, value in (labels or {}).items()), *flags]
        self._build_machine()
        self.runtime = Containerd(self) if containerd else StandInRuntime(self)
        self._identity = cluster.authority.issue(f"system:node:{name}", group="system:nodes", addresses=[self.address])
        self.configure(configuration or {})

    def _build_machine(self):
        files = self.scratch("machine")
        (files / "proc/sys/kernel/keys").mkdir(parents=True)
        (files / "proc/sys/vm").mkdir()
        covered = [f"/proc/sys/{name}" for name in SYSCTLS if self.path(f"/proc/sys/{name}").exists()]
        for path in covered:
            (files / path.lstrip("/")).write_text("0\n")
        covered += self.hardware.write(files) if self.hardware else []
        script = f"""
            for path in /var/lib /var/log /run; do mount -t tmpfs -o mode=755 tmpfs $path; done
            for path in {" ".join(covered)}; do mount --bind "$1$path" $path; done
            mkdir -p {ROOT}/device-plugins {ROOT}/pod-resources
            echo "$NODE_NAME" > /proc/sys/kernel/hostname
            {program("ip")} address add "$NODE_IP/32" dev lo
        """
        self.run("sh", "-ec", script, "sh", files)

    def configure(self, configuration):
        """Write /var/lib/kubelet/config.yaml, for the next start."""
        authentication = {"anonymous": {"enabled": True}, "webhook": {"enabled": False}}
        authentication |= {"x509": {"clientCAFile": str(self.cluster.authority.certificate)}}
        # Resizing panics without per-QoS cgroups.
        gates = {"InPlacePodVerticalScaling": False} if self.cluster.minor < 35 else {}
        own = {
            "address": self.address,
            "containerRuntimeEndpoint": f"unix://{self.runtime.socket}",
            "tlsCertFile": str(self._identity.certificate),
            "tlsPrivateKeyFile": str(self._identity.key),
        }
        merged = {
            "authentication": authentication | configuration.get("authentication", {}),
            "featureGates": gates | self.cluster.feature_gates | configuration.get("featureGates", {}),
        }
        self.configuration = DEFAULTS | own | configuration | merged
        self.path(f"{ROOT}/config.yaml").write_text(json.dumps(self.configuration))

    def start(self, *, wait=True):
        """Start the kubelet, or start it again. With `wait`, its verdicts can be trusted on return."""
        if self.process:
            self.process.start()
        else:
            login = {"client-certificate": str(self._identity.certificate), "client-key": str(self._identity.key)}
            self.process = self.spawn(
                self.cluster.program("kubelet"),
                f"--config={ROOT}/config.yaml",
                f"--kubeconfig={self.cluster.write_kubeconfig(login)}",
                f"--node-ip={self.address}",
                *self._flags,
                name=f"kubelet-{self.name}",
            )
        if wait:
            self.wait_until_ready()
        return self

    def wait_until_ready(self):
        """Also registers the running stand-in device plugins again."""

        def ready():
            conditions = (self.node() or {"status": {}})["status"].get("conditions", [])
            return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)

        self.process.wait_for(ready, f"{self.name} to be ready")
        self.process.wait_for(self._reports_rejections, "the rejection of a probe", interval=0.2, ignore=ApiError)
        for plugin in self.plugins:
            if plugin.running:
                plugin.start()

    def _reports_rejections(self):
        """For its first seconds a kubelet reports the pods that it rejects as pending."""
        name = f"lab-probe-{secrets.token_hex(4)}"
        probe = self.cluster.api.create(
            objects.pod(name, {"cpu": 100_000}, namespace="kube-system", nodeName=self.name)
        )
        self.process.wait_for(lambda: "startTime" in self._status(probe), "the status of a probe")
        rejected = self._status(probe)["phase"] == "Failed"
        self.cluster.api.delete("Pod", *_key(probe))
        return rejected

    def kill(self):
        self.process.kill()

    def restart(self, *, wait=True):
        self.kill()
        return self.start(wait=wait)

    def node(self):
        return self.cluster.api.get("Node", self.name)

    def device_plugin(self, resource, devices):
        """Start a stand-in DevicePlugin: `device_plugin("nvidia.com/gpu", {"gpu0": 0, "gpu1": 1})`."""
        plugin = DevicePlugin(self, resource, devices)
        self.plugins.append(plugin)
        self.cleanup.callback(plugin.stop)
        return plugin.start()

    def verdict(self, pod):
        """Create the pod on this node, and return the kubelet's Verdict. The pod stays, until `remove`."""
        self.cluster.api.create(pod | {"spec": pod["spec"] | {"nodeName": self.name}})

        def decided():
            status = self._status(pod)
            return status if status.get("reason") or status.get("containerStatuses") else None

        status = self.process.wait_for(decided, "a verdict", interval=0.02)
        return Verdict(not status.get("reason"), status.get("reason", ""), status.get("message", ""))

    def wait_for_phase(self, name, phase="Running", namespace="default"):
        pod = {"metadata": {"name": name, "namespace": namespace}}
        self.process.wait_for(lambda: self._status(pod).get("phase") == phase, f"{name} to be {phase}")

    def remove(self, *names, namespace="default"):
        """Delete pods, and wait until the kubelet has let go of them."""
        api = self.cluster.api
        for name in names:
            api.delete("Pod", name, namespace, grace=1)
        self.process.wait_for(lambda: not any(api.get("Pod", name, namespace) for name in names), f"{names} to go")

    def logs(self, name, namespace="default"):
        """What a real container printed."""
        return self.cluster.api.request("GET", self.cluster.api.path("Pod", name, namespace, "log"))

    def checkpoint(self, manager):
        """The state that the "cpu", "memory" or "device" manager keeps on disk."""
        name = "device-plugins/kubelet_internal_checkpoint" if manager == "device" else f"{manager}_manager_state"
        return json.loads(self.path(f"{ROOT}/{name}").read_text())

    def _status(self, pod):
        return self.cluster.api.get("Pod", *_key(pod))["status"]


def _key(pod):
    return pod["metadata"]["name"], pod["metadata"].get("namespace", "default")
