"""Real Kubernetes programs on one machine, for tests and benchmarks. docs/lab.md is the manual."""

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
