"""Kueue's objects as plain values."""

from tests.gangs.builders import RACK, job
from tests.objects import GPU, HOST, ago

QUEUE = "kueue.x-k8s.io/queue-name"
CONDITION = {"status": "True", "reason": "Test", "message": "", "lastTransitionTime": ago(hours=1)}


def kueue(kind, name, **spec):
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}


def flavor(name, **spec):
    return kueue("ResourceFlavor", name, **spec)


def racked(name="gpu", levels=(RACK, HOST), **spec):
    topology = kueue("Topology", "racks", levels=[{"nodeLabel": each} for each in levels])
    return [topology, flavor(name, topologyName="racks", **spec)]


def groups(quotas):
    """By flavor: its GPUs, or all the fields of their quota."""
    plenty = [{"name": "cpu", "nominalQuota": "100000"}, {"name": "memory", "nominalQuota": "1Pi"}]
    flavors = [
        {
            "name": name,
            "resources": [*plenty, {"name": GPU} | (own if isinstance(own, dict) else {"nominalQuota": own})],
        }
        for name, own in quotas.items()
    ]
    return [{"coveredResources": ["cpu", "memory", GPU], "flavors": flavors}]


def queue(name="q", quotas=None, status=None, **spec):
    spec = {"namespaceSelector": {}, "resourceGroups": groups(quotas or {"gpu": 16})} | spec
    return [kueue("ClusterQueue", name, **spec) | {"status": status}, kueue("LocalQueue", name, clusterQueue=name)]


def queued(name, count, annotations=None, *, to="q", labels=None, meta=None, suspend=True, **rest):
    """A Job whose pods have 8 GPUs each."""
    meta = {"labels": {QUEUE: to} | (labels or {})} | (meta or {})
    return job(name, count, annotations, meta=meta, suspend=suspend, completionMode="Indexed", **rest)


def stored(name, **age):
    return {"uid": f"uid-{name}", "creationTimestamp": ago(**age or {"hours": 1})}


def workload_of(owner, *, on=None, admitted=None, to="q", conditions=(), **spec):
    """Kueue's Workload for a Job. It is `admitted` with a flavor, and `on` has a node for each pod."""
    name, count = owner["metadata"]["name"], owner["spec"]["parallelism"]
    pod_sets = [{"name": "main", "count": count, "template": owner["spec"]["template"]}]
    found = kueue("Workload", f"job-{name}-1a2b3", queueName=to, podSets=pod_sets, **spec)
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": f"uid-{name}", "controller": True}
    found["metadata"] |= stored(f"workload-{name}") | {"ownerReferences": [reference]}
    found["status"] = {"conditions": list(conditions)}
    if admitted:
        assignment = {"name": "main", "count": count, "flavors": {GPU: admitted}, "resourceUsage": {GPU: 8 * count}}
        if on:
            values = {"domainCount": len(on), "valuesPerLevel": [{"individual": {"roots": on}}]}
            assignment["topologyAssignment"] = {"levels": [HOST], "slices": [values | {"podCounts": {"universal": 1}}]}
        found["status"]["admission"] = {"clusterQueue": to, "podSetAssignments": [assignment]}
        found["status"]["conditions"] += [{"type": each} | CONDITION for each in ("QuotaReserved", "Admitted")]
    return found


def workloads(document):
    return {each["name"]: each for each in document["workloads"]}


def verdicts(document):
    """By name: the flavor of its GPUs if it is admitted, else `admitted`."""
    return {
        name: each["admitted"] and next(own[GPU] for own in each["flavors"].values() if GPU in own)
        for name, each in workloads(document).items()
    }


def nodes_of(document, prefix):
    return [
        each["node"]
        for each in sorted(document["pods"], key=lambda each: each["name"])
        if each["name"].startswith(prefix)
    ]


def warned(document, text):
    return [each for each in document["warnings"] if text in each]
