"""Random clusters with devices, and pods that claim them."""

from tests.dra import building as b
from tests.dra.expressions import A, C

FAMILIES = {
    "default": {},
    "partitions-and-taints": {"DRAPartitionableDevices": True, "DRADeviceTaints": True},
    "all-alpha": b.ALPHA,
}
"""Their scenarios keep clear of the faults of 1.34's alpha features that docs/reference/dra.md lists."""

SELECTORS = [
    f"{A}.model == 'a100'",
    f"{A}.model != 'l4'",
    f"{A}.numa == 1",
    f"{A}.?nvlink.orValue(false)",
    f"{C}.memory.isGreaterThan(quantity('30Gi'))",
]
FAILING = f"{A}.nvlink"
POLICIES = [
    {},
    {"requestPolicy": {"default": "2", "validValues": ["2", "4", "6"]}},
    {"requestPolicy": {"default": "1", "validRange": {"min": "1", "max": "7", "step": "3"}}},
]


def scenario(r, family, pods, nodes=8):
    shares = "DRAConsumableCapacity" in FAMILIES[family]
    items = [b.device_class(name, f"{name}.example.com") for name in ("gpu", "nic", "part", "shared")]
    names = [f"n{index}" for index in range(nodes)]
    # 1.34 crashes on a slice that is shorter than the request, once consumable capacity is on.
    least = 3 if shares else 1
    for name in names:
        items.append(b.node(name, labels={"zone": r.choice("xy")}))
        items += _gpus(r, name, least)
        if r.random() < 0.5:
            items += r.choice([_partitions, _shareable])(r, name)
    items += _network(r, names, least)
    if r.random() < 0.7:
        taint = {"key": "worn", "effect": "NoSchedule"}
        chosen = r.choice(
            [{"pool": "n1"}, {"device": "gpu-1"}, {"deviceClassName": "gpu", "selectors": b.selectors(FAILING)}]
        )
        items.append(b.make("DeviceTaintRule", "worn", "v1alpha3", spec={"taint": taint, "deviceSelector": chosen}))
    items += [_claim(r, f"common-{index}", shares) for index in range(4)]
    for index in range(pods):
        own = [f"p{index}-{each}" for each in range(r.choice([0, 1, 1, 1, 1, 1, 2]))]
        common = [f"common-{r.randrange(4)}"] if not own or r.random() < 0.15 else []
        items += [*(_claim(r, name, shares) for name in own), b.pod(f"p{index}", *own, *common)]
    return items


def faulty_scenario(r, pods):
    """One that meets those faults. Every slice has three devices or more, since a short one crashes kube-scheduler."""
    items = [b.device_class(name, f"{name}.example.com") for name in ("gpu", "part", "shared")]
    hot = [{"key": "hot", "effect": "NoSchedule"}]
    for node in "abcd":
        parts = next(_partitions(r, node))
        for each in parts["spec"]["devices"]:
            each["attributes"]["numa"] = {"int": r.randrange(2)}
            each["taints"] = hot * (r.random() < 0.15)
        shareable = [
            b.device(f"shared-{index}", {"numa": r.randrange(2)}, capacity, allowMultipleAllocations=True)
            for index in range(3)
            for capacity in [{"memory": {"value": "8"} | r.choice(POLICIES)}]
        ]
        shared = b.resource_slice(f"{node}-shared", shareable, driver="shared.example.com", nodeName=node)
        items += [b.node(node), parts, shared, *_gpus(r, node, least=3)]
    for index in range(pods):
        kind = r.choice(["gpu", "part", "shared"])
        rule = r.choice([None, None, None, "matchAttribute", "distinctAttribute"])
        subrequests = [_subrequest(r, kind, shares=True) for _ in range(r.choice([1, 1, 2]))]
        items += b.asking(f"p{index}", *subrequests, constraints=[{rule: f"{kind}.example.com/numa"}] if rule else [])
    return items


def _gpus(r, node, least):
    def devices(first):
        model, memory = r.choice([("a100", "80Gi"), ("h100", "80Gi"), ("l4", "24Gi")])
        for index in range(first, first + r.randint(least, 5)):
            attributes = {"model": model, "numa": r.randrange(2)} | ({"nvlink": True} if r.random() < 0.9 else {})
            taints = [{"key": "hot", "effect": r.choice(["NoSchedule", "NoExecute"])}] * (r.random() < 0.15)
            yield b.device(f"gpu-{index}", attributes, {"memory": memory}, taints=taints)

    def listed(name, first, **pool):
        return b.resource_slice(name, list(devices(first)), nodeName=node, **{"pool": node, "generation": 2} | pool)

    shape = r.choice(["one", "one", "two pools", "two slices", "stale", "stale"] + ["incomplete"] * (node == "n0"))
    yield listed(node, 0, of=2 if shape in ("two slices", "incomplete") else 1)
    if shape == "two pools":
        yield listed(f"{node}-more", 0, pool=f"{node}-more")
    elif shape == "two slices":
        yield listed(f"{node}-more", 10, of=2)
    elif shape == "stale":
        yield listed(f"{node}-old", 2, generation=1)
    if r.random() < 0.3:
        yield b.allocated(f"{node}-held", node, "gpu-0")


def _partitions(r, node):
    devices = [
        b.device(f"{gpu}-part-{index}", consumesCounters=[{"counterSet": gpu, "counters": b.counters(**needs)}])
        | {"attributes": {"size": {"int": needs["memory"]}}}
        for gpu in "ab"[: r.randint(1, 2)]
        for index, needs in enumerate(
            [{"memory": 4, "cores": 2}, {"memory": 2, "cores": 1}, {"memory": 2}, {"memory": 1}]
        )
    ]
    sets = [{"name": gpu, "counters": b.counters(memory=4, cores=2)} for gpu in "ab"]
    yield b.resource_slice(f"{node}-parts", devices, driver="part.example.com", nodeName=node, sharedCounters=sets)


def _shareable(r, node):
    count = r.randint(1, 2)
    for index in range(count):
        capacity = {"memory": {"value": "8"} | r.choice(POLICIES)}
        devices = [b.device(f"shared-{index}", capacity=capacity, allowMultipleAllocations=True)]
        where = {"pool": f"{node}-shared", "of": count, "nodeName": node}
        yield b.resource_slice(f"{node}-shared-{index}", devices, driver="shared.example.com", **where)


def _network(r, nodes, least):
    def nics(count):
        return [b.device(f"nic-{index}") for index in range(count)]

    common = {"driver": "nic.example.com"}
    yield b.resource_slice("zone-x", nics(r.randint(least, 6)), nodeSelector=b.in_zone("x"), **common)
    if r.random() < 0.5:
        yield b.resource_slice("everywhere", nics(3), allNodes=True, **common)
    else:
        places = [{"nodeName": r.choice(nodes)}, {"nodeSelector": b.in_zone("y")}, {"allNodes": True}]
        devices = [each | r.choice(places) for each in nics(6)]
        yield b.resource_slice("scattered", devices, perDeviceNodeSelection=True, **common)


def _claim(r, name, shares):
    kinds = [
        r.choice(["gpu"] * 5 + ["nic", "part", "shared", "shared" if shares else "gpu"])
        for _ in range(r.choice([1, 1, 2]))
    ]
    requests = [
        [_subrequest(r, kind, shares) for _ in range(r.randint(2, 3))]
        if r.random() < 0.25
        else _subrequest(r, kind, shares) | ({"adminAccess": True} if r.random() < 0.15 else {})
        for kind in kinds
    ]
    named = [f"r{index}" for index, kind in enumerate(kinds) if kind == "gpu"]
    if isinstance(requests[0], list) and kinds[0] == "gpu" and r.random() < 0.3:
        named[0] = "r0/s0"
    constraints = [b.same(r.choice(["numa", "model", "nvlink"]), *named)] if named and r.random() < 0.35 else []
    return b.claim(name, *requests, constraints=constraints)


def _subrequest(r, kind, shares):
    count = "All" if not shares and r.random() < 0.08 else r.choice([1, 1, 1, 2, 2, 3])
    if kind == "shared":
        amount = (
            {"capacity": {"requests": {"memory": str(r.randint(1, 8))}}}
            if r.random() < (0.8 if shares else 0.05)
            else {}
        )
        return b.subrequest(1, of=kind, **amount)
    if kind == "part":
        return b.subrequest(count, *[f"device.attributes[device.driver].size <= {r.choice([1, 2, 4])}"], of=kind)
    if kind == "nic":
        return b.subrequest(count, of=kind)
    expressions = r.sample(SELECTORS, r.choice([0, 0, 1, 2])) + [FAILING] * (r.random() < 0.05)
    tolerations = r.choice(
        [[], [], [{"operator": "Exists"}], [{"key": "hot", "operator": "Exists", "effect": "NoExecute"}]]
    )
    return b.subrequest(count, *expressions, tolerations=tolerations)
