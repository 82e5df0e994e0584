import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

import kubestow
from kubestow.api.kind import ReadBy
from kubestow.api.pod_traits import AUTOSCALER
from kubestow.cli import main
from kubestow.manifests import load
from kubestow.manifests.annotations import KEPT, kept
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.reader import Reader
from kubestow.manifests.registry import Registry, read_by
from kubestow.manifests.snapshot_file import FORMAT_VERSION, SnapshotFile, encoded
from kubestow.manifests.warnings import Warnings
from tests import objects

ROOT = Path(__file__).parents[2]
VERSION_1 = Path(__file__).with_name("snapshot-v1.json")
"""Written by the first release. Never change it."""


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def stored(path):
    store = Store()
    Reader(store, Warnings(), Registry()).read_paths([path])
    return [(kind, found) for kind, _, found in store]


def test_a_snapshot_of_version_1_still_gives_its_answers():
    plan = json.loads(run("plan", VERSION_1, "-o", "json").stdout)
    placed = {pod["name"]: (pod["node"], pod["numa"]) for pod in plan["pods"] if not pod["name"].startswith("old")}
    assert placed == {"fits": ("a", {"main": [0]}), "too-wide": (None, {})}
    assert any("nodegroups.kubestow.io: not installed" in each for each in plan["warnings"])
    cluster = load([VERSION_1])
    assert cluster.pdbs["default/guard"].status.disruptions_allowed == 0
    assert cluster.controllers["ReplicationController/default/old"].selector.match_labels == {"app": "old"}


@pytest.mark.parametrize("path", [VERSION_1, ROOT / "examples/gpu-cluster"], ids=["every shape", "the example"])
def test_what_is_written_is_read_back(path, tmp_path):
    before = stored(path)
    (file := tmp_path / "saved").write_bytes(b"".join(encoded(SnapshotFile(objects.NOW, before, ["a gap"]))))
    assert stored(file) == before
    assert (load([file]).time, load([file]).warnings[0]) == (objects.NOW, "a gap")


def test_the_clock_of_a_snapshot_is_the_time_that_it_was_taken():
    header = {"apiVersion": "kubestow.io/v1alpha1", "kind": "Snapshot", "formatVersion": 1, "time": objects.ago()}
    starting = objects.node("a", ready="False", created=objects.ago(minutes=1))
    text = json.dumps([header, starting, objects.pod("p")])
    later = datetime(2027, 1, 1, tzinfo=UTC).isoformat()
    upcoming = [json.loads(run("plan", "-", "-o", "json", *now, stdin=text).stdout) for now in ([], ["--now", later])]
    assert [each["upcomingNodes"] for each in upcoming] == [["a"], []]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('Version":1', f'Version":{FORMAT_VERSION + 1},"time":5', 1), "upgrade kubestow"),
        (lambda text: text.replace('"formatVersion":1,', ""), "the snapshot is damaged"),
        (lambda text: text[: text.rindex(",\n")], "cut off"),
    ],
)
def test_a_newer_or_damaged_snapshot_is_rejected(damage, message):
    result = run("plan", "-", stdin=damage(VERSION_1.read_text()))
    assert result.exit_code == 2 and message in result.stderr


def test_every_annotation_that_the_engine_reads_is_kept():
    engine = Path(kubestow.__file__).with_name("engine")
    readers = [text for file in engine.rglob("*.py") if ".annotations" in (text := file.read_text())]
    source = (
        "".join(readers).replace("{AUTOSCALER}", AUTOSCALER).replace("{_SAFE_TO_EVICT}", f"{AUTOSCALER}safe-to-evict")
    )
    keys = set(re.findall(r'"([a-z0-9.-]+\.(?:io|sh|com)/[\w.-]+)"', source))
    labels = {key for key in keys if key.startswith("node-role.")}
    assert len(keys) > 10 and kept(dict.fromkeys([*keys, "note"], "")).keys() == keys - labels


def test_every_kind_but_three_is_read_from_a_live_cluster():
    assert [kind.name for kind in Registry().kinds.values() if kind not in read_by(ReadBy.PLANNER)] == [
        "CronJob",
        "ComputeDomain",
        "ClusterConfig",
    ]


def test_usage_errors_come_before_any_cluster_is_read(tmp_path):
    missing = tmp_path / "none"
    assert "add --live" in run("plan", VERSION_1, "--kubeconfig", missing).stderr
    result = run("snapshot", missing / "cluster.json", "--kubeconfig", missing)
    assert result.exit_code == 2 and "cluster.json: No such file or directory" in result.stderr


class Pinned(kubestow.Plugin):
    name, reads_annotations = "Pinned", ("example.com/node",)

    def pre_enqueue(self, pod):
        return pod.pod.metadata.annotations.get("example.com/node")


def dropped_annotations(cluster):
    plan = kubestow.Planner(cluster, kubestow.Handle(plugins=[Pinned()])).plan()
    return [each for each in plan.warnings if "example.com/node" in each]


def test_a_plugin_that_reads_a_dropped_annotation_gets_a_warning(tmp_path):
    assert "karpenter.sh/do-not-disrupt" in load(VERSION_1).kept_annotations
    assert dropped_annotations(load(VERSION_1))
    assert not dropped_annotations(load(ROOT / "examples/gpu-cluster"))
    for keys, warned in ((KEPT, True), (KEPT | {"example.com/node"}, False)):
        snapshot = SnapshotFile(objects.NOW, stored(VERSION_1), [], keys)
        (file := tmp_path / "saved").write_bytes(b"".join(encoded(snapshot)))
        for cluster in (load(file), load([], over=snapshot)):
            assert (cluster.kept_annotations, bool(dropped_annotations(cluster))) == (keys, warned)
    assert dropped_annotations(load([VERSION_1, file]))


def test_objects_are_written_as_the_first_release_wrote_them():
    written = b"".join(encoded(SnapshotFile(objects.NOW, stored(VERSION_1), [])))
    # msgspec omits a default by identity, and whether this string is interned depends on what the process has read.
    default = b'"schedulerName":"default-scheduler",'
    new, old = (text.replace(default, b"").splitlines()[2:] for text in (written, VERSION_1.read_bytes()))
    assert new == old


@pytest.mark.parametrize("key", ["", "a,b", "kubectl.kubernetes.io/last-applied-configuration"])
def test_an_annotation_that_cannot_be_kept_is_a_usage_error(key, tmp_path):
    result = run("snapshot", "--keep-annotation", key, "--kubeconfig", tmp_path / "none")
    assert result.exit_code == 2 and "--keep-annotation" in result.stderr
