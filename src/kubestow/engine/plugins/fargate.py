"""EKS Fargate's scheduler makes a node for each of its pods, so they use no node of the cluster or of a group."""

from kubestow.engine.framework.interface import Plugin
from kubestow.engine.snapshot import PodInfo

FARGATE_SCHEDULER = "fargate-scheduler"


class Fargate(Plugin):
    name = "Fargate"

    def pre_enqueue(self, pod: PodInfo) -> str:
        return f"not judged: {FARGATE_SCHEDULER} makes a node of its own for this pod"
