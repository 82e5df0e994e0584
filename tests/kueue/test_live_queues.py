"""Kueue's objects on a real API server, which has no Kueue to act on them."""

import json

import pytest

from tests.gangs.builders import RACK, REQUIRED
from tests.kueue.builders import nodes_of, queue, queued, racked, verdicts, workload_of
from tests.lab import ControlPlane, objects
from tests.objects import GPU, HOST
from tests.planning.test_live import run

pytestmark = pytest.mark.lab


def definition(kind):
    plural = f"{kind.lower()}s".replace("ys", "ies")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.kueue.x-k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "kueue.x-k8s.io",
            "scope": "Namespaced" if kind in ("LocalQueue", "Workload") else "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": "v1beta2", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
            ],
        },
    }


def test_a_live_read_and_its_snapshot_have_the_queues_and_what_they_hold():
    job = {"annotations": {REQUIRED: RACK}, "pod_spec": {"restartPolicy": "Never"}}
    old, waiting = queued("old", 1, suspend=False, **job), queued("waiting", 1, **job)
    held = workload_of(old, admitted="gpu", on=["r2-0"])
    held["metadata"] = {key: held["metadata"][key] for key in ("name", "ownerReferences")}
    custom = [*racked(), *queue("q", {"gpu": 24}), held]
    with ControlPlane() as plane:
        for each in custom:
            plane.api.create(definition(each["kind"]))
        for name in ("r1-0", "r1-1", "r2-0", "r2-1"):
            plane.api.create(objects.node(name, {"cpu": "64", GPU: "8"}, labels={RACK: name[:2], HOST: name}))
        for each in (*custom, old, waiting):
            plane.api.create(each)
        file = plane.scratch("cluster.json.gz")
        assert run(plane, "snapshot", file).exit_code == 0
        new = [queued("first", 1, **job), queued("second", 1, **job)]
        live, saved = (
            json.loads(run(plane, "plan", each, "-o", "json", manifests=new).stdout) for each in ("--live", file)
        )
    assert live == saved
    assert verdicts(live) == {"old": "gpu", "waiting": "gpu", "first": "gpu", "second": False}
    assert [nodes_of(live, name) for name in ("old", "waiting", "first")] == [["r2-0"], ["r2-1"], ["r1-0"]]
