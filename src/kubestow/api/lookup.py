"""The pods that a name on the command line stands for."""

from collections import defaultdict
from difflib import get_close_matches
from typing import NamedTuple

from kubestow.api.cluster import Cluster
from kubestow.api.errors import InputError
from kubestow.api.gangs.membership import gang_name
from kubestow.api.pod import Pod
from kubestow.api.text import some

_SHORT_NAMES = {
    "po": "pod",
    "deploy": "deployment",
    "rs": "replicaset",
    "rc": "replicationcontroller",
    "sts": "statefulset",
    "ds": "daemonset",
    "cj": "cronjob",
    "js": "jobset",
    "lws": "leaderworkerset",
    "ro": "rollout",
    "pg": "podgroup",
    "vcjob": "job.batch.volcano.sh",
    "vj": "job.batch.volcano.sh",
    "isvc": "inferenceservice",
    "ksvc": "service",
}


class NamedPods(NamedTuple):
    """A pod, a workload or a PodGroup."""

    kind: str
    """Qualified by its API group."""
    key: str
    pods: list[Pod]
    """Those that wait come first."""


def waiting_pods(cluster: Cluster) -> list[Pod]:
    return [*(pod for each in cluster.rollouts for pod in each.new), *cluster.pending.values()]


class Lookup:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pods = {pod.key: pod for pod in waiting_pods(cluster)}
        self._pods |= {key: pod for key, pod in cluster.bound.items() if key not in self._pods}

    def find(self, name: str, namespace: str) -> NamedPods | None:
        """`NAMESPACE/NAME`, or else `KIND/NAME` as kubectl has it, or `NAMESPACE/KIND/NAME`. Raises InputError."""
        *before, last = name.split("/")
        if len(before) == 2:
            return self._of_kind(before[1], f"{before[0]}/{last}")
        if name in self._pods:
            return NamedPods("Pod", name, [self._pods[name]])
        found = self._with_key(name)
        tops = [each for each in found if self._cluster.workload_of(each.pods[0]) == each[:2]]
        return _only(tops or found) or self._of_kind("/".join(before), f"{namespace}/{last}")

    def not_found(self, name: str) -> InputError:
        workloads = (self._cluster.workload_of(pod)[1] for pod in self._pods.values())
        known = list(dict.fromkeys([*workloads, *self._pods, *self._cluster.rejected]))
        elsewhere = [each for each in known if each.endswith(f"/{name.rpartition('/')[2]}")]
        close = elsewhere or get_close_matches(name, known[:5000])
        return InputError(f"there is no pod {name} in the input" + (f"; did you mean {some(close)}?" if close else ""))

    def _of_kind(self, written: str, key: str) -> NamedPods | None:
        """Kubernetes' own Job comes before another of that name, as in kubectl."""
        first, dot, group = written.lower().partition(".")
        kind, _, group = (_SHORT_NAMES.get(first, first) + dot + group).partition(".")

        def is_meant(qualified: str) -> bool:
            name, _, own = qualified.lower().partition(".")
            in_group = own.startswith(group) if own else group in ("", "apps", "batch")
            return in_group and kind in (name, f"{name}s", f"{name}es") and not (own and group == "batch")

        found = [each for each in self._with_key(key) if is_meant(each.kind)]
        return _only([each for each in found if "." not in each.kind] or found)

    def _with_key(self, key: str) -> list[NamedPods]:
        namespace, by_kind = key.partition("/")[0], defaultdict(list)
        for pod in (each for each in self._pods.values() if each.namespace == namespace):
            for kind, own in dict.fromkeys(
                [*self._cluster.ownership_of(pod), gang_name(pod, self._cluster) or ("", "")]
            ):
                if own == key:
                    by_kind[kind].append(pod)
        return [NamedPods(kind, key, pods) for kind, pods in by_kind.items()]


def _only(found: list[NamedPods]) -> NamedPods | None:
    if len(found) > 1:
        first, *_ = found = sorted(found, key=lambda each: each.kind)
        pods = " or ".join(f"{each.pods[0].key} ({each.kind})" for each in found)
        with_kind = first.key.replace("/", f"/{first.kind.lower()}/", 1)
        raise InputError(f"several workloads are named {first.key}; write {with_kind}, or name a pod, such as {pods}")
    return found[0] if found else None
