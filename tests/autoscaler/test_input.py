from contextlib import suppress
from datetime import timedelta

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.meta import convert, to_builtins
from kubestow.autoscaler.provider import GroupOptions, find_provider
from kubestow.autoscaler.providers.clusterapi.annotations import Annotations
from kubestow.autoscaler.providers.clusterapi.objects import InfrastructureStatus, Scalable
from kubestow.autoscaler.providers.externalgrpc import cloud_pb2 as wire
from kubestow.autoscaler.providers.externalgrpc import provider as externalgrpc
from kubestow.cli import main
from tests.autoscaler.cloud import CAPACITY, CAPI, sized

OPTION = f"{CAPI}/autoscaling-options-"
KEYS = ["cpu", "memory", "ephemeral-disk", "maxPods", "gpu-type", "gpu-count", "labels", "taints", "dra-driver"]
KEYS += ["csi-driver"]


def read(annotations):
    found = Annotations(convert({"metadata": {"annotations": annotations}}, Scalable), CAPI)
    return found.sizes(), found.options(GroupOptions()), to_builtins(found.template(InfrastructureStatus()))


def test_cluster_autoscalers_annotations_keep_their_meaning():
    hints = {"cpu": "8", "memory": "32G", "gpu-count": "2", "dra-driver": "gpu.example.com", "labels": "a=b, c="}
    hints |= {"taints": "gpu=yes:NoExecute,spot:PreferNoSchedule", "maxPods": "30"}
    annotations = {CAPACITY + key: value for key, value in hints.items()} | {f"{OPTION}scaledownunneededtime": "1h30m"}
    sizes, options, template = read(annotations | sized(1, 5))
    assert (sizes, options) == ((1, 5), GroupOptions(unneeded_time=timedelta(minutes=90)))
    assert template["node"] == {
        "metadata": {"labels": {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "a": "b", "c": ""}},
        "spec": {
            "taints": (
                {"key": "gpu", "value": "yes", "effect": "NoExecute"},
                {"key": "spot", "effect": "PreferNoSchedule"},
            )
        },
        "status": {"capacity": {"cpu": "8", "memory": "32G", "pods": "30"}},
    }
    assert [each["name"] for each in template["resourceSlices"][0]["spec"]["devices"]] == ["gpu-0", "gpu-1"]


def test_empty_annotations_are_absent_and_newer_ones_are_read():
    empty = {CAPACITY + key: "" for key in KEYS}
    hints = {f"{CAPACITY}cpu": "8", f"{CAPACITY}memory": "32G", f"{CAPACITY}csi-driver": "ebs=25, efs=0"}
    _, options, template = read(empty | hints | {f"{OPTION}maxnodestartuptime": "20m"})
    assert options.startup_time == timedelta(minutes=20)
    assert template["csiNode"]["spec"]["drivers"] == (
        {"name": "ebs", "allocatable": {"count": 25}},
        {"name": "efs", "allocatable": {}},
    )


def test_a_machine_templates_taints_count_and_the_annotations_outrank_them():
    taints = [{"key": key, "value": "spec", "effect": "NoSchedule", "propagation": "Always"} for key in "ab"]
    hints = {f"{CAPACITY}cpu": "8", f"{CAPACITY}memory": "32G", f"{CAPACITY}taints": "b=hint:NoSchedule"}
    found = convert({"metadata": {"annotations": hints}, "spec": {"template": {"spec": {"taints": taints}}}}, Scalable)
    node = Annotations(found, CAPI).template(InfrastructureStatus()).node
    assert list(map(str, node.spec.taints)) == ["a=spec:NoSchedule", "b=hint:NoSchedule"]


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({}, (600, 900)),
        ({"scaleDownUnneededDuration": {}, "MaxNodeProvisionDuration": {}}, (0, 900)),
        ({"scaleDownUnneededTime": {}, "MaxNodeProvisionTime": {"duration": 10**9}}, (0, 1)),
        ({"scaleDownUnneededDuration": {"seconds": -1}}, (600, 900)),
    ],
)
def test_externalgrpc_tells_a_duration_of_zero_from_none(fields, want):
    options = externalgrpc._decode_options(wire.NodeGroupAutoscalingOptions(**fields), GroupOptions())
    assert (options.unneeded_time.total_seconds(), options.provision_time.total_seconds()) == want


@pytest.mark.parametrize(("state", "want"), [(1, "unregistered"), (2, "create-error")])
def test_externalgrpc_counts_an_error_only_while_creating_and_says_why_a_machine_has_no_node(state, want):
    instance = wire.Instance(id="a", status={"instanceState": state, "errorInfo": {"errorCode": "OutOfStock"}})
    node = externalgrpc._fake_node(externalgrpc._machine(instance, {}))
    assert node.annotations == {"k8s.io/cluster-autoscaler/fake-node-reason": want}


@pytest.mark.parametrize(
    "annotations",
    [
        sized(3, 2),
        sized(0, "-1"),
        {f"{CAPACITY}memory": "16GB"},
        {f"{CAPACITY}taints": "gpu=yes"},
        {f"{CAPACITY}labels": "gpu"},
        {f"{OPTION}scaledownutilizationthreshold": "nan"},
        {f"{OPTION}maxnodeprovisiontime": "15"},
    ],
)
def test_a_bad_annotation_is_named(annotations):
    with pytest.raises(ValueError, match=list(annotations)[-1]):
        read(annotations)


@given(st.dictionaries(st.sampled_from([CAPACITY + key for key in KEYS]), st.text("0123456789=,:aGi-", max_size=8)))
def test_any_annotations_give_a_whole_template_or_a_value_error(annotations):
    with suppress(ValueError):
        node = read(annotations)[2].get("node")
        assert not node or {"cpu", "memory"} <= node["status"]["capacity"].keys()


def test_another_package_can_add_a_provider(tmp_path, monkeypatch):
    (tmp_path / "acme_cloud.py").write_text("def connect(settings): return 'acme'\n")
    (info := tmp_path / "acme_cloud-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme-cloud\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kubestow.providers]\nacme = acme_cloud:connect\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_provider("acme")(None) == "acme"


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        (["--cloud-provider=gce"], "there is no provider 'gce'; installed are aws, clusterapi, externalgrpc"),
        (["--cloud-provider=clusterapi", "--scan-interval=0"], "at least 100ms"),
        (["--cloud-provider=clusterapi", "--scale-down-unneeded-time=10"], "write a duration"),
    ],
)
def test_bad_flags_are_rejected(flags, want):
    result = CliRunner().invoke(main, ["autoscaler", *flags])
    assert (result.exit_code, want in result.output) == (2, True)
