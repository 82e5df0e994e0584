"""The order of a job's pods, which decides who shares a slice or a domain."""

import re

from kubestow.api.pod import Pod

INDEX_LABELS = (
    "kueue.x-k8s.io/pod-group-pod-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "volcano.sh/task-index",
)
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"


def pod_rank(pod: Pod) -> list[tuple[int, str]]:
    """By index, else by name, with numbers in their order."""
    index = next(filter(None, map(pod.labels.get, INDEX_LABELS)), "")
    parts = (pod.labels.get(_JOB_INDEX, ""), index) if index else re.split("([0-9]+)", pod.key)
    return [(len(part) if part.isdecimal() else 0, part) for part in parts]
