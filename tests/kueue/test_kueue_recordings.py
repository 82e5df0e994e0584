"""What the real Kueue answered for Jobs that arrived one at a time, against one plan of them all."""

import gzip
import json
from collections import Counter, defaultdict

import pytest

from tests.faults.gate_support import answer
from tests.recordings import DATA

with gzip.open(DATA / "kueue.jsonl.gz") as lines:
    RECORDINGS = list(map(json.loads, lines))


def test_all_jobs_are_there():
    assert sum(len(each["steps"]) for each in RECORDINGS) == 500


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda each: f"seed-{each['seed']}")
def test_admissions_flavors_and_nodes_agree(recording):
    steps = {each["job"]["metadata"]["name"]: each for each in recording["steps"]}
    plan = answer("plan", objects=recording["objects"] + [each["job"] for each in steps.values()])
    nodes = defaultdict(Counter)
    for each in plan["pods"]:
        nodes[each["workload"].removeprefix("Job/")][each["node"]] += 1
    predicted = {
        each["name"]: (
            each["admitted"],
            set(each["flavors"].get("main", {}).values()),
            nodes[each["name"]] if "nodes" in steps[each["name"]] else None,
        )
        for each in plan["workloads"]
    }
    assert predicted == {
        name: (each["admitted"], {each["flavor"]} if each["admitted"] else set(), each.get("nodes"))
        for name, each in steps.items()
    }
    assert not any(each["placed"] for each in plan["workloads"] if not each["admitted"])
