"""Manifests as plain values, so that a case states only what matters."""

from kubestow.api.kinds import BY_NAME


def make(kind, name, meta=None, **body):
    header = {"apiVersion": BY_NAME[kind].api_version, "kind": kind}
    return {**header, "metadata": {"name": name, **(meta or {})}, **body}


def container(name="main", requests=None, limits=None, **more):
    resources = {key: value for key, value in (("requests", requests), ("limits", limits)) if value}
    return {"name": name, "image": "app:1", "resources": resources, **more}


def pod_spec(requests=None, limits=None, **spec):
    return {"containers": [container("main", requests, limits)], **spec}


def pod(name="p", meta=None, status=None, **spec):
    return make("Pod", name, meta, spec=pod_spec(**spec), **({"status": status} if status else {}))


def owned_by(kind, name):
    """`kind` is `Job` for a reference without an apiVersion, or `Job.batch` for one with it."""
    kind, _, group = kind.partition(".")
    version = {"apiVersion": f"{group}/v1"} if group else {}
    return {"ownerReferences": [{**version, "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}]}


def running(name, owner=None, labels=None, phase="Running", meta=None, **spec):
    """A pod as the API server has stored it. `owner` is "Kind/name"."""
    meta = {"uid": f"uid-{name}", "labels": labels or {"app": "web"}, **(meta or {})}
    return pod(
        name, meta | (owned_by(*owner.split("/")) if owner else {}), {"phase": phase}, **{"nodeName": "a"} | spec
    )


def workload(kind, name="web", meta=None, status=None, pods=None, **spec):
    labels = {"app": name}
    spec = {"template": {"metadata": {"labels": labels}, "spec": pod_spec(**pods or {})}, **spec}
    if kind != "Job":
        spec["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
    return make(kind, name, meta, spec=spec, **({"status": status} if status else {}))


def cron_job(name="web", status=None, **spec):
    template = {"spec": workload("Job", name)["spec"]}
    return make("CronJob", name, spec={"schedule": "@daily", "jobTemplate": template, **spec}, status=status)


def node(name="a", labels=None, **spec):
    return make("Node", name, {"labels": labels or {}}, spec=spec, status={"capacity": {"cpu": "8", "pods": "110"}})


def names(pods):
    return [each.name for each in pods.values()]
