"""Gangs and racks as plain values."""

from collections import Counter

from kubestow.report.documents import plan_document
from tests.objects import node, planner, pod

BLOCK, RACK = "example.com/block", "example.com/rack"
KUEUE = "kueue.x-k8s.io/podset-"
REQUIRED, PREFERRED = f"{KUEUE}required-topology", f"{KUEUE}preferred-topology"


def declared(api_version, kind, name, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def pod_group(name, minimum, **spec):
    return declared("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, minMember=minimum, **spec)


def marked(pods, labels=None, annotations=None, **spec):
    for each in pods:
        meta = each["metadata"]
        meta["labels"] = meta["labels"] | (labels or {})
        meta["annotations"] = meta.get("annotations", {}) | (annotations or {})
        each["spec"] |= spec
    return pods


def members(name, count, cpu="500m", gpus=8, *, role="", on=None, annotations=None, **spec):
    """`on` has a node for each, if they run."""
    pods = [pod(f"{name}{role}-{i}", cpu, gpus=gpus, app=name, on=on and on[i], **spec) for i in range(count)]
    return marked(pods, {"scheduling.x-k8s.io/pod-group": name}, annotations, schedulerName="kubestow")


def gang(name, count, *args, minimum=None, **kwargs):
    return [pod_group(name, minimum or count), *members(name, count, *args, **kwargs)]


def racks(block=None, **sizes):
    """Nodes `r1-0`, `r1-1` and so on, with 8 GPUs each."""
    return [
        node(f"{rack}-{index}", labels={RACK: rack} | ({BLOCK: block} if block else {}), cpu=64, memory="512Gi", gpus=8)
        for rack, size in sizes.items()
        for index in range(size)
    ]


def job(name, count, annotations=None, *, meta=None, pod_spec=None, **spec):
    template = {"metadata": {"annotations": annotations}, "spec": pod("", gpus=8)["spec"] | (pod_spec or {})}
    found = declared("batch/v1", "Job", name, parallelism=count, completions=count, template=template, **spec)
    found["metadata"] |= meta or {}
    return found


def planned(*objects, **options):
    return plan_document(planner(*objects).plan(**options))


def by_rack(document, prefix=""):
    placed = [each["node"] for each in document["pods"] if each["node"] and each["name"].startswith(prefix)]
    return Counter(name.partition("-")[0] for name in placed)


def message(document):
    return next(filter(None, (each["message"] for each in document["workloads"])))


def victims(document):
    return sorted(victim["name"] for each in document["pods"] for victim in each["victims"])
