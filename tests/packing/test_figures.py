"""The benchmark's claims at a small size, and the caches against a run without them.

To test on the production trace too, set KUBESTOW_TRACE to the folder that `benchmarks/trace.py` describes.
"""

import os
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks import packing, trace, workload
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placer
from kubestow.engine.snapshot import NodeInfo, Snapshot
from kubestow.manifests import from_objects

TRACE = os.environ.get("KUBESTOW_TRACE")


def results(name, scale, *strategies):
    return [packing.fill(packing.CASES[name](0, scale), strategy) for strategy in strategies]


def test_numa_nodes_are_full_before_the_first_rejection():
    default, pack = results("numa", 0.5, "default", "pack")
    assert default.at_first_rejection < 90
    assert pack.at_first_rejection >= 99


@pytest.mark.parametrize(
    ("name", "scale"), [("numa-tight", 0.5), ("training", 0.3), ("inference", 0.15), ("models", 0.2)]
)
def test_it_ends_fuller_than_best_fit_and_rejects_no_sooner(name, scale):
    best_fit, pack = results(name, scale, "best-fit", "pack")
    assert pack.at_end > best_fit.at_end
    assert pack.at_first_rejection >= best_fit.at_first_rejection


def test_a_trace_gives_its_gpu_nodes_and_all_its_pods_and_then_copies_up_to_the_demand(tmp_path):
    nodes = ["cpu-only,32000,65536,0", "small,32000,65536,2", "large,96000,262144,8"]
    pods = ["plain,1000,1024,0,0", "share,2000,1024,1,250", "one,4000,1024,1,1000", "two,8000,1024,2,1000"]
    (tmp_path / trace.NODES).write_text("\n".join(["sn,cpu_milli,memory_mib,gpu", *nodes]))
    (tmp_path / trace.PODS).write_text("\n".join(["name,cpu_milli,memory_mib,num_gpu,gpu_milli", *pods]))
    case = packing.production(0, 1, tmp_path)
    assert sorted(case.has) == [2000, 8000]
    assert sorted(case.asks[:4]) == [0, 250, 1000, 2000]
    assert 13_000 - 2000 < sum(case.asks) <= 13_000


@pytest.mark.skipif(not TRACE, reason="KUBESTOW_TRACE is not set")
def test_on_a_part_of_the_trace_it_gains_more_on_best_fit_than_fgd_does():
    case = packing.production(0, 0.15, Path(TRACE))
    best_fit, pack = (packing.fill(case, strategy) for strategy in ("best-fit", "pack"))
    assert pack.at_end - best_fit.at_end > 95.39 - 93.08


def test_the_benchmark_prints_each_strategy_and_names_a_missing_trace(tmp_path):
    result = CliRunner().invoke(packing.main, ["numa", "trace", "--seeds=1", "--scale=0.02", f"--trace={tmp_path}"])
    assert [line.split()[1] for line in result.stdout.splitlines()[1:]] == packing.STRATEGIES
    assert result.exit_code == 2 and trace.NODES in result.stderr


def history(objects, *, cached, foreseen):
    """Pods come and go, some only on trial, and a node joins. Each time `pack` must pass what the default passes."""
    cluster, r = from_objects(objects), random.Random(0)
    waiting = list(cluster.pending.values())[:45]
    if not foreseen:
        cluster.pending.clear()
    snapshot, told = Snapshot(cluster), []
    handle, default = Handle(gates=packing.GATES, strategy="pack", cached=cached), Handle(gates=packing.GATES)
    late, placer = snapshot.remove_node(snapshot.at(0).name), Placer(handle, diagnose=False)
    with handle.using(snapshot), default.using(snapshot):
        for turn, pod in enumerate(map(snapshot.pod_info, waiting)):
            verdict = handle.filter(pod)
            assert verdict.feasible.tolist() == default.filter(pod).feasible.tolist()
            scores = handle.framework(pod).scores(verdict)["Pack"].tolist()
            snapshot.fork()
            placement = placer.place(pod)
            assert bool(placement.node) == verdict.feasible.any()
            snapshot.revert() if r.random() < 0.1 else snapshot.commit()
            told.append((scores, placement.node, placement.numa, placement.devices))
            if snapshot.pod_rows and r.random() < 0.2:
                snapshot.remove_pod(r.choice(list(snapshot.pod_rows)))
            if turn == 20:
                snapshot.add_node(NodeInfo(late.node, late.slices, topology=late.topology))
    return told


@pytest.mark.parametrize("foreseen", [True, False], ids=["planned", "live"])
@pytest.mark.parametrize("name", ["numa-tight", "training", "inference", "models", "dra"])
def test_caches_change_no_answer(name, foreseen):
    dra = list(workload.objects("dra", 11, 45, random.Random(1)))
    objects = dra if name == "dra" else packing.CASES[name](1, 0.07).objects
    cached = history(objects, cached=True, foreseen=foreseen)
    assert len({node for _, node, _, _ in cached}) > 3
    assert cached == history(objects, cached=False, foreseen=foreseen)
