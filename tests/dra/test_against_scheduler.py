"""Seeded clusters, put to a live kube-scheduler and to the engine pod by pod."""

import contextlib
import itertools
import random
from collections import Counter

import pytest

from kubestow.api.dra import ResourceClaim
from kubestow.api.meta import convert
from kubestow.engine.dra.devices import NodeDevices
from kubestow.engine.dra.inventory import inventory_of
from kubestow.engine.dra.requests import RequestContext, resolve
from kubestow.engine.dra.search import AllocationError, Search
from tests.dra import building as b
from tests.dra.expressions import CASES, DEVICE
from tests.dra.scenarios import FAMILIES, faulty_scenario, scenario
from tests.lab import ControlPlane, size, wait_for
from tests.lab.oracle import GATES, Oracle

pytestmark = [pytest.mark.lab, pytest.mark.compare, pytest.mark.modern]

FAILURE = 'running "DynamicResources" filter plugin: '
CANNOT, UNAVAILABLE = "cannot allocate all claims", "resourceclaim not available on the node"
FAULTS = ["nth device of the slice", "give back the counters", "equal values", "forgets the counters"]


@pytest.fixture(scope="module")
def plane():
    """The API server keeps every field. Each scheduler gets gates of its own."""
    with ControlPlane(feature_gates=b.ALPHA, runtime_config={"resource.k8s.io/v1alpha3": True}) as cluster:
        label = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
        cluster.api.patch("Namespace", "default", label)
        yield cluster


@pytest.fixture
def faulty(plane):
    if plane.minor != 34:
        pytest.skip("these are faults of Kubernetes 1.34")


@contextlib.contextmanager
def both(plane, items, gates=None, *, acting=True):
    """The scheduler and the engine on the same objects, with the pods by name."""
    pods = {each["metadata"]["name"]: each for each in items if each["kind"] == "Pod"}
    plane.feature_gates = GATES | (gates or {})
    try:
        stored = plane.api.create_all([each for each in items if each["kind"] != "Pod"], threads=4)
        with Oracle(plane, acting=acting) as oracle:
            yield oracle, b.World([*stored, *pods.values()], gates), pods
    finally:
        for kind in {each["kind"] for each in items}:
            plane.api.delete(kind)
        for claim in plane.api.list("ResourceClaim"):
            plane.api.patch("ResourceClaim", claim["metadata"]["name"], {"metadata": {"finalizers": None}})


def shuffles(devices):
    """A node's devices in every order in which kube-scheduler may see their pools, and the slices of each."""
    for pools in itertools.permutations(devices.pools):
        for groups in itertools.product(*(itertools.permutations(pool.slices) for pool in pools)):
            slices = itertools.chain(*groups)
            order = [n for each in slices for n, entry in enumerate(devices.entries) if entry.slice is each]
            entries, device_states = [devices.entries[n] for n in order], tuple(devices.device_states[n] for n in order)
            yield NodeDevices(list(pools), entries, device_states, devices.invalid)


def possible(world, claims, node):
    """All that may come of the pending claims on a node: devices, None for a rejection, or an error's text."""
    snapshot, gates = world.snapshot, world.handle.gates
    inventory = inventory_of(snapshot, gates)
    inventory.prepare_for(claims)
    requests = resolve(claims, RequestContext(snapshot.cluster.device_classes, gates, snapshot.warn))
    for devices in shuffles(inventory.node_devices(snapshot.rows[node])):
        try:
            picks = Search(requests, devices, [each.key for each in claims]).run()
            yield picks and [(subrequest.name, *devices.entries[position].id) for subrequest, position in picks]
        except AllocationError as error:
            yield FAILURE + str(error)


def given_out(claims):
    results = (each for claim in claims for each in claim.status.allocation.devices.results)
    return [(each.request, each.driver, each.pool, each.device) for each in results]


def possible_verdicts(world, info, pending, node):
    """None where the node may take the pod, and each reason or error for which it may not."""
    ties = [claim.status.allocation.node_selector for claim in info.claims if claim.status.allocation]
    reached = all(tie.matches(node, world.snapshot.node(node).node.labels) for tie in ties if tie)
    met = None if reached else UNAVAILABLE
    return {met if isinstance(each, list) else each or CANNOT for each in possible(world, pending, node)}


def is_possible(answer, verdicts):
    if (answer.message or "").startswith(FAILURE):
        return any(answer.message in each for each in verdicts.values())
    allowed = [each & ({None} if node in answer.feasible else {CANNOT, UNAVAILABLE}) for node, each in verdicts.items()]
    if answer.feasible:
        return all(allowed)
    counts = (sorted(f"{n} {why}" for why, n in Counter(each).items()) for each in itertools.product(*allowed))
    return answer.message in {f"0/{len(verdicts)} nodes are available: {', '.join(each)}." for each in counts}


def check_feasible(world, info, pending, answer, tally):
    ours = world.explain(info.pod.name)
    failed = (answer.message or "").startswith(FAILURE)
    tally["errors" if failed else "placed" if answer.chosen else "rejected"] += 1
    if (ours.feasible, ours.message) != (answer.feasible, answer.message):
        tally["another possible verdict"] += 1
        verdicts = {node: possible_verdicts(world, info, pending, node) for node in world.snapshot.rows}
        for each in ours, answer:
            assert is_possible(each, verdicts), (info.key, each.feasible, each.message, verdicts)


def check_devices(world, info, pending, theirs, node, tally):
    with world.snapshot.trial():
        ours = None
        if list in set(map(type, itertools.islice(possible(world, pending, node), 1))):
            world.handle.framework(info).bind(info, node, world.snapshot)
            ours = [world.snapshot.cluster.claims[each.key] for each in pending]
    if ours is None or given_out(ours) != given_out(theirs):
        tally["other possible devices"] += 1
        assert given_out(theirs) in possible(world, pending, node), (info.key, node)
        return
    for our, their in zip(ours, theirs, strict=True):
        assert comparable(our.status.allocation) == comparable(their.status.allocation), info.key


def comparable(allocation):
    """Share ids are random."""
    return allocation.node_selector, [each.replace(share_id=bool(each.share_id)) for each in allocation.devices.results]


def compare(plane, world, name, answer, tally):
    """The engine then follows kube-scheduler's choice, whether or not they agree."""
    info = world.pod(name)
    pending = [claim for claim in info.claims if not claim.status.allocation]
    theirs = [convert(plane.api.get("ResourceClaim", each.name), ResourceClaim) for each in pending if answer.chosen]
    try:
        check_feasible(world, info, pending, answer, tally)
        if theirs:
            check_devices(world, info, pending, theirs, answer.chosen, tally)
    finally:
        for claim in theirs:
            world.snapshot.set_claim(claim)
        if answer.chosen:
            world.snapshot.add_pod(info, answer.chosen)


@pytest.mark.parametrize("seed", range(size(1, 10)))
@pytest.mark.parametrize("family", FAMILIES)
def test_nodes_messages_and_devices_agree(plane, family, seed):
    tally = Counter()
    with both(plane, scenario(random.Random(seed), family, pods=60), FAMILIES[family]) as (oracle, world, pods):
        for name, pod in pods.items():
            compare(plane, world, name, oracle.ask(pod), tally)
    print(dict(tally))
    assert tally["placed"] > 5
    assert tally["rejected"] + tally["errors"] > 5


@pytest.mark.parametrize("seed", range(size(1, 5)))
@pytest.mark.usefixtures("faulty")
def test_among_the_faults_of_the_alpha_features_no_wrong_prediction_is_silent(plane, seed):
    tally = Counter()
    with both(plane, faulty_scenario(random.Random(seed), pods=40), b.ALPHA) as (oracle, world, pods):
        for name, pod in pods.items():
            answer = oracle.ask(pod)
            world.snapshot.invalidate()  # so that the warnings are this pod's
            try:
                compare(plane, world, name, answer, Counter())
                tally["agreed with a warning" if any(map(world.warned, FAULTS)) else "agreed"] += 1
            except AssertionError:
                if not any(map(world.warned, FAULTS)):
                    raise
                tally["differed with a warning"] += 1
    print(dict(tally))
    assert tally["agreed"]
    assert tally["differed with a warning"]


def test_the_table_of_selectors_is_what_kubernetes_answers(plane):
    items = [b.node("a"), b.device_class(), b.resource_slice("a", [DEVICE])]
    items += [each for n, expression in enumerate(CASES) for each in b.asking(f"p{n}", b.subrequest(1, expression))]
    wrong = {}
    with both(plane, items, acting=False) as (oracle, _, pods):
        for (expression, want), pod in zip(CASES.items(), pods.values(), strict=True):
            answer = oracle.ask(pod)
            error = (answer.message or "").partition("CEL runtime error: ")[2]
            if not (error and want in error if isinstance(want, str) else not error and bool(answer.feasible) == want):
                wrong[expression] = answer.feasible, answer.message
    assert not wrong


def test_the_consumer_limit_is_met_at_binding_and_not_in_the_filter(plane):
    items = [b.node("a"), b.allocated("crowded", "a", "gpu-0", consumers=255)]
    items += [b.pod("last", "crowded"), b.pod("late", "crowded")]
    with both(plane, items) as (oracle, world, pods):
        assert oracle.ask(pods["last"]).chosen == world.place("last").node == "a"
        answer = oracle.ask(pods["late"])
        assert answer.feasible == world.explain("late").feasible == ["a"]
        assert answer.chosen is world.place("late").node is None


def test_pods_that_are_stopped_before_any_node_get_the_same_message(plane):
    items = [b.node("a"), b.device_class(), b.resource_slice("a", b.gpus(2))]
    items += b.asking("no-class", b.subrequest(of="none")) + b.asking("too-many", b.subrequest(20), b.subrequest(20))
    items += b.asking("admin", b.subrequest(adminAccess=True)) + b.asking(
        "alternatives", [b.subrequest(2), b.subrequest(1)]
    )
    items += b.asking("capacity", b.subrequest(1, capacity={"requests": {"memory": "1Gi"}}))
    gates = {"DRAAdminAccess": False, "DRAPrioritizedList": False}
    with both(plane, items, gates, acting=False) as (oracle, world, pods):
        theirs = {name: oracle.ask(pod).message for name, pod in pods.items()}
        assert {name: world.explain(name).message for name in pods} == theirs


@pytest.mark.usefixtures("faulty")
def test_each_fault_of_the_alpha_features_that_is_not_copied_gets_a_warning(plane):
    shareable = b.gpus(2, capacity={"memory": "4"}, allowMultipleAllocations=True)
    halves = [{"counterSet": "gpu", "counters": b.counters(memory=1)}]
    parts = [b.device(f"part-{n}", {"numa": numa}, consumesCounters=halves) for n, numa in enumerate([0, 1, 0])]
    whole = [each | {"consumesCounters": halves, "attributes": {"n": {"int": n}}} for n, each in enumerate(shareable)]
    board = {"driver": "board.example.com", "sharedCounters": [{"name": "gpu", "counters": b.counters(memory=1)}]}
    items = [b.node("a"), *(b.device_class(name, f"{name}.example.com") for name in ("gpu", "shared", "twin", "board"))]
    items += [
        b.resource_slice("a", parts, sharedCounters=[{"name": "gpu", "counters": b.counters(memory=2)}]),
        b.resource_slice("shared", shareable, driver="shared.example.com", nodeName="a"),
        b.resource_slice("twin", b.gpus(2, attributes={"numa": 0}), driver="twin.example.com", nodeName="a"),
        b.resource_slice("board", whole, nodeName="a", **board),
        *b.asking("first", b.subrequest(of="shared")),
        *b.asking("second", b.subrequest(of="shared")),
        *b.asking("parts", b.subrequest(2), constraints=[b.same("numa")]),
        *b.asking("twins", b.subrequest(2, of="twin"), constraints=[{"distinctAttribute": "twin.example.com/numa"}]),
        *b.asking("holder", b.subrequest(1, "device.attributes[device.driver].n == 1", of="board")),
        *b.asking("overdrawn", b.subrequest(of="board")),
    ]
    with both(plane, items, b.ALPHA) as (oracle, world, pods):
        assert oracle.ask(pods["first"]).chosen == world.place("first").node == "a"
        assert not world.snapshot.warnings
        assert oracle.ask(pods["holder"]).chosen == world.place("holder").node == "a"
        for name, warning in zip(["second", "parts", "twins", "overdrawn"], FAULTS, strict=True):
            world.snapshot.invalidate()
            assert oracle.ask(pods[name]).chosen != world.place(name).node, name
            assert world.warned(warning), name


@pytest.mark.usefixtures("faulty")
def test_a_request_that_crashes_kube_scheduler_gets_a_warning(plane):
    slices = [b.resource_slice(name, b.gpus(1), nodeName="a") for name in ("one", "other")]
    items = [b.node("a"), b.device_class(), *slices, *b.asking("p", b.subrequest(2))]
    with both(plane, items, b.ALPHA) as (oracle, world, pods):
        plane.api.create(pods["p"])
        wait_for(lambda: "index out of range" in oracle.scheduler.output(), "the crash")
        assert world.explain("p").feasible == ["a"]
        assert world.warned("crashes")
