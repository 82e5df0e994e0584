"""The allocator against brute force, and what must hold however pods come and go."""

import itertools
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.engine.dra.inventory import Inventory
from kubestow.engine.dra.requests import RequestContext, resolve
from kubestow.engine.dra.search import AllocationError, Search
from tests.dra import building as b
from tests.dra.expressions import A
from tests.dra.scenarios import FAMILIES, scenario
from tests.lab import size

TESTS = {f"{A}.model == 'a'": lambda each: each["model"] == "a", f"{A}.numa != 0": lambda each: each["numa"] != 0}
SIZE, POWER = 4, 3


def small_case(r):
    """Devices, and claims of requests of alternatives, as plain values."""
    devices = [
        {"model": r.choice("aab"), "numa": r.randrange(3), "shared": r.random() < 0.2, "tainted": r.random() < 0.1}
        | {"held": r.random() < 0.15, "power": r.choice([0, 0, 1, 2])}
        for _ in range(r.randint(2, 6))
    ]

    def subrequest(name, rank):
        count = "All" if rank == 0 and r.random() < 0.1 else r.choice([1, 1, 2, 3])
        tests = r.sample(sorted(TESTS), r.choice([0, 0, 1]))
        return {
            "name": name,
            "count": count,
            "tests": tests,
            "amount": r.randint(1, SIZE),
            "tolerant": r.random() < 0.5,
        }

    def request(name):
        if r.random() < 0.3:
            return [subrequest(f"{name}/s{rank}", rank) | {"admin": False} for rank in range(2)]
        return [subrequest(name, 0) | {"admin": r.random() < 0.15}]

    claims = []
    for sizes in r.choice([[1], [2], [3], [1, 1], [2, 1]]):
        requests = [request(f"r{index}") for index in range(sizes)]
        # A constraint that an `All` request breaks is an error, and no rejection.
        names = [each["name"] for alternatives in requests for each in alternatives if each["count"] != "All"]
        rules = [
            (
                r.choice(["match", "match", "distinct"]),
                r.choice(["numa", "model"]),
                r.sample(names, r.randint(1, len(names))),
            )
            for _ in range(r.choice([0, 1, 1, 2]) if names else 0)
        ]
        claims.append((requests, rules))
    return devices, claims


def is_valid(devices, claims, picks):
    """`picks` are (claim index, subrequest, device index), in the order of allocation."""
    power = sum(each["power"] for each in devices if each["held"]) + sum(devices[n]["power"] for _, _, n in picks)
    if power > POWER and any(devices[n]["power"] for _, _, n in picks):
        return False
    for at, (claim, subrequest, n) in enumerate(picks):
        device, earlier = devices[n], [each for each in picks[:at] if each[2] == n]
        if (device["tainted"] and not subrequest["tolerant"]) or (device["held"] and not subrequest["admin"]):
            return False
        if device["shared"]:
            if subrequest["amount"] + sum(each[1]["amount"] for each in earlier) > SIZE:
                return False
        elif any(not subrequest["admin"] or each[0] == claim for each in earlier):
            return False
    for index, (_, rules) in enumerate(claims):
        for kind, attribute, names in rules:
            values = [
                devices[n][attribute]
                for claim, subrequest, n in picks
                if claim == index and subrequest["name"] in names
            ]
            if values and len(set(values)) != (1 if kind == "match" else len(values)):
                return False
    return True


def brute_force(devices, claims):
    """The first valid one of all combinations."""

    def ways(claim, request):
        for subrequest in request:
            matching = [n for n, each in enumerate(devices) if all(TESTS[test](each) for test in subrequest["tests"])]
            sets = (
                [matching]
                if subrequest["count"] == "All"
                else itertools.combinations_with_replacement(matching, subrequest["count"])
            )
            picked = ([(claim, subrequest, n) for n in each] for each in sets if each)
            yield from (each for each in picked if is_valid(devices, claims, each))

    every = (list(ways(index, request)) for index, (requests, _) in enumerate(claims) for request in requests)
    for combination in itertools.product(*every):
        if is_valid(devices, claims, picks := list(itertools.chain(*combination))):
            return [(subrequest["name"], f"gpu-{n}") for _, subrequest, n in picks]
    return None


def as_objects(devices, claims):
    listed = [
        b.device(
            f"gpu-{n}",
            {"model": each["model"], "numa": each["numa"]},
            {"memory": str(SIZE)},
            allowMultipleAllocations=each["shared"],
            taints=[{"key": "hot", "effect": "NoSchedule"}] * each["tainted"],
            consumesCounters=[{"counterSet": "board", "counters": b.counters(power=each["power"])}]
            * bool(each["power"]),
        )
        for n, each in enumerate(devices)
    ]
    yield from (b.node("a"), b.device_class())
    yield b.resource_slice("a", listed, sharedCounters=[{"name": "board", "counters": b.counters(power=POWER)}])
    yield from (b.allocated(f"held-{n}", "a", f"gpu-{n}") for n, each in enumerate(devices) if each["held"])

    def subrequest(each):
        tolerations, capacity = [{"operator": "Exists"}] * each["tolerant"], {"requests": {"memory": each["amount"]}}
        admin = {"adminAccess": True} if each["admin"] else {}
        return b.subrequest(each["count"], *each["tests"], tolerations=tolerations, capacity=capacity, **admin)

    for index, (requests, rules) in enumerate(claims):
        constraints = [{f"{kind}Attribute": f"{b.DRIVER}/{name}", "requests": names} for kind, name, names in rules]
        subrequests = [list(map(subrequest, each)) if len(each) > 1 else subrequest(each[0]) for each in requests]
        yield b.claim(f"c{index}", *subrequests, constraints=constraints)
    yield b.pod("p", *(f"c{index}" for index in range(len(claims))))


def test_the_allocator_finds_the_first_solution_that_brute_force_finds():
    solvable, cases = 0, size(600, 5000)
    for seed in range(cases):
        case = small_case(random.Random(seed))
        placement = b.World(as_objects(*case), b.ALPHA).place("p")
        got = [(each.request, each.device) for results in placement.devices.values() for each in results]
        assert (got or None) == brute_force(*case), (seed, placement.message)
        assert got or placement.message.endswith("1 cannot allocate all claims."), seed
        solvable += bool(got)
    assert 0.25 < solvable / cases < 0.75


class Unpruned(Search):
    def _is_hopeless(self):
        return False

    def _are_enough(self, subrequest, candidates, wanted):
        return True

    def _likeness(self, position):
        return position


def outcome(search):
    try:
        picks = search.run()
    except AllocationError as error:
        return str(error)
    return picks and [(subrequest.name, position) for subrequest, position in picks]


def test_pruning_changes_neither_the_devices_nor_the_error():
    def subrequest(rank):
        count = "All" if r.random() < 0.4 / (1 + rank) else r.choice([1, 1, 2])
        return b.subrequest(count, *r.choice([[], [], [], [f"{A}.numa != 2"], [f"{A}.?numa.orValue(0) == 0"]]))

    kinds = Counter()
    for seed in range(size(600, 5000)):
        r = random.Random(seed)
        values = [r.choice([{"numa": 0}] * 6 + [{"numa": 1}, {"numa": 2}, {}]) for _ in range(r.randint(3, 6))]
        devices = [b.device(f"gpu-{n}", each) for n, each in enumerate(values)]
        requests = [
            [subrequest(0), subrequest(1)] if r.random() < 0.2 else subrequest(0) for _ in range(r.randint(2, 3))
        ]
        rule = {r.choice(["matchAttribute"] * 3 + ["distinctAttribute"]): f"{b.DRIVER}/numa"}
        rule["requests"] = r.choice([[], ["r1"]])
        claim = b.claim("p", *requests, constraints=[rule])
        world = b.World([b.node("a"), b.device_class(), b.resource_slice("a", devices), claim])
        context = RequestContext(world.cluster.device_classes, world.handle.gates, world.snapshot.warn)
        inventory, claims = world.snapshot.tracker(Inventory), list(world.cluster.claims.values())
        inventory.prepare_for(claims)
        question = resolve(claims, context), inventory.node_devices(0), "p"
        want = outcome(Unpruned(*question))
        assert outcome(Search(*question)) == want, seed
        kinds[type(want)] += 1
    assert len(kinds) == 3


def check_nothing_is_given_twice(world):
    slices = sorted(world.cluster.slices.values(), key=lambda each: each.spec.pool.generation)
    listed = {(s.spec.driver, s.spec.pool.name, each.name): (s, each) for s in slices for each in s.spec.devices}
    drawn = Counter()
    for claim in world.snapshot.cluster.claims.values():
        for held in claim.status.allocation.devices.results if claim.status.allocation else ():
            if held.admin_access:
                continue
            home, device = listed[key := (held.driver, held.pool, held.device)]
            limits = {(key, "whole"): (0 if held.share_id else 1, 1)}
            for name, amount in held.consumed_capacity.items():
                limits[key, name] = amount.value, device.capacity[name].value.value
            totals = {each.name: each.counters for each in home.spec.shared_counters}
            for each in device.consumes_counters:
                for name, counter in each.counters.items():
                    limits[home.name, each.counter_set, name] = (
                        counter.value.value,
                        totals[each.counter_set][name].value.value,
                    )
            for what, (amount, limit) in limits.items():
                drawn[what] += amount
                assert drawn[what] <= limit, what


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=size(6, 60))
@given(seed=st.integers(0, 10**6))
def test_no_device_is_given_out_twice_and_no_verdict_goes_stale(family, seed):
    r = random.Random(seed)
    world = b.World(scenario(r, family, pods=30, nodes=4), FAMILIES[family])
    snapshot, names = world.snapshot, [pod.name for pod in world.cluster.pending.values()]

    def verdicts():
        return [(each.feasible, each.message) for each in map(world.explain, names[:8])]

    before, claims, away = verdicts(), dict(snapshot.cluster.claims), []
    with snapshot.trial():
        for name in names[8:] * 2:
            if f"default/{name}" in snapshot.pod_rows:
                snapshot.remove_pod(f"default/{name}")
            else:
                world.place(name)
            if r.random() < 0.1 and away:
                snapshot.add_node(away.pop().with_pods(()))
            elif r.random() < 0.1 and len(away) < 2:
                away.append(snapshot.remove_node(r.choice(sorted(snapshot.rows))))
            check_nothing_is_given_twice(world)
        remembered = verdicts()
        snapshot.invalidate()
        assert [feasible for feasible, _ in verdicts()] == [feasible for feasible, _ in remembered]
    assert snapshot.cluster.claims == claims
    assert [feasible for feasible, _ in verdicts()] == [feasible for feasible, _ in before]
