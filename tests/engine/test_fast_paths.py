"""Every cache and shortcut against a run without them."""

from functools import partial
from unittest.mock import patch

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kubestow import Handle, Placer, Planner, from_objects
from kubestow.api.meta import convert
from kubestow.api.scheduler_config import SchedulerConfig
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling import capacity, runs
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.engine.snapshot import Snapshot, pod_index
from tests import objects
from tests.engine import mixes
from tests.engine.plain import plain_engine
from tests.lab import size

SEEDS = st.integers(0, 100_000)
seeded = partial(settings, phases=[Phase.generate])  # a smaller seed gives no smaller cluster


def assert_same(outcome, **options):
    with patch.multiple(pod_index, _DENSE_ROWS=100, _FEW_ROWS=3):  # so that a small cluster meets both forms of counts
        fast = outcome(Handle(**options))
    with plain_engine():
        assert fast == outcome(Handle(cached=False, **options))


def assert_same_plan(items, **options):
    def outcome(handle):
        plan = Planner(from_objects(items), handle).plan()
        told = [(p.node, p.numa, p.devices, p.victims, p.message, p.certainty) for p in plan.placements]
        return told, plan.warnings

    assert_same(outcome, **options)


@seeded(max_examples=size(18, 100))
@given(SEEDS, st.sampled_from(["default", "default", "pack"]))
def test_pods_that_reach_every_plugin(seed, strategy):
    assert_same_plan(mixes.mixed_cluster(seed, nodes=24, pods=120), strategy=strategy)


@seeded(max_examples=size(24, 250))
@given(SEEDS, st.sampled_from([1, 2, 4, 100]))
def test_preemption(seed, candidates):
    arguments = {"name": "DefaultPreemption", "args": {"minCandidateNodesAbsolute": candidates}}
    config = convert({"profiles": [{"pluginConfig": [arguments]}]}, SchedulerConfig)
    assert_same_plan(mixes.crowded_cluster(seed), config=config)


@seeded(max_examples=size(30, 1000))
@given(SEEDS, st.sampled_from([1, 16]), st.sampled_from(["LeastAllocated", "MostAllocated"]))
def test_runs_of_equal_pods(seed, shortest, scoring):
    arguments = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": scoring}}}
    config = convert({"profiles": [{"pluginConfig": [arguments]}]}, SchedulerConfig)
    with patch.multiple(runs, _SHORTEST=shortest, _LONGEST=20):
        assert_same_plan(mixes.runs_cluster(seed), config=config)


@seeded(max_examples=size(40, 1500))
@given(SEEDS, st.sampled_from(["LeastAllocated", "MostAllocated"]), st.sampled_from(["default", "default", "pack"]))
def test_replicas_with_rules(seed, scoring, strategy):
    arguments = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": scoring}}}
    config = convert({"profiles": [{"pluginConfig": [arguments]}]}, SchedulerConfig)
    assert_same_plan(mixes.replicas_cluster(seed), config=config, strategy=strategy)


@pytest.mark.parametrize(
    "rules", [{}, objects.apart("web"), objects.spread("web"), objects.spread("web", objects.HOST, "ScheduleAnyway")]
)
def test_a_run_of_equal_pods_needs_no_cycles(rules):
    nodes = [objects.node(f"n{index}", labels={objects.ZONE: f"z{index % 3}"}) for index in range(6)]
    cluster = from_objects([*nodes, *objects.pods("web", 6, "1", "4Gi", **rules)])
    with patch.object(SchedulingCycle, "schedule", side_effect=AssertionError):
        assert len({each.node for each in Planner(cluster).plan().placements}) == 6


@seeded(max_examples=size(25, 200))
@given(SEEDS, st.sampled_from(["default", "pack"]))
def test_devices_that_differ_in_attributes(seed, strategy):
    assert_same_plan(mixes.device_cluster(seed), strategy=strategy)


@pytest.mark.parametrize("make", [mixes.volume_cluster, mixes.crowded_cluster])
@seeded(max_examples=size(12, 100))
@given(SEEDS)
def test_volumes_and_budgets_come_back_with_a_revert(make, seed):
    cluster = from_objects(make(seed))

    def outcome(handle):
        snapshot, told = Snapshot(cluster), []
        with handle.using(snapshot):
            for pods in list(cluster.pending.values())[::-2], cluster.pending.values():
                with snapshot.trial():
                    told += [(each.node, each.victims, each.message) for each in Placer(handle).place_all(pods)]
                    told += snapshot.cluster.volumes.values()
        return told

    assert_same(outcome, gates={"StorageCapacityScoring": True})


@seeded(max_examples=size(15, 150))
@given(SEEDS)
def test_scale_down(seed):
    cluster = from_objects(mixes.crowded_cluster(seed))
    cluster.pending.clear()
    options = ScalingOptions(now=objects.NOW, utilization_threshold=1)

    def outcome(handle):
        plan = Planner(cluster, handle, options).plan(scale_down=True)
        moves = [[move.placement.node for move in each.moves] for each in plan.scale_down_candidates]
        return [each.holds for each in plan.scale_down_candidates], moves, plan.warnings

    assert_same(outcome)


@seeded(max_examples=size(40, 400))
@given(SEEDS, st.sampled_from([0, 3]), st.sampled_from(["LeastAllocated", "MostAllocated"]))
def test_counted_copies_are_where_they_would_be_placed(seed, placed_singly, scoring):
    arguments = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": scoring}}}
    config = convert({"profiles": [{"pluginConfig": [arguments]}]}, SchedulerConfig)
    planner = Planner(from_objects(mixes.spread_cluster(seed)), Handle(config))
    placed = planner.capacity("default/copy")
    assert placed.result.count < capacity._PLACED_SINGLY
    with patch.object(capacity, "_PLACED_SINGLY", placed_singly):
        assert planner.capacity("default/copy") == placed
