"""The search against brute force, and what must hold of every plan."""

import random
from itertools import combinations, permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.engine.scheduling.gangs.rejection import CUT_SHORT, rejection
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import with_gangs
from kubestow.engine.snapshot import Snapshot
from kubestow.manifests import from_objects
from tests.gangs.builders import RACK, REQUIRED, marked, members, planned, pod_group
from tests.lab.waiting import size
from tests.objects import apart, group, node, pod, topology


def small_cluster(r):
    for index in range(r.randint(2, 4)):
        yield node(f"n{index}", labels={RACK: f"r{r.randrange(2)}"}, cpu=16, gpus=8)
        free = [(r.randint(4, 8), r.randint(2, 4)) for _ in range(2)]
        yield topology(f"n{index}", free, r.choice(["single-numa-node", "restricted"]), cpus=8)


def small_gang(r, name="g", **spec):
    levels = {REQUIRED: RACK} if r.random() < 0.7 else None
    own = []
    for role in "abc"[: r.randint(1, 3)]:
        rules = apart(name) if r.random() < 0.05 else {}
        own += members(
            name, r.randint(1, 2), r.randint(1, 5), r.randint(0, 3), role=role, annotations=levels, **rules, **spec
        )
    return [pod_group(name, len(own) if r.random() < 0.7 else r.randint(1, len(own))), *own]


def brute_force(handle, pods, minimum, same_rack):
    """Whether some pods, in some order, pass the plain filters on some nodes."""
    snapshot = handle.snapshot

    def fits(order, rows):
        if not order:
            return True
        feasible = handle.filter(order[0]).feasible
        for position, row in enumerate(rows):  # all orders are tried, so the nodes need only be taken in turn
            if feasible[row]:
                with snapshot.trial():
                    snapshot.add_pod(order[0], snapshot.at(row).name)
                    if fits(order[1:], rows[position:]):
                        return True
        return False

    rack_of = {row: same_rack and snapshot.at(row).node.labels[RACK] for row in snapshot.rows.values()}
    every = (order for some in combinations(pods, minimum) for order in permutations(some))
    orders = {tuple(each.key.partition("-")[0] for each in order): order for order in every}
    domains = [[row for row in rack_of if rack_of[row] == rack] for rack in set(rack_of.values())]
    return any(fits(order, rows) for order in orders.values() for rows in domains)


def searched(objects, **options):
    cluster, handle = from_objects(objects), Handle()
    handle.lister.delegate = snapshot = Snapshot(cluster)
    [(gang, pods), *_] = with_gangs(list(cluster.pending.values()), snapshot)
    return GangSearch(SchedulingCycle(handle), gang, list(map(snapshot.pod_info, pods)), **options), handle


def agreement(seeds):
    verdicts = []
    for seed in seeds:
        r = random.Random(seed)
        nodes, gang = list(small_cluster(r)), small_gang(r)
        if gang[0]["spec"]["minMember"] > 1:
            search, handle = searched([*nodes, *gang])
            verdicts.append(brute_force(handle, search.pods, search.gang.min_count, bool(search.gang.topology)))
            assert (search.run(), search.cut_short) == (verdicts[-1], False), seed
            assert len(search.results) >= search.gang.min_count if verdicts[-1] else not handle.snapshot.pod_rows, seed
    assert min(verdicts.count(True), verdicts.count(False)) > len(verdicts) / 20
    return verdicts


def test_a_gang_is_placed_whenever_brute_force_can_place_it():
    verdicts = agreement(range(size(100, 1500)))
    print(f"{len(verdicts)} gangs, {sum(verdicts)} of them placed")


def test_a_search_that_is_cut_short_says_so():
    """Largest first leaves a gap on each node; only 5+3+2 and 4+3+3 fill both."""
    own = [
        each for cpu, count in {5: 1, 4: 1, 3: 3, 2: 1}.items() for each in members("g", count, cpu, 0, role=str(cpu))
    ]
    marked(own, None, {REQUIRED: RACK})
    objects = [*(node(name, labels={RACK: "r"}, cpu=10) for name in "ab"), pod_group("g", 6), *own]
    assert searched(objects)[0].run()
    search, _ = searched(objects, effort=1)
    assert not search.run() and CUT_SHORT in rejection(search).message and rejection(search).certainty == "uncertain"


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_no_gang_starts_in_part_and_none_that_waits_costs_a_node_or_a_victim(seed):
    r = random.Random(seed)
    objects = [node(f"n{index}", labels={RACK: f"r{index % 2}"}, cpu=8, gpus=4) for index in range(r.randint(1, 4))]
    objects += [
        pod(f"low-{i}", 3, on=each["metadata"]["name"], priority=r.choice([0, 9])) for i, each in enumerate(objects)
    ]
    gangs = {name: small_gang(r, name, priority=r.choice([0, 5])) for name in "xyz"}
    labels = r.choice([None, {RACK: "r0"}, {RACK: "r9"}])
    objects.append(group("more", 1, labels=labels, spec={"maxSize": r.randint(0, 3)}, cpu=8, gpus=4))
    found = planned(objects, *gangs.values())
    rack_of = {f"n{index}": f"r{index % 2}" for index in range(4)}
    for name, (declared, first, *_) in gangs.items():
        nodes = [each["node"] for each in found["pods"] if each["name"][0] == name and each["node"]]
        assert not nodes or len(nodes) >= declared["spec"]["minMember"]
        if nodes and REQUIRED in first["metadata"]["annotations"]:
            [rack] = {rack_of.get(each) or (labels or {}).get(RACK) for each in nodes}
            assert rack
    assert all(each["node"] for each in found["pods"] if each["victims"])
    assert {name for each in found["scaleUp"] for name in each["nodes"]} <= {each["node"] for each in found["pods"]}
