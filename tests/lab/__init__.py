"""Real Kubernetes programs on one machine, for tests and benchmarks. docs/lab.md is the manual.

    from tests.lab import ControlPlane, objects, wait_for

    with ControlPlane() as cluster:        # in pytest: the fixture `cluster`, or `shared_cluster` for a whole module
        cluster.api.create(objects.node("a"))
        cluster.api.create(objects.pod("web", {"cpu": 1}))
        cluster.scheduler()
        wait_for(lambda: cluster.api.get("Pod", "web")["spec"].get("nodeName"))
        role = cluster.kubestow("scheduler")       # KUBECONFIG names this cluster

Inside the `with`, the calling thread is in the lab's private network, as are the threads and processes that it
starts: they reach the lab and nothing else. Everything that the lab starts ends with the block, or with this process.
"""

from tests.lab import objects
from tests.lab.client import ApiError, Client
from tests.lab.control_plane import ControlPlane
from tests.lab.namespaces import Unavailable
from tests.lab.programs import program
from tests.lab.sandbox import KUBESTOW, Process, Sandbox, free_port
from tests.lab.waiting import size, wait_for

__all__ = [
    "KUBESTOW",
    "ApiError",
    "Client",
    "ControlPlane",
    "Process",
    "Sandbox",
    "Unavailable",
    "free_port",
    "objects",
    "program",
    "size",
    "wait_for",
]
