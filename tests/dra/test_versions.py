"""How the allocation of devices differs between Kubernetes versions."""

import pytest

from tests.dra import building as b

CANNOT = "0/1 nodes are available: 1 cannot allocate all claims."
HALF = [{"counterSet": "card", "counters": b.counters(memory=1)}]
CARD = [{"name": "card", "counters": b.counters(memory=2)}]
SHAREABLE = {"capacity": {"memory": "4"}, "allowMultipleAllocations": True}
NUMA = "resource.kubernetes.io/numaNode"


def world(version, *items, gates=None, nodes="a"):
    return b.World([*map(b.node, nodes), b.device_class(), *items], gates, version)


def memory(amount, count=1):
    return b.subrequest(count, capacity={"requests": {"memory": amount}})


@pytest.mark.parametrize(("version", "want"), [("1.34", ["gpu-0"]), ("1.35", CANNOT)])
def test_an_incomplete_pool(version, want):
    assert world(version, b.resource_slice("a", b.gpus(1), of=2), *b.asking("p", b.subrequest())).devices("p") == want


def test_an_invalid_pool_fails_only_its_node_and_only_if_no_other_pool_serves():
    twice, asks = b.resource_slice("a", b.gpus(1) * 2), b.asking("p", b.subrequest())
    assert "is invalid: duplicate device name gpu-0" in world("1.34", twice, *asks).devices("p")
    assert "1 invalid resource pools were encountered" in world("1.35", twice, *asks).devices("p")
    assert world("1.35", twice, b.resource_slice("z", [b.device("ok")], nodeName="a"), *asks).devices("p") == ["ok"]


@pytest.mark.parametrize(("version", "invalid"), [("1.36", 2), ("1.37", 1)])
def test_in_1_36_faulty_counters_concern_every_node(version, invalid):
    counters = b.resource_slice("c", [], pool="a", of=2, nodeName="a", sharedCounters=[CARD[0] | {"name": "other"}])
    parts = b.resource_slice("a", b.gpus(1, consumesCounters=HALF), of=2)
    found = world(version, counters, parts, *b.asking("p", b.subrequest()), nodes="ab")
    assert f"{invalid} invalid resource pools" in found.devices("p")


def test_the_nodes_of_one_pool_share_its_counters_and_need_all_its_slices():
    items = [
        b.resource_slice(name, b.gpus(4, consumesCounters=HALF)[n::2], pool="rack", of=3) for n, name in enumerate("ab")
    ]
    items += [b.resource_slice("c", [], pool="rack", of=3, allNodes=True, sharedCounters=CARD)]
    found = world("1.37", *items, *(each for name in "pqr" for each in b.asking(name, b.subrequest())), nodes="ab")
    with found.snapshot.trial():
        assert found.explain("p").feasible == ["a", "b"]
        found.snapshot.remove_node("b")
        assert found.devices("p") == CANNOT
    assert [found.place(name).node for name in "pqr"] == ["a", "b", None]


@pytest.mark.parametrize(("version", "want"), [("1.35", ["own", "near"]), ("1.36", ["near", "own"])])
def test_the_order_of_pools(version, want):
    items = [
        b.resource_slice("z", [b.device("own")], nodeName="a"),
        b.resource_slice("n", [b.device("near")], allNodes=True),
    ]
    assert world(version, *items, *b.asking("p", b.subrequest(2))).devices("p") == want


@pytest.mark.parametrize(("version", "want"), [("1.32", []), ("1.33", CANNOT)])
def test_all_of_no_devices(version, want):
    assert world(version, *b.asking("p", b.subrequest("All"))).devices("p") == want


@pytest.mark.parametrize(("version", "want"), [("1.35", CANNOT), ("1.36", ["gpu-0", "gpu-1"])])
def test_all_as_a_later_subrequest(version, want):
    asks = b.asking("p", [b.subrequest(3), b.subrequest("All")])
    assert world(version, b.resource_slice("a", b.gpus(2)), *asks).devices("p") == want


@pytest.mark.parametrize(("version", "want"), [("1.36", ["gpu-1"]), ("1.37", CANNOT)])
def test_all_beside_a_full_device(version, want):
    items = [
        b.resource_slice("a", b.gpus(2, **SHAREABLE)),
        *b.asking("full", memory("4")),
        *b.asking("p", memory("1", "All")),
    ]
    found = world(version, *items)
    assert (found.devices("full"), found.devices("p")) == (["gpu-0"], want)


@pytest.mark.parametrize(("version", "want"), [("1.35", ["gpu-0", "gpu-0"]), ("1.36", ["gpu-0", "gpu-1"])])
def test_one_request_for_two_shares(version, want):
    found = world(version, b.resource_slice("a", b.gpus(2, **SHAREABLE)), *b.asking("p", memory("1", 2)), gates=b.ALPHA)
    assert found.devices("p") == want


@pytest.mark.parametrize(("version", "milli"), [("1.36", 1300), ("1.37", 1500)])
def test_steps_that_are_fractions(version, milli):
    policy = {"default": "1", "validRange": {"min": "250m", "step": "250m"}}
    device = b.device("d", capacity={"memory": {"value": "3", "requestPolicy": policy}}, allowMultipleAllocations=True)
    found = world(version, b.resource_slice("a", [device]), *b.asking("p", memory("1300m")))
    taken = found.place("p").devices["p"][0].consumed_capacity["memory"]
    assert taken.milli == milli


@pytest.mark.parametrize(("effect", "usable"), [("None", True), ("SomeDay", True), ("NoExecute", False)])
@pytest.mark.parametrize("api", ["v1", "v1beta2", "v1alpha3", None])
def test_taint_effects_in_slices_and_rules(api, effect, usable):
    tainting = [b.taint_rule("t", api, effect, device="gpu-0")] if api else []
    devices = b.gpus(1, taints=[] if api else [{"key": "t", "effect": effect}])
    found = world("1.37", b.resource_slice("a", devices), *tainting, *b.asking("p", b.subrequest()))
    assert found.devices("p") == (["gpu-0"] if usable else CANNOT)


def test_in_1_36_taint_rules_need_their_own_gate():
    items = [b.resource_slice("a", b.gpus(1)), b.taint_rule("t", "v1beta2"), *b.asking("p", b.subrequest())]
    assert (found := world("1.36", *items)).devices("p") == ["gpu-0"]
    assert found.warned("DRADeviceTaintRules")
    assert world("1.36", *items, gates={"DRADeviceTaintRules": True}).devices("p") == CANNOT


def test_a_claim_whose_binding_has_failed_is_allocated_anew():
    claim = b.allocated("p", "a", "gpu-1", consumers=0, bindingConditions=["Up"], bindingFailureConditions=["Down"])
    report = {"driver": b.DRIVER, "pool": "a", "device": "gpu-1", "conditions": [{"type": "Down", "status": "True"}]}
    claim["status"]["devices"] = [report]
    found = world("1.36", b.resource_slice("a", b.gpus(2)), claim, b.pod("p"))
    assert "resourceclaim not available on the node" in found.explain("p").message
    assert found.devices("p") == ["gpu-0"]


def test_from_1_36_a_time_out_ends_the_attempt(monkeypatch):
    monkeypatch.setattr("kubestow.engine.dra.search.MAX_STEPS", 1)
    items = [b.resource_slice("a", b.gpus(2)), *b.asking("p", b.subrequest(), b.subrequest())]
    assert world("1.35", *items).devices("p") == "0/1 nodes are available: 1 timed out trying to allocate devices."
    assert world("1.36", *items).devices("p").endswith("filter plugin: node a: timed out trying to allocate devices")


def test_from_1_37_a_selector_error_names_the_device():
    found = world("1.37", b.resource_slice("a", b.gpus(1)), *b.asking("p", b.subrequest(1, "device.attributes['x'].y")))
    assert f"selector #0 on device {b.DRIVER}/a/gpu-0: CEL runtime error: no such key: y. consider" in found.devices(
        "p"
    )


@pytest.mark.parametrize("numa", [1, {"ints": [1, 2]}])
def test_devices_of_two_drivers_are_aligned_by_numa_node(numa):
    gpus = b.resource_slice("a", [b.device(f"gpu-{n}", {NUMA: n}) for n in range(2)])
    nics = b.resource_slice("nics", [b.device("nic", {NUMA: numa})], driver="nic.example.com", nodeName="a")
    asks = b.asking("p", b.subrequest(), b.subrequest(of="nic"), constraints=[{"matchAttribute": NUMA}])
    assert world("1.37", gpus, nics, b.device_class("nic", "nic.example.com"), *asks).devices("p") == ["gpu-1", "nic"]


def test_lists_must_have_an_element_common_to_all_and_can_be_selected():
    lists = [[0, 1], [1, 2], [0, 2], [1]]
    devices = b.resource_slice("a", [b.device(f"d{n}", {"numa": {"ints": each}}) for n, each in enumerate(lists)])
    asks = b.asking("p", b.subrequest(3), constraints=[b.same("numa")])
    asks += b.asking("q", b.subrequest(1, "device.attributes[device.driver].numa.includes(2)"))
    found = world("1.37", devices, *asks)
    assert (found.devices("p"), found.devices("q")) == (["d0", "d1", "d3"], ["d2"])


@pytest.mark.parametrize("version", ["1.32", "1.33"])
def test_the_beta_api(version):
    device = {"name": "old", "basic": {"attributes": {"n": {"int": 1}}}}
    claim = b.make(
        "ResourceClaim",
        "p",
        spec={"devices": {"requests": [{"name": "r"} | b.subrequest(1, "device.attributes[device.driver].n == 1")]}},
    )
    beta = [each | {"apiVersion": "resource.k8s.io/v1beta1"} for each in (b.resource_slice("a", [device]), claim)]
    assert world(version, *beta, b.pod("p")).devices("p") == ["old"]


@pytest.mark.parametrize(
    ("device", "asked", "warning"),
    [
        ({"nodeAllocatableResources": {"cpu": {"mapping": {"deviceMultiplier": "2"}}}}, {}, "allocatable resources"),
        ({"consumesCounters": [HALF[0] | {"compatibilityGroups": ["mig"]}]}, {}, "compatibility groups"),
        ({}, {"derivedAttributes": [{"name": "example.com/side", "expression": "1"}]}, "derived attributes"),
    ],
)
def test_a_feature_that_is_not_modelled_makes_the_answer_uncertain(device, asked, warning):
    items = [b.resource_slice("a", b.gpus(1, **device), of=2)]
    items += [b.resource_slice("c", [], pool="a", of=2, nodeName="a", sharedCounters=CARD)]
    found = world("1.37", *items, *b.asking("p", b.subrequest(**asked)), *b.asking("q", b.subrequest(2, **asked)))
    answers = [found.place(name) for name in "qp"]
    assert [(each.node, each.certainty) for each in answers] == [(None, "uncertain"), ("a", "uncertain")]
    assert found.warned(warning)
