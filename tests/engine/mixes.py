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


def crowded_cluster(seed):
    """Full nodes, budgets and pods of many priorities, so that most pending pods preempt."""
    r = random.Random(seed)
    found = [objects.budget(f"a{n}", r.randrange(3)) for n in range(6) if r.random() < 0.7]
    nodes, with_gang = [f"n{index}" for index in range(12)], r.random() < 0.3
    found.append(_object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 2}))
    for index, name in enumerate(nodes):
        found.append(objects.node(name, labels={ZONE: f"z{index % 3}"}, memory="12Gi", gpus=2))
        if r.random() < 0.15:
            found.append(objects.topology(name, [(r.randrange(3), 1), (0, 1)], cpus=4, gpus=1))
        for number in range(r.randint(3, 5)):
            app, size = f"a{r.randrange(6)}", (r.choice(["1", "1500m", "2"]), r.choice(["1Gi", "3Gi"]))
            rules = r.choice([{}, {}, {}, objects.apart(f"a{r.randrange(9)}")])
            pod = objects.pod(f"{name}-{number}", *size, on=name, app=app, priority=r.choice([-1, 0, 0, 5]), **rules)
            pod["status"] |= {"startTime": objects.ago(hours=r.randrange(3))}
            if with_gang and r.random() < 0.1:
                pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = "g"
            elif r.random() < 0.05:
                pod["metadata"]["deletionTimestamp"] = objects.ago(seconds=1)
            found.append(_with_port(pod) if r.random() < 0.05 else pod)
    nominated = r.choice([0.08, 0.08, 0.5])
    for app in r.sample([f"a{n}" for n in range(9)], 5):
        size = r.choice(["1", "2500m", "3", "5"]), r.choice(["1Gi", "6Gi"]), r.choice([0, 0, 1])
        rules, port = _rules(app, r) | {"priority": r.choice([1, 3, 9]), "volumes": []}, r.random() < 0.15
        for pod in objects.pods(app, r.choice([1, 2, 4, 9]), *size, **rules):
            if r.random() < nominated:
                pod["status"] = {"phase": "Pending", "nominatedNodeName": r.choice(nodes)}
            found.append(_with_port(pod) if port else pod)
    return found


def _with_port(pod):
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return pod


def _object(api_version, kind, name, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}} | body


def device_cluster(seed):
    """Devices with a UUID each, and claims that come to read more and more of their attributes."""
    r = random.Random(seed)
    found = [_object(DRA, "DeviceClass", "gpu")]

    def devices(node, count):
        for index in range(count):
            parent = f"{r.choice([node, node, 'n0'])}-{r.randrange(2)}"
            strings = {"uuid": f"{node}-{index}", "model": r.choice("aab"), r.choice(["parent", "d/parent"]): parent}
            attributes = {name: {"string": value} for name, value in strings.items()}
            yield {"name": f"d{index}", "attributes": attributes | {"index": {"int": index}}}

    for name in [f"n{index}" for index in range(8)]:
        spec = {"driver": "d", "nodeName": name, "pool": {"name": name}, "devices": list(devices(name, 4))}
        found += objects.node(name), _object(DRA, "ResourceSlice", name, spec=spec)
    if r.random() < 0.3:
        spec = {"driver": "d", "allNodes": True, "pool": {"name": "shared"}, "devices": list(devices("n1", 3))}
        found.append(_object(DRA, "ResourceSlice", "shared", spec=spec))
    expressions = [
        *["true"] * 4,
        'device.attributes["d"].model == "a"',
        'device.attributes["d"].index > 1',
        'device.attributes["d"].uuid.startsWith("n3")',
        'device.attributes["d"].parent.endsWith("1")',
        'cel.bind(all, device.attributes["d"], all.model == "b")',
    ]
    constraints = [[], [], [{"matchAttribute": "d/parent"}], [{"matchAttribute": "d/model"}]]
    for app in ("a", "b", "c", "d"):
        selectors = [{"cel": {"expression": r.choice(expressions)}}]
        request = {"name": "r", "exactly": {"deviceClassName": "gpu", "count": r.randint(1, 3), "selectors": selectors}}
        claim = {"devices": {"requests": [request], "constraints": r.choice(constraints)}}
        found.append(_object(DRA, "ResourceClaimTemplate", app, spec={"spec": claim}))
        found += objects.pods(app, r.randint(2, 5), resourceClaims=[{"name": "c", "resourceClaimTemplateName": app}])
    return found


def volume_cluster(seed):
    """Static volumes that reach a node, a zone or all nodes, and pods with several claims."""
    r = random.Random(seed)
    found = [objects.node(f"n{index}", labels={ZONE: f"z{index % 2}"}, cpu=3) for index in range(5)]
    for name, mode in {"late": "WaitForFirstConsumer", "now": "Immediate"}.items():
        body = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": mode}
        found.append(_object("storage.k8s.io/v1", "StorageClass", name, **body))

    def storage():
        return {"storageClassName": r.choice(["late"] * 5 + ["now"]), "accessModes": [r.choice(modes)]}

    modes = ["ReadWriteOnce"] * 5 + ["ReadWriteMany"]
    for index in range(30):
        spec = storage() | {"capacity": {"storage": f"{r.randint(1, 4)}Gi"}}
        key, value = r.choice([(HOST, f"n{r.randrange(5)}"), (ZONE, f"z{r.randrange(2)}")])
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}} if r.random() < 0.9 else {}
        spec |= {"claimRef": {"namespace": "default", "name": f"p{r.randrange(12)}-0"}} if r.random() < 0.15 else {}
        found.append(_object("v1", "PersistentVolume", f"v{index}", spec=spec, status={"phase": "Available"}))
    for index in range(12):
        names = [f"p{index}-{number}" for number in range(r.randint(1, 3))]
        for name in names:
            spec = storage() | {"resources": {"requests": {"storage": f"{r.randint(1, 3)}Gi"}}}
            found.append(_object("v1", "PersistentVolumeClaim", name, spec=spec))
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
        found.append(objects.pod(f"p{index}", volumes=volumes))
    return found


def spread_cluster(seed):
    """Unequal nodes and zones, and a pod `copy` that spreads over them."""
    r = random.Random(seed)
    found = []
    for index in range(r.randint(3, 9)):
        labels = ({ZONE: f"z{r.randrange(3)}"} if r.random() < 0.9 else {}) | {"disk": r.choice("aaab")}
        taints = [{"key": "t", "effect": r.choice(["NoSchedule", "PreferNoSchedule"])}] if r.random() < 0.1 else []
        size = {"cpu": r.choice([4, 8, 12]), "memory": r.choice(["8Gi", "32Gi"])}
        found.append(objects.node(f"n{index}", labels=labels, spec={"taints": taints}, **size))
        for number in range(r.randrange(4)):
            size = r.choice(["100m", "900m"]), r.choice(["100Mi", "2Gi"])
            found.append(objects.pod(f"r{index}-{number}", *size, on=f"n{index}", app=r.choice(["copy", "other"])))
    rules = objects.spread(r.choice(["copy"] * 5 + ["other"]), r.choice([ZONE, ZONE, ZONE, HOST]))
    constraints = rules["topologySpreadConstraints"]
    constraints[0] |= {"maxSkew": r.choice([1, 1, 4]), "minDomains": r.choice([1, 1, 1, 3])}
    constraints[0] |= {"nodeAffinityPolicy": r.choice(["Honor", "Ignore"])}
    if r.random() < 0.15:
        constraints += objects.spread("copy", "disk", r.choice(["DoNotSchedule", "ScheduleAnyway"])).popitem()[1]
    rules |= r.choice([{}, {}, {"nodeSelector": {"disk": "a"}}])
    return [*found, objects.pod("copy", r.choice(["250m", "700m"]), r.choice(["64Mi", "1Gi"]), **rules)]


def runs_cluster(seed):
    """Unequal nodes, and runs of equal pods. Most are scored by the nodes' totals alone, and not all fit."""
    r = random.Random(seed)
    found = []
    for index in range(r.randint(1, 12)):
        taints = [{"key": "t", "effect": r.choice(["NoSchedule"] * 4 + ["PreferNoSchedule"])}] * (r.random() < 0.1)
        size = {"cpu": r.choice([4, 8, 64]), "memory": r.choice(["8Gi", "256Gi"]), "gpus": r.choice([0, 4])}
        found.append(objects.node(f"n{index}", labels={ZONE: f"z{index % 3}"}, spec={"taints": taints}, **size))
        if r.random() < 0.3:
            found[-1]["status"]["images"] = [{"names": ["large:1"], "sizeBytes": 900 << 20}]
        if r.random() < 0.05:
            found.append(objects.topology(f"n{index}", [(2, 0), (2, 0)], cpus=2, gpus=0))
        for number in range(r.randrange(3)):
            size = r.choice(["100m", "1900m"]), r.choice(["100Mi", "3Gi"])
            rules = objects.apart(f"a{r.randrange(4)}") if r.random() < 0.1 else {}
            found.append(objects.pod(f"r{index}-{number}", *size, on=f"n{index}", app="old", **rules))
    for app in (f"a{number}" for number in range(4)):
        size = r.choice(["10m", "250m", "1"]), r.choice(["16Mi", "1Gi"]), r.choice([0, 0, 0, 1])
        rules, port, image = _rules(app, r) if r.random() < 0.3 else {}, r.random() < 0.1, r.random() < 0.3
        for pod in objects.pods(app, r.choice([2, 7, 30]), *size, **rules):
            pod["spec"]["containers"][0] |= {"image": "large:1"} if image else {}
            found.append(_with_port(pod) if port else pod)
    return found


def replicas_cluster(seed):
    """Replicas that are spread, kept apart or drawn together, on nodes of which some lack labels or have NUMA nodes."""
    r = random.Random(seed)
    found, unlabelled = [], r.choice([0, 0, 0.2, 1])
    for index in range(r.randint(2, 20)):
        zone = {} if r.random() < unlabelled else {ZONE: f"z{r.randrange(3)}" * (r.random() > 0.01)}
        taints = [{"key": "t", "effect": r.choice(["NoSchedule", "PreferNoSchedule"])}] * (r.random() < 0.1)
        labels, size = zone | {"rack": f"r{index % 5}"}, {"cpu": r.choice([8, 16, 64]), "gpus": r.choice([0, 0, 8])}
        found.append(objects.node(name := f"n{index}", labels=labels, spec={"taints": taints}, **size))
        if r.random() < 0.02:
            del found[-1]["metadata"]["labels"][HOST]
        if r.random() < 0.2:
            found.append(objects.topology(name, [(4, 0), (3, 0)], cpus=4, gpus=0))
        for number, app in enumerate(r.choices(["a0", "a1", "a2", "old"], k=r.randrange(4))):
            rules = _replica_rules(app, r) if r.random() < 0.2 else {}
            found.append(objects.pod(f"r{index}-{number}", r.choice(["100m", "1900m"]), on=name, app=app, **rules))
    for app in ("a0", "a1", "a2"):
        if r.random() < 0.6:
            selector = {"selector": {"app": app}}
            found.append({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": selector})
        size = r.choice(["10m", "250m", "1", "2"]), r.choice(["16Mi", "1Gi", "4Gi"]), r.choice([0, 0, 0, 0, 1])
        found += objects.pods(app, r.choice([5, 12, 30]), *size, **_replica_rules(app, r))
    return found


def _replica_rules(own, r):
    def selector():
        return {"labelSelector": {"matchLabels": {"app": r.choice([own, own, own, "a0", "old"])}}}

    def term():
        return {"topologyKey": r.choice([HOST, HOST, HOST, ZONE]), **selector()}

    def sometimes(chance, make):
        return [make() for _ in range(2) if r.random() < chance]

    def pod_terms(required):
        preferred = sometimes(0.12, lambda: {"weight": r.choice([1, 50, 100]), "podAffinityTerm": term()})
        return {f"required{when}": sometimes(required, term), f"preferred{when}": preferred}

    def node_preference():
        racks = {"key": "rack", "operator": "In", "values": [f"r{r.randrange(5)}"]}
        return {"weight": r.choice([1, 30]), "preference": {"matchExpressions": [racks]}}

    when, constraints = "DuringSchedulingIgnoredDuringExecution", []
    for key in r.sample([ZONE, HOST, "rack"], r.choice([0, 0, 1, 1, 2])):
        action, policy = r.choice(["DoNotSchedule", "ScheduleAnyway"]), r.choice(["Honor", "Ignore"])
        rule = {"topologyKey": key, "maxSkew": r.choice([1, 1, 3]), "whenUnsatisfiable": action, **selector()}
        fewest = {"minDomains": r.choice([1, 1, 4])} if action == "DoNotSchedule" else {}
        constraints.append(rule | fewest | {"nodeTaintsPolicy": policy})
    affinity = {
        "nodeAffinity": {f"preferred{when}": sometimes(0.15, node_preference)},
        "podAffinity": pod_terms(0.02),
        "podAntiAffinity": pod_terms(0.15),
    }
    nodes = {ZONE: "z1"} if r.random() < 0.1 else {}
    return {"topologySpreadConstraints": constraints, "affinity": affinity, "nodeSelector": nodes}
