"""An accident never looks like an answer, and no single object stops a live role."""

import json
import logging
import os
import resource
import subprocess
import sys
from unittest import TestCase

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kubestow.api.kinds import BY_NAME
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.live.decoding import Decoding
from kubestow.planner import Planner
from tests.faults.gate_support import answer, run
from tests.live.test_scheduler_cache import World
from tests.objects import budget, group, node, pod, pods, topology

LIMIT = 1 << 56
seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def holding(name, sizes, **more):
    containers = [{"name": f"c{n}", "resources": {"requests": {"memory": str(size)}}} for n, size in enumerate(sizes)]
    body = pod(name, **more)
    body["spec"]["containers"] = containers
    return body


def repeated(most):
    return st.builds(
        lambda size, count: [size] * count, st.sampled_from([1, 1 << 44, LIMIT // 2, LIMIT]), st.sampled_from(most)
    )


@settings(seeded, max_examples=25)
@given(repeated([1, 2, 128, 256]), repeated([0, 1, 128, 256]), st.sampled_from([1 << 35, LIMIT]))
@example([LIMIT] * 256, [], 1 << 35)
@example([1], [LIMIT] * 256, 1 << 35)
def test_a_pod_fits_only_if_the_true_sums_do(containers, running, allocatable):
    machine = node("a", memory=str(allocatable), cpu=1000, extra={"pods": "1000"})
    bound = [holding(f"r{n}", [size], on="a") for n, size in enumerate(running)]
    [placed] = answer("plan", objects=[machine, *bound, holding("p", containers)])["pods"]
    assert bool(placed["node"]) == (sum(containers) + sum(running) <= allocatable)


def places(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in ("apiVersion", "kind"):
                yield (*path, key)
                yield from places(inner, (*path, key))


STORED = [
    pod("x", 2, gpus=1, priority=1, terminationGracePeriodSeconds=30),
    pod("x", 2, gpus=1, on="n", terminationGracePeriodSeconds=30),
    node("m", gpus=8),
    topology("n"),
    budget("x", 1),
    group("g", 1.0, gpus=8),
]
STRANGE = [
    None,
    "",
    -1,
    2**31,
    2**63 - 1,
    2**70,
    1e308,
    "64Pi",
    "8Ei",
    "-1",
    "9999-12-31T23:59:59Z",
    "\0é",
    [],
    {},
    [[]],
]


@st.composite
def strange_objects(draw):
    body = parent = json.loads(json.dumps(draw(st.sampled_from(STORED))))
    *path, last = draw(
        st.sampled_from([each for each in places(body) if each[:2] != ("metadata", "name") and each != ("metadata",)])
    )
    for key in path:
        parent = parent[key]
    parent[last] = draw(st.sampled_from(STRANGE))
    return body


@settings(seeded, max_examples=150)
@given(strange_objects())
@example(holding("x", [LIMIT] * 256))
@example(holding("x", [LIMIT] * 256, on="n"))
@example(node("m", memory="8Ei"))
def test_no_object_stops_the_scheduler_cache_or_a_plan_of_the_live_cluster(body):
    world = World()
    world.store(node("spare", cpu=64))
    try:
        Decoding(BY_NAME[body["kind"]])(msgspec.Raw(json.dumps(body)), body["apiVersion"].rpartition("/")[2])
    except (ValueError, msgspec.DecodeError):
        return  # the informer lists it as unreadable, and goes on
    with TestCase().assertNoLogs("kubestow", logging.ERROR):
        world.store(body)
    world.store(pod("plain"))
    cluster = world.informers.cluster()
    cluster.node_groups.update(world.informers.objects(BY_NAME["NodeGroup"]))
    planned = Planner(cluster).plan(scale_down=True).placements
    assert next(each for each in planned if each.pod.name == "plain").node
    for each in cluster.pending.values():
        SchedulingCycle(world.handle).schedule([world.cache.pending(each)])
    assert "default/plain" in world.cache.snapshot.pod_rows


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 2), (OverflowError, 2), (BrokenPipeError, 141)]
)
def test_an_accident_has_a_status_of_its_own(monkeypatch, error, status):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(Planner, "plan", fail)
    result = run("plan", objects=[node("a")])
    assert (result.exit_code, result.stdout) == (status, "")


def start(tmp_path, objects, *flags, env=None, **options):
    (tmp_path / "in.json").write_text(json.dumps(objects))
    command = [sys.executable, "-B", "-m", "kubestow", "plan", tmp_path / "in.json", *flags]
    env = os.environ | {"PYTHONUNBUFFERED": "1"} | (env or {})
    return subprocess.Popen(command, stderr=subprocess.PIPE, env=env, **options)


def test_a_pipe_that_closes_during_a_write_gives_141(tmp_path):
    with start(tmp_path, [node("a"), *pods("p", 800)], "-o", "json", stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.wait(120) == 141


def test_a_file_that_fills_up_gives_2(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with (
        (tmp_path / "out").open("wb") as out,
        start(tmp_path, [node("a"), pod("p")], "-o", "json", stdout=out, preexec_fn=limit) as process,
    ):
        assert (process.wait(120), b"standard output" in process.stderr.read()) == (2, True)


def test_a_name_that_the_encoding_lacks_gives_2(tmp_path):
    with start(
        tmp_path, [node("a"), pod("名")], env={"PYTHONIOENCODING": "latin-1"}, stdout=subprocess.PIPE
    ) as process:
        assert (process.wait(120), b"UTF-8" in process.stderr.read()) == (2, True)
