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
from kubestow.cli import main
from tests.autoscaler.cloud import CAPACITY, CAPI, sized

OPTION = f"{CAPI}/autoscaling-options-"
KEYS = ["cpu", "memory", "ephemeral-disk", "maxPods", "gpu-type", "gpu-count", "labels", "taints", "dra-driver"]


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
        (["--cloud-provider=aws"], "there is no provider 'aws'; installed are clusterapi, externalgrpc"),
        (["--cloud-provider=clusterapi", "--scan-interval=0"], "at least 100ms"),
        (["--cloud-provider=clusterapi", "--scale-down-unneeded-time=10"], "write a duration"),
    ],
)
def test_bad_flags_are_rejected(flags, want):
    result = CliRunner().invoke(main, ["autoscaler", *flags])
    assert (result.exit_code, want in result.output) == (2, True)
