"""What a release offered still works, and what it stored opens whole. Each folder here is recorded from one release."""

import copy
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

import kubestow
from kubestow.agent.devices import read_config
from kubestow.agent.enforcement.state import locked
from kubestow.api.meta import convert, to_builtins
from kubestow.manifests.registry import Registry
from kubestow.manifests.snapshot_file import SnapshotFile, encoded
from tests.release import surface

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/commands.txt"))
CORRECTED = {
    # A victim's replacement finds no node here, and that release did not plan it.
    ("de01820", "json_keys"): ["/plan inputs/preemption.json --now 2026-02-01T12:00:00Z/status was 0, and is 1"],
    # -l may stand in for --node. The recorder passes "given" only to a required flag.
    ("de01820", "flags"): [
        "/drain --node/default lacks given",
        "/drain --node/required was True, and is False",
        "/drain --node/means/--node / lacks given",
    ],
}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def lost(old, new, path=""):
    """What `new` lacks of `old`. Maps and lists may have gained entries."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, each in old.items():
            yield from lost(each, new[key], f"{path}/{key}") if key in new else [f"{path}/{key} is gone"]
    elif isinstance(old, list) and isinstance(new, list):
        yield from (f"{path} lacks {each}" for each in old if all(any(lost(each, other)) for other in new))
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"


def test_only_losses_and_changes_count():
    assert RELEASES
    old = {"a": [1, {"b": 2}], "c": 3}
    assert list(lost(old, {"a": [0, {"b": 2, "e": 4}, 1], "c": 3, "d": 4})) == []
    assert list(lost(old, {"a": [1, {"b": 5}]})) == ["/a lacks {'b': 2}", "/c is gone"]


@pytest.mark.parametrize("measure", surface.MEASURES, ids=lambda measure: measure.__name__)
def test_the_surface_has_only_grown(release, measure):
    recorded = json.loads((release / f"{measure.__name__}.json").read_text())
    assert recorded
    assert list(lost(recorded, measure(release))) == CORRECTED.get((release.name, measure.__name__), [])


def test_the_documented_python_names_take_their_arguments(release):
    assert list(surface.broken_python_names(release)) == []


def test_the_source_still_has_the_status_keys_and_label_values(release):
    """Only a running role shows them, which the lab's tests do. This catches a renaming."""
    recorded = yaml.safe_load((release / "live_words.yaml").read_text())
    assert {package: set(words) - surface.source_words(package) for package, words in recorded.items()} == {
        package: set() for package in recorded
    }


def test_a_snapshot_file_is_written_again_without_loss(release):
    _, *items = json.loads((release / "stored/snapshot.json").read_text())["items"]
    objects = []
    for item in copy.deepcopy(items):
        kind, conversion = Registry().by_api_version[item["apiVersion"], item["kind"]]
        if conversion:
            conversion(item)
        objects.append((kind, convert(item, kind.struct)))
    _, *again = json.loads(b"".join(encoded(SnapshotFile(datetime.now(UTC), objects, []))))["items"]
    for item in (*items, *again):  # a kind is written in its newest version
        item["apiVersion"] = item["apiVersion"].rpartition("/")[0]
    assert list(lost(dict(enumerate(items)), dict(enumerate(again)))) == []


def test_a_snapshot_file_loads_with_its_time_and_warnings(release):
    header, *items = json.loads((file := release / "stored/snapshot.json").read_text())["items"]
    cluster = kubestow.load([str(file)])
    assert cluster.time == datetime.fromisoformat(header["time"])
    assert sum(header["warnings"][0] in each for each in cluster.warnings) == 1
    pods = {"{namespace}/{name}".format(**each["metadata"]) for each in items if each["kind"] == "Pod"}
    assert pods <= {*cluster.bound, *cluster.pending}


def test_a_node_group_keeps_its_status_and_its_learned_template(release):
    stored = json.loads((file := release / "stored/node-group.json").read_text())
    (group,) = kubestow.load([str(file)]).node_groups.values()
    assert list(lost({key: stored[key] for key in ("spec", "status")}, surface.plain(to_builtins(group)))) == []
    assert group.learned  # which takes the stored digest to match


def test_a_device_config_opens_whole(release):
    stored = yaml.safe_load((file := release / "stored/device-config.yaml").read_text())
    assert list(lost(stored["resources"], surface.plain(read_config(file)))) == []


def test_the_enforcers_state_opens_whole(release, tmp_path):
    file = Path(shutil.copy(release / "stored/cpu-assignments.json", tmp_path))
    stored = json.loads(file.read_text())
    with locked(tmp_path) as state:
        assignments = state.load()
        state.clear()
        state.save(assignments)
    assert list(lost(stored["pods"], json.loads(file.read_text())["pods"])) == []
