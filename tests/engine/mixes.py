"""Seeded clusters whose pods reach every plugin."""

import random

from tests import objects
from tests.objects import HOST, ZONE

DRA = "resource.k8s.io/v1"


def mixed_cluster(seed, nodes, pods):
    r = random.Random(seed)
    request = {"name": "r", "exactly": {"deviceClassName": "any"}}
    found = [
        {"apiVersion": DRA, "kind": "DeviceClass", "metadata": {"name": "any"}},
        {
            "apiVersion": DRA,
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": "one"},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        },
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "disk"},
            "provisioner": "d",
            "volumeBindingMode": "WaitForFirstConsumer",
        },
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a0"}, "spec": {"selector": {"app": "a0"}}},
        objects.budget("old", 1),
    ]
    for index in range(nodes):
        name, taints = f"n{index}", [{"key": "t", "effect": r.choice(["NoSchedule", "PreferNoSchedule"])}]
        spec = {"taints": taints} if r.random() < 0.2 else None
        found.append(objects.node(name, labels={ZONE: f"z{index % 3}"}, cpu=r.choice([16, 24]), gpus=4, spec=spec))
        found.append(objects.pod(f"old-{index}", "2500m", on=name, app="old"))
        if r.random() < 0.6:
            found.append(objects.topology(name, [(8, 2), (8, 2)], r.choice(["single-numa-node", "best-effort"]), 8, 2))
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": "d", "nodeName": name, "pool": pool, "devices": [{"name": "d0"}, {"name": "d1"}]}
        found.append({"apiVersion": DRA, "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})
    apps = [(f"a{n}", r.choice(["300m", "1", "2", "5"]), r.choice([0, 0, 1, 2]), _rules(f"a{n}", r)) for n in range(6)]
    apps.append(("dra", "100m", 0, {"resourceClaims": [{"name": "c", "resourceClaimTemplateName": "one"}]}))
    for index in range(pods):
        app, cpu, gpus, rules = r.choice(apps)
        found.append(objects.pod(f"p{index}", cpu, f"{r.choice([1, 1, 1, 2, 5])}Gi", gpus, app=app, **rules))
    return found


def _rules(app, r):
    other = f"a{r.randrange(6)}"
    term = {"topologyKey": r.choice([HOST, ZONE]), "labelSelector": {"matchLabels": {"app": other}}}
    liking = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "podAffinityTerm": term}]}
    disk = {"spec": {"storageClassName": "disk", "resources": {"requests": {"storage": "1Gi"}}}}
    return r.choice(
        [
            {},
            {"priority": 10},
            {"tolerations": [{"key": "t", "operator": "Exists"}]},
            {"nodeSelector": {ZONE: "z1"}},
            {"affinity": {r.choice(["podAffinity", "podAntiAffinity"]): liking}},
            {"volumes": [{"name": "v", "ephemeral": {"volumeClaimTemplate": disk}}]},
            objects.apart(app),
            objects.apart(other, ZONE),
            objects.near(other, ZONE),
            objects.spread(app),
            objects.spread(app, HOST),
            objects.spread(app, ZONE, "ScheduleAnyway"),
        ]
    )
