"""Seeded runs of the simulation. To repeat one: `simulate(seeded, SEED).violations`."""

from collections import Counter
from random import Random

import pytest

from kubestow.autoscaler import shrink_rule
from kubestow.autoscaler.clocks import Requests
from kubestow.autoscaler.groups.group_state import GroupState
from tests.autoscaler.simulation.run import groups_of, seeded, simulate
from tests.lab import size

FAULTS = ["throttled", "refused", "lost", "late", "failed after acting", "unanswered after acting", "unreadable"]
FAULTS += ["crash before", "crash after", "request fails", "answer is lost", "replaced"]


def test_no_run_removes_what_it_must_not_buys_twice_or_leaves_a_pod_without_a_node():
    seen, failed = Counter(), {}
    for seed in range(runs := size(200, 10_000)):
        cloud = simulate(seeded, seed)
        seen += cloud.seen
        failed |= {seed: cloud.violations} if cloud.violations else {}
    print(f"{runs} runs: {dict(seen)}")
    assert failed == {}
    assert {"bought", "withdrawn", "stuck deleted", "node deleted", "evicted", *FAULTS} <= seen.keys()


@pytest.mark.parametrize("seed", [394, 1437, 1920, 5224, 5397, 5703, 6709, 7576, 7915, 8268, 9159, 22131, 22602])
def test_seeds_that_once_failed(seed):
    assert simulate(seeded, seed).violations == []


def test_a_seed_always_gives_the_same_run():
    first, second = (simulate(seeded, 7) for _ in range(2))
    assert (first.seen, first.random.random()) == (second.seen, second.random.random())


def ignores_marks(groups):
    return any(each.ignores_marks and each.shortage and each.opt_in == "scaleUp" for each in groups)


def replaces_machines(groups):
    return [each.shortage for each in groups if each.shortage] == ["replaced"]


WITHOUT = {
    "refusing where the provider chooses": (shrink_rule, "_provider_chooses", "", "no opt-in", ignores_marks),
    "accounting for nodes": (
        GroupState,
        "_account_for",
        None,
        "no opt-in",
        lambda groups: groups[0].opt_in == "scaleUp",
    ),
    "timing by request": (Requests, "older_than", 0, "no node", replaces_machines),
}


@pytest.mark.parametrize(("owner", "name", "answer", "violation", "suits"), WITHOUT.values(), ids=WITHOUT)
def test_it_finds_a_fault_whose_fix_is_taken_out(monkeypatch, owner, name, answer, violation, suits):
    """`suits` only saves time: it passes over the seeds whose groups cannot show the fault."""
    monkeypatch.setattr(owner, name, lambda *_: answer)
    seeds = (seed for seed in range(2000) if suits(groups_of(Random(seed))))
    seed = next(seed for seed in seeds if violation in str(simulate(seeded, seed).violations))
    monkeypatch.undo()
    print(f"seed {seed}")
    assert simulate(seeded, seed).violations == []
