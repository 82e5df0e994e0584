"""The engine against what kube-scheduler 1.34.3 answered."""

import gzip
import json
from pathlib import Path

import pytest

from kubestow.engine.scheduling.explain import explain
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import Snapshot
from kubestow.manifests import from_objects

with gzip.open(Path(__file__).parents[1] / "data" / "scheduler.jsonl.gz") as lines:
    RECORDINGS = [json.loads(line) for line in lines]


def test_the_recordings_are_whole():
    assert sum(len(recording["probes"]) for recording in RECORDINGS) == 1600


@pytest.mark.parametrize("recording", RECORDINGS, ids=range(len(RECORDINGS)))
def test_feasible_nodes_messages_and_scores_agree(recording):
    cluster = from_objects(recording["objects"] + [probe["pod"] for probe in recording["probes"]])
    handle = Handle()
    with handle.using(Snapshot(cluster)):
        for probe in recording["probes"]:
            pod = cluster.pending["{namespace}/{name}".format(**probe["pod"]["metadata"])]
            got = explain(handle, handle.snapshot.pod_info(pod))
            assert (got.feasible, got.message) == (sorted(probe["feasible"]), probe.get("message")), pod.key
            if probe.get("scores"):
                assert got.scores == probe["scores"], pod.key
