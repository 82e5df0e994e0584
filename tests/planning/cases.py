"""Rollouts and quotas, each on nodes of its own. The unit tests and the real controllers are given the same cases."""

from typing import NamedTuple

from tests.lab import objects
from tests.manifests.builders import make, workload

GPU = "nvidia.com/gpu"


def rolling(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


class Case(NamedTuple):
    kind: str
    nodes: list[int]
    """The GPUs of each."""
    replicas: int
    gpus: tuple[int, int]
    """Of a pod, before and after."""
    spec: dict
    want: tuple[int, int, int]
    """In the end: old pods that run, new pods that run, and new pods that wait."""
    quota: dict | None = None

    def machines(self, name):
        return [
            objects.node(f"{name}-{index}", {GPU: str(gpus)}, labels={"case": name})
            for index, gpus in enumerate(self.nodes)
        ]

    def quotas(self, name):
        return [make("ResourceQuota", "team", {"namespace": name}, spec={"hard": self.quota})] if self.quota else []

    def manifest(self, name, version):
        main = objects.container({GPU: self.gpus[version]}, image=f"app:{version}", ports=[{"containerPort": 80}])
        pods = {"containers": [main], "nodeSelector": {"case": name}, "terminationGracePeriodSeconds": 0}
        size = {} if self.kind == "DaemonSet" else {"replicas": self.replicas}
        return workload(self.kind, "web", {"namespace": name}, pods=pods, **size, **self.spec)


D, S, DS = "Deployment", "StatefulSet", "DaemonSet"
CASES = {
    "room-to-surge": Case(D, [4], 3, (1, 1), {"strategy": rolling(1, 0)}, (0, 3, 0)),
    "no-room-to-surge": Case(D, [3], 3, (1, 1), {"strategy": rolling(1, 0)}, (3, 0, 1)),
    "defaults-round-unavailable-down": Case(D, [3], 3, (1, 1), {}, (3, 0, 1)),
    "defaults-free-a-quarter": Case(D, [4], 4, (1, 1), {}, (0, 4, 0)),
    "one-gpu-to-eight": Case(D, [8], 4, (1, 8), {}, (3, 0, 2)),
    "stalls-half-way": Case(D, [6], 4, (1, 2), {"strategy": rolling(0, 1)}, (1, 2, 1)),
    "percentages": Case(D, [5], 5, (1, 8), {"strategy": rolling("30%", "50%")}, (3, 0, 4)),
    "both-round-to-zero": Case(D, [2], 2, (1, 1), {"strategy": rolling(0, "10%")}, (0, 2, 0)),
    "recreate": Case(D, [4], 3, (1, 2), {"strategy": {"type": "Recreate"}}, (0, 2, 1)),
    "old-pods-that-wait": Case(D, [2], 2, (8, 1), {"strategy": rolling(1, 0)}, (0, 2, 0)),
    "quota-stops-the-surge": Case(D, [8], 2, (1, 1), {}, (2, 0, 0), {f"requests.{GPU}": "2"}),
    "quota-is-freed": Case(D, [8], 2, (1, 1), {"strategy": rolling(1, 1)}, (0, 2, 0), {"pods": "2"}),
    "ordinals": Case(S, [4], 3, (1, 2), {}, (1, 1, 1)),
    "partition": Case(S, [3], 3, (1, 1), {"updateStrategy": {"rollingUpdate": {"partition": 1}}}, (1, 2, 0)),
    "daemons": Case(DS, [1, 1, 1], 3, (1, 1), {}, (0, 3, 0)),
    "daemons-too-big": Case(DS, [1, 1, 1], 3, (1, 2), {"updateStrategy": rolling(0, "50%")}, (1, 0, 2)),
    "daemons-surge": Case(DS, [2, 2], 2, (1, 1), {"updateStrategy": rolling(1, 0)}, (0, 2, 0)),
    "daemons-cannot-surge": Case(DS, [1, 1], 2, (1, 1), {"updateStrategy": rolling(1, 0)}, (2, 0, 1)),
}
