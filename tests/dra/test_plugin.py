import pytest

from kubestow.api.errors import InputError
from kubestow.api.scheduler_config import PluginConfig, Profile, SchedulerConfig
from kubestow.engine.dra import complete_pools, device_use, inventory, search
from kubestow.engine.framework.interface import PluginSettings
from kubestow.engine.plugins.dynamic_resources import DynamicResources
from kubestow.engine.scheduling.explain import explain
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo
from tests.dra import building as b
from tests.dra.expressions import A

REJECTED = "0/1 nodes are available: 1 cannot allocate all claims."
HALF = [{"counterSet": "board", "counters": b.counters(memory=1)}]


def one_node(devices, *items, gates=None, **spec):
    return b.World([b.node("a"), b.device_class(), b.resource_slice("a", devices, **spec), *items], gates)


def numa(*zones):
    return [b.device(f"gpu-{index}", {"numa": zone, "serial": f"s{index}"}) for index, zone in enumerate(zones)]


def share(amount):
    return b.subrequest(capacity={"requests": {"memory": amount}})


@pytest.fixture
def searches(monkeypatch):
    """The searches that are run."""
    seen, run = [], search.Search.run
    monkeypatch.setattr(search.Search, "run", lambda self: seen.append(self) or run(self))
    return seen


@pytest.mark.parametrize(
    ("devices", "requests", "constraints"),
    [
        (numa(*[0] * 32), [b.subrequest(16), b.subrequest(1, f"{A}.numa == 1")], []),
        (numa(*[0] * 15, *[1] * 15, 2, 2), [b.subrequest(16)], [b.same("numa")]),
        (numa(*[0] * 32), [b.subrequest(16)], [b.same("serial")]),
        (numa(*[0] * 31), [b.subrequest(16), b.subrequest(16)], []),
        (numa(*[0] * 16, *[1] * 16), [b.subrequest(16), b.subrequest(1)], [b.same("numa")]),
        (b.gpus(32, consumesCounters=HALF), [b.subrequest(16)], []),
    ],
    ids=["later request", "split", "serials", "two halves", "one too many", "counters"],
)
def test_16_of_32_that_cannot_be_met_is_rejected_at_once(devices, requests, constraints, searches):
    board = [{"name": "board", "counters": b.counters(memory=15)}]
    world = one_node(devices, *b.asking("p", *requests, constraints=constraints), gates=b.ALPHA, sharedCounters=board)
    assert world.devices("p") == REJECTED
    assert sum(each.steps for each in searches) <= 32


def test_a_search_that_hits_its_bound_is_reported(monkeypatch):
    monkeypatch.setattr(search, "MAX_STEPS", 3)
    world = one_node(b.gpus(8), *b.asking("p", b.subrequest(2), b.subrequest(2)))
    assert world.devices("p") == "0/1 nodes are available: 1 timed out trying to allocate devices."
    assert world.warned("given up")


def test_a_later_request_makes_an_earlier_one_choose_again():
    assert one_node(numa(0, 1), *b.asking("p", b.subrequest(), b.subrequest(1, f"{A}.numa == 0"))).devices("p") == [
        "gpu-1",
        "gpu-0",
    ]


def test_a_later_subrequest_for_all_goes_on_with_the_first_as_in_kube_scheduler():
    world = one_node(numa(0, 0, 1), *b.asking("p", [b.subrequest(2, f"{A}.numa == 1"), b.subrequest("All")]))
    assert [(each.request, each.device) for each in world.place("p").devices["p"]] == [
        ("r0/s1", "gpu-0"),
        ("r0/s0", "gpu-2"),
    ]
    assert world.warned("firstAvailable")


def test_a_selector_fails_only_on_devices_that_the_search_reaches():
    devices = [b.device("gpu-0", {"ok": True}), b.device("gpu-1")]
    world = one_node(devices, *b.asking("p", b.subrequest(1, f"{A}.ok")), *b.asking("q", b.subrequest(1, f"{A}.ok")))
    assert world.devices("p") == ["gpu-0"]
    assert world.devices("q").endswith("plugin: claim default/q: selector #0: CEL runtime error: no such key: ok")


def test_a_selector_does_not_fail_on_a_node_that_an_earlier_filter_rejected():
    items = [
        b.node("b"),
        b.resource_slice("b", [b.device("gpu-0", {"ok": True})]),
        b.claim("p", b.subrequest(1, f"{A}.ok")),
    ]
    assert one_node(b.gpus(1), *items, b.pod("p", nodeSelector={"kubernetes.io/hostname": "b"})).place("p").node == "b"


@pytest.mark.parametrize(
    ("devices", "spec", "count", "want"),
    [
        (b.gpus(1), {"of": 2}, "All", "resource pool gpu.example.com/a is currently being updated"),
        (b.gpus(1) * 2, {}, "All", "resource pool gpu.example.com/a is currently invalid"),
        (b.gpus(1) * 2, {}, 1, "pool a is invalid: duplicate device name gpu-0"),
        (b.gpus(33), {}, "All", "number of requested devices 33 exceeds the claim limit of 32"),
    ],
)
def test_allocator_errors_end_the_attempt(devices, spec, count, want):
    assert one_node(devices, *b.asking("p", b.subrequest(count)), **spec).devices("p").endswith(want)


def test_a_shared_claim_ties_its_pods_to_its_devices_until_the_last_has_left():
    items = [
        b.node("b"),
        b.resource_slice("b", b.gpus(1)),
        b.claim("both", b.subrequest()),
        b.pod("p", "both"),
        b.pod("q", "both"),
    ]
    world = one_node(b.gpus(1), *items)
    assert world.place("p").node == "a"
    assert world.explain("q").rejected == {"b": ["resourceclaim not available on the node"]}
    assert world.devices("q") == ["gpu-0"]
    world.snapshot.remove_pod("default/p")
    assert world.explain("p").feasible == ["a"]
    world.snapshot.remove_pod("default/q")
    assert world.explain("p").feasible == ["a", "b"]


def test_an_unused_allocation_that_keeps_a_pod_out_is_deallocated():
    world = one_node(b.gpus(1), b.allocated("p", "z", "gpu-0", consumers=0, selector=b.in_zone("z")), b.pod("p"))
    assert "not available" in explain(world.handle, world.pod("p")).message
    assert world.warned("would deallocate")
    assert world.devices("p") == ["gpu-0"]


def test_each_pod_gets_its_own_claim_from_a_template_and_replicas_share_one_allocator():
    template = b.make("ResourceClaimTemplate", "one", spec={"spec": b.claim("", b.subrequest())["spec"]})
    pods = [b.pod(name, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}]) for name in "pqr"]
    world, plugin = one_node(b.gpus(2), template, *pods), DynamicResources(PluginSettings())
    first, second = (plugin.pre_filter(world.pod(name), world.snapshot) for name in "pq")
    assert first.pending(0).allocator is second.pending(0).allocator
    assert (first.pending(0).claims["gpu"].name, second.pending(0).claims["gpu"].name) == ("p:gpu", "q:gpu")
    assert [world.devices(name) for name in "pqr"] == [["gpu-0"], ["gpu-1"], REJECTED]


@pytest.mark.parametrize(
    ("items", "want"),
    [
        ([b.pod("p")], 'could not find ResourceClaim "default/p"'),
        (
            [b.pod("p"), b.claim("p") | {"metadata": {"name": "p", "deletionTimestamp": "2026-01-01T00:00:00Z"}}],
            "being deleted",
        ),
        (
            [
                b.claim("theirs"),
                b.pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
                | {"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "theirs"}]}},
            ],
            "pod is not owner",
        ),
    ],
)
def test_a_claim_that_cannot_be_used_keeps_the_pod_off_every_node(items, want):
    assert want in one_node(b.gpus(1), *items).devices("p")


@pytest.mark.parametrize(
    ("claims", "doubt"),
    [([], True), ([b.claim("old", b.subrequest())], True), ([b.allocated("old", "a", "gpu-0")], False)],
)
def test_a_bound_pod_whose_devices_are_unknown_is_reported(claims, doubt):
    world = one_node(b.gpus(2), *claims, b.pod("old", nodeName="a"), *b.asking("p", b.subrequest()))
    assert world.place("p").node == "a"
    assert world.warned("count as free") is doubt


@pytest.mark.parametrize(
    ("claims", "stuck"),
    [
        ([], True),
        ([b.claim("p", b.subrequest())], True),
        ([b.allocated("p", "z", "gpu-0", selector=b.in_zone("z"))], True),
        ([b.allocated("p", "a", "gpu-0")], False),
    ],
    ids=["missing", "pending", "elsewhere", "allocated"],
)
def test_a_pod_that_names_its_node_and_will_get_no_device_is_reported(claims, stuck):
    stored = b.node("a") | {"metadata": {"name": "a", "uid": "1"}}  # else the pod would be taken to be running
    world = one_node(b.gpus(1), stored, *claims, b.pod("p", nodeName="a"))
    assert world.place("p").node == "a"
    assert world.warned("cannot start without claims") is stuck


def test_more_requests_than_the_search_can_hold_are_reported():
    claims = [b.claim(f"c{n}", *[b.subrequest()] * 32) for n in range(16)]
    pod = b.pod("p", *(f"c{n}" for n in range(16)))
    world = one_node(b.gpus(1, allowMultipleAllocations=True), *claims, pod, gates=b.ALPHA)
    assert "timed out" in world.devices("p")
    assert world.warned("given up")


def test_a_shared_partition_draws_its_counters_once():
    parts = b.gpus(2, capacity={"memory": "2"}, allowMultipleAllocations=True, consumesCounters=HALF)
    board = [{"name": "board", "counters": b.counters(memory=1)}]
    askers = [each for name in "pqr" for each in b.asking(name, share("1"))]
    world = one_node(parts, *askers, gates=b.ALPHA, sharedCounters=board)
    assert [world.devices(name) for name in "pqr"] == [["gpu-0"], ["gpu-0"], REJECTED]


def test_nobody_is_preempted_for_a_device():
    low = b.pod("low", nodeName="a")
    world = one_node(
        b.gpus(1),
        b.allocated("low", "a", "gpu-0", consumers=0),
        low,
        b.claim("p", b.subrequest()),
        b.pod("p", priority=9),
    )
    assert world.devices("p") == REJECTED


@pytest.mark.parametrize(
    ("gate", "device", "subrequest", "off", "on"),
    [
        ("DynamicResourceAllocation", {}, b.subrequest(2), True, False),
        ("DRAAdminAccess", {}, b.subrequest(adminAccess=True), False, True),
        ("DRAPrioritizedList", {}, [b.subrequest(2), b.subrequest(1)], False, True),
        ("DRAPartitionableDevices", {"consumesCounters": HALF}, b.subrequest(), False, True),
        ("DRADeviceTaints", {"taints": [{"key": "hot", "effect": "NoSchedule"}]}, b.subrequest(), True, False),
        ("DRAConsumableCapacity", {"capacity": {"memory": "2"}}, share("1"), False, True),
        ("DRAConsumableCapacity", {"allowMultipleAllocations": True}, b.subrequest(2), False, True),
    ],
)
def test_a_feature_whose_gate_is_off_names_the_gate(gate, device, subrequest, off, on):
    for state, fits in (False, off), (True, on):
        world = one_node(b.gpus(1, **device), *b.asking("p", subrequest), gates={gate: state})
        assert bool(world.place("p").node) is fits
        assert world.warned(gate) is not state


def test_what_is_not_modelled_is_reported():
    extended = b.make("DeviceClass", "classic", spec={"extendedResourceName": "example.com/gpu"})
    items = [*b.asking("p", b.subrequest()), *b.asking("q", b.subrequest(1, "[1].sum() == 1")), extended]
    world = one_node(b.gpus(1, bindingConditions=["attached"]), *items, b.objects.pod("r", {"example.com/gpu": 1}))
    assert world.place("p").node is world.place("r").node is None
    assert world.warned("binding conditions")
    assert world.warned("extendedResourceName")
    world = one_node(b.gpus(1), *items)
    assert "does not support" in world.devices("q")
    assert world.warned("list library")


@pytest.mark.parametrize(
    ("zones", "detail", "remedy"),
    [
        ([0, 0], "2 match, 1 is free", "free 1 device of class gpu, or ask for 1"),
        ([0], "1 matches, 0 are free", "add 1 matching device of class gpu"),
        ([0, 0, 1], "3 match, 2 are free, at most 1 of them together", "drop the constraint of claim p, or ask for 1"),
    ],
)
def test_a_rejection_is_explained_in_numbers(zones, detail, remedy):
    items = [b.allocated("held", "a", "gpu-0"), *b.asking("p", b.subrequest(2), constraints=[b.same("numa")])]
    failure = one_node(numa(*zones), *items, b.node("without-devices")).place("p").failure
    assert failure.obstacles[0].detail == f"claim p needs 2 devices of class gpu with the same numa; {detail}"
    assert failure.advice == [f"on a: {remedy}"]


@pytest.mark.parametrize("spare_states", [1000, -1000])
def test_nodes_in_one_state_share_a_search(searches, monkeypatch, spare_states):
    monkeypatch.setattr(inventory, "_SPARE_STATES", spare_states)
    items = [
        b.device_class(),
        *(each for n in range(20) for each in (b.node(f"n{n}"), b.resource_slice(f"n{n}", numa(0, 0)))),
    ]
    for name in (f"p{n}" for n in range(41)):
        items.append(b.claim(name, b.subrequest(), constraints=[b.same("numa")]))
        items.append(b.pod(name, resourceClaims=[{"name": "gpu", "resourceClaimName": name}]))
    world = b.World(items)
    assert [bool(world.place(f"p{n}").node) for n in range(41)] == [True] * 40 + [False]
    assert len(searches) == 2 if spare_states > 0 else len(searches) > 40  # renumbering forgets the verdicts


def test_nodes_added_in_a_fork_bring_their_devices_and_take_them_away():
    world = one_node(b.gpus(1), *b.asking("p", b.subrequest(2)))
    planned = b.World([each for n in range(40) for each in (b.node(f"n{n}"), b.resource_slice(f"n{n}", b.gpus(2)))])
    assert world.devices("p") == REJECTED
    with world.snapshot.trial():
        for each in planned.snapshot.nodes:
            world.snapshot.add_node(NodeInfo(each.node, each.slices))
        assert len(world.explain("p").feasible) == 40
        assert world.devices("p") == ["gpu-0", "gpu-1"]
    assert world.devices("p") == REJECTED


def test_the_order_of_candidates_can_be_replaced():
    world = one_node(b.gpus(3), *b.asking("p", b.subrequest()))
    backwards = DynamicResources(
        PluginSettings(), lambda snapshot: lambda subrequest, device_states, candidates: candidates[::-1]
    )
    backwards.reserve(world.pod("p"), "a", world.snapshot)
    assert world.snapshot.cluster.claims["default/p"].status.allocation.devices.results[0].device == "gpu-2"


def test_pools_are_counted_by_their_newest_generation_and_shares_as_fractions():
    others = [
        b.resource_slice("old", b.gpus(5), pool="a", nodeName="a", generation=0),
        b.resource_slice("half", [], of=2, nodeName="a"),
    ]
    devices = b.gpus(3, capacity={"memory": "8"}, allowMultipleAllocations=True)
    world = one_node(devices, *others, b.allocated("held", "a", "gpu-2"), *b.asking("p", share("2")), gates=b.ALPHA)
    world.place("p")
    assert complete_pools(world.snapshot.at(0).slices) == {b.DRIVER: 1}
    assert device_use(world.snapshot, 0) == [(b.DRIVER, "a", 1.25, 3, True), (b.DRIVER, "half", 0, 0, False)]


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_the_beta_shapes_are_read(version):
    fields, subrequest = {"attributes": {"numa": {"int": 1}}}, b.subrequest(1, f"{A}.numa == 1")
    device, request = ({"basic": fields}, subrequest) if version == "v1beta1" else (fields, {"exactly": subrequest})
    old = {"apiVersion": f"resource.k8s.io/{version}"}
    claim = b.make("ResourceClaim", "p", version, spec={"devices": {"requests": [{"name": "r"} | request]}})
    items = [b.device_class() | old, b.resource_slice("a", [{"name": "gpu-0"} | device]) | old, claim]
    assert b.World([b.node("a"), *items, b.pod("p")]).devices("p") == ["gpu-0"]


def test_arguments_are_accepted_and_checked():
    def handle(**args):
        return Handle(SchedulerConfig((Profile(plugin_config=(PluginConfig("DynamicResources", args),)),)))

    assert handle(kind="DynamicResourcesArgs", filterTimeout="5s").warnings == []
    with pytest.raises(InputError, match="filterTimeot"):
        handle(filterTimeot="5s")


def test_a_constraint_without_an_attribute_is_bad_input():
    with pytest.raises(InputError, match="matchAttribute"):
        b.World([b.claim("p", b.subrequest(), constraints=[{}])])
