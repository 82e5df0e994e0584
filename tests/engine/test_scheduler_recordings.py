"""The engine against what kube-scheduler 1.34.3 and 1.36.3 answered. The version is taken from the nodes."""

import gzip
import json
import re
from pathlib import Path

import pytest

from kubestow.engine.scheduling.explain import explain
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import Snapshot
from kubestow.manifests import from_objects


def read(name):
    with gzip.open(Path(__file__).parents[1] / "data" / name) as lines:
        return [json.loads(line) for line in lines]


RECORDINGS = {"1.34": read("scheduler.jsonl.gz"), "1.36": read("scheduler-1.36.jsonl.gz")}


def without_node(error):
    """Of several nodes with an error, chance decides which one kube-scheduler names."""
    return re.sub(r"(resource pool [^/]+/)\S+", r"\1", error)


@pytest.mark.parametrize(("version", "pods"), [("1.34", 1600), ("1.36", 2200)])
def test_the_recordings_are_whole(version, pods):
    assert sum(len(recording["probes"]) for recording in RECORDINGS[version]) == pods


@pytest.mark.parametrize("index", range(40))
@pytest.mark.parametrize("version", RECORDINGS)
def test_feasible_nodes_messages_and_scores_agree(version, index):
    recording = RECORDINGS[version][index]
    cluster = from_objects(recording["objects"] + [probe["pod"] for probe in recording["probes"]])
    handle = Handle()
    with handle.using(Snapshot(cluster)):
        for probe in recording["probes"]:
            pod = cluster.pending["{namespace}/{name}".format(**probe["pod"]["metadata"])]
            got = explain(handle, handle.snapshot.pod_info(pod))
            assert got.feasible == sorted(probe["feasible"]), pod.key
            if "error" in probe:
                assert without_node(got.message) == without_node(probe["error"]), pod.key
            else:
                assert got.message == probe.get("message"), pod.key
            if probe.get("scores"):
                assert got.scores == probe["scores"], pod.key
