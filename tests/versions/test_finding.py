"""Where the version comes from, and what is said of input that does not suit it."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.errors import InputError
from kubestow.api.versions import RELEASES, Version, features_of, parse_version, required_version
from kubestow.cli import main
from kubestow.manifests import from_objects, load
from kubestow.manifests.snapshot_file import SnapshotFile, encoded
from tests.compare.dice import thing
from tests.objects import NOW, node, pod


def running(name, kubelet):
    found = node(name)
    found["status"]["nodeInfo"] = {"kubeletVersion": kubelet}
    return found


def run(objects, *arguments):
    return CliRunner().invoke(main, [*arguments, "-"], input=json.dumps(objects))


MIXED = [running("a", "v1.9.0"), running("b", "v1.35.2-eks-1a2b3c"), running("c", "unknown"), pod("p")]


@pytest.mark.parametrize("command", ["plan", "explain", "capacity --pod p", "drain --node a"])
def test_every_command_shows_the_version(command):
    def version(objects, *flags):
        return json.loads(run(objects, *command.split(), "-o", "json", *flags).stdout)["kubernetesVersion"]

    assert version(MIXED) == "1.35"
    assert version(MIXED, "--kubernetes-version", "v1.33.4") == "1.33"
    assert version([node("a"), pod("p")]) == "1.34"
    assert "Kubernetes 1.35\n" in run(MIXED, *command.split()).stdout
    assert "Kubernetes 1.34 (assumed" in run([node("a"), pod("p")], *command.split()).stdout


@pytest.mark.parametrize("text", ["latest", "1", "36", "2.0", "1.x"])
def test_a_bad_version_is_a_usage_error(text):
    result = run(MIXED, "plan", "--kubernetes-version", text)
    assert (result.exit_code, "is not a Kubernetes version" in result.stderr) == (2, True)


@given(st.text("v1.-+36 ٣\n", max_size=12))
def test_any_text_is_a_version_or_an_input_error(text):
    try:
        version = required_version(text)
    except InputError:
        return
    assert parse_version(str(version)) == version


def test_a_snapshot_keeps_the_servers_version_and_the_user_outranks_it(tmp_path):
    (file := tmp_path / "saved.json").write_bytes(b"".join(encoded(SnapshotFile(NOW, [], [], version=Version(1, 37)))))
    (nodes := tmp_path / "nodes.json").write_text(json.dumps(MIXED))
    assert load([file, nodes]).version == (1, 37)
    assert load([file, nodes], kubernetes_version="1.36").version == (1, 36)


@pytest.mark.parametrize(("version", "nearest"), [("1.29", min(RELEASES)), ("1.40", max(RELEASES))])
def test_a_version_outside_the_table_gets_the_nearest_rules_and_a_warning(version, nearest):
    cluster = from_objects([running("a", f"v{version}.1")])
    assert cluster.features == features_of(nearest)
    assert cluster.warnings == [f"Kubernetes {version} is not modelled, so the rules of {nearest} are used"]


def test_the_first_row_names_every_feature():
    assert features_of(max(RELEASES)).keys() == RELEASES[min(RELEASES)].keys()


def restarting():
    found = pod("p")
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}}
    found["spec"]["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [rule]}
    return found


def slice_with(**device):
    spec = {"driver": "a.example.com", "nodeName": "a", "pool": {"name": "a"}, "devices": [{"name": "d", **device}]}
    return thing("resource.k8s.io/v1", "ResourceSlice", "s", spec=spec)


@pytest.mark.parametrize(
    "later",
    [
        restarting(),
        pod("p", volumes=[{"name": "model", "image": {"reference": "model:1"}}]),
        thing("storage.k8s.io/v1", "CSIDriver", "d", spec={"preventPodSchedulingIfMissing": True}),
        thing("resource.k8s.io/v1", "DeviceClass", "c", spec={"extendedResourceName": "nvidia.com/gpu"}),
        slice_with(taints=[{"key": "broken", "effect": "NoSchedule"}]),
        slice_with(allowMultipleAllocations=True),
    ],
)
def test_without_a_version_a_later_feature_names_the_flag(later):
    [warning] = from_objects([node("a"), later]).warnings
    assert "--kubernetes-version" in warning
    assert from_objects([node("a"), later], kubernetes_version="1.37").warnings == []


def test_a_comparing_toleration_is_planned_and_its_gate_is_named():
    file = str(Path(__file__).with_name("toleration.json"))
    gate = "TaintTolerationComparisonOperators=true"
    for flags, warnings in ((), 1), (("--feature-gates", gate), 0):
        document = json.loads(CliRunner().invoke(main, ["plan", file, "-o", "json", *flags]).stdout)
        assert [each["node"] for each in document["pods"]] == ["n1"]
        assert [gate in each for each in document["warnings"]] == [True] * warnings


def test_a_later_versions_field_is_no_misspelling():
    later = pod("p", evictionResponders=[{"name": "example.com/migrate"}])
    later["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": "/v", "bindMountOptions": ["noexec"]}]
    [warning] = from_objects([node("a", spec={"podPreemptionPolicy": {}}), later]).warnings
    assert "bindMountOptions is not modelled" in warning
