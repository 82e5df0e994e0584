"""Real Kubernetes programs on one machine, for tests and benchmarks. docs/lab.md is the manual.

    from tests.lab import ControlPlane, Hardware, Kubelet, objects, pinning, wait_for

    with ControlPlane() as cluster:        # in pytest: the fixture `cluster`, or `shared_cluster` for a whole module
        cluster.api.create(objects.node("a"))
        cluster.api.create(objects.pod("web", {"cpu": 1}))
        cluster.scheduler()
        wait_for(lambda: cluster.api.get("Pod", "web")["spec"].get("nodeName"))
        role = cluster.kubestow("scheduler")       # KUBECONFIG names this cluster

        machine = Kubelet(cluster, "b", Hardware.uniform(2, cores=4), pinning("single-numa-node")).start()
        machine.device_plugin("nvidia.com/gpu", {"gpu0": 0, "gpu1": 1})
        machine.kubestow("agent")                  # sees that machine's /sys and /var/lib/kubelet
        verdict = machine.verdict(objects.pod("wide", {"cpu": 6, "memory": "1Gi"}))
        assert verdict.reason == "TopologyAffinityError"

Inside the `with`, the calling thread is in the lab's private network, as are the threads and processes that it
starts: they reach the lab and nothing else. Everything that the lab starts ends with the block, or with this process.
"""

from tests.lab import objects
from tests.lab.client import ApiError, Client
from tests.lab.containerd import BUSYBOX
from tests.lab.control_plane import ControlPlane
from tests.lab.hardware import Hardware, NumaNode
from tests.lab.kubelet import Kubelet, pinning
from tests.lab.namespaces import Unavailable
from tests.lab.programs import program
from tests.lab.sandbox import KUBESTOW, Process, Sandbox, free_port
from tests.lab.waiting import size, wait_for

__all__ = [
    "BUSYBOX",
    "KUBESTOW",
    "ApiError",
    "Client",
    "ControlPlane",
    "Hardware",
    "Kubelet",
    "NumaNode",
    "Process",
    "Sandbox",
    "Unavailable",
    "free_port",
    "objects",
    "pinning",
    "program",
    "size",
    "wait_for",
]
