"""Tags and user data, as people write them."""

import base64
import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.api.meta import convert, to_builtins
from kubestow.api.node_group import NodeTemplate
from kubestow.autoscaler.provider import GroupOptions
from kubestow.autoscaler.providers.aws.launches import Ec2Launch
from kubestow.autoscaler.providers.aws.objects import LaunchData
from kubestow.autoscaler.providers.aws.tags import TemplateTags
from kubestow.autoscaler.providers.aws.templates import template_of
from kubestow.engine.scaling.catalog.built_in import built_in
from tests.autoscaler.aws.account import TEMPLATE, node_config
from tests.lab import pinning, size

GPU, EFA = "nvidia.com/gpu", "vpc.amazonaws.com/efa"
SCRIPT = """#!/bin/bash
# --node-labels=old=label
/etc/eks/bootstrap.sh lab --kubelet-extra-args "--node-labels=pool=gpu,id=${ID} \\
  --register-with-taints=gpu=true:NoSchedule --cpu-manager-policy=static --topology-manager-policy=single-numa-node"
"""


def template(user_data=b"", tags=None, kind="p5.48xlarge", **data):
    text = user_data if isinstance(user_data, str) else base64.b64encode(user_data).decode()
    launch = Ec2Launch(convert({"UserData": text, **data}, LaunchData), built_in().types.get(kind))
    tags = TemplateTags({TEMPLATE + key: value for key, value in (tags or {}).items()}, GroupOptions())
    return template_of([launch], None, tags, ["us-east-1a"], "us-east-1")


def zones(made):
    return [{each.name: each.capacity.value for each in zone.resources} for zone in made.topology.zones]


def test_a_scripts_flags_count_and_its_variables_and_comments_do_not():
    made = template(SCRIPT.encode())
    assert {"pool", "id", "old"} & made.node.labels.keys() == {"pool"}
    assert [str(each) for each in made.node.spec.taints] == ["gpu=true:NoSchedule"]
    assert zones(made) == [{"cpu": 96, GPU: 4}] * 2


@pytest.mark.parametrize("text", [SCRIPT, base64.b64decode(node_config(pinning())).decode()], ids=["script", "nodeadm"])
def test_user_data_gives_the_same_however_it_was_saved(text):
    clean = template(text.encode())
    saved = [text.replace("\n", "\r\n").encode(), text.encode("utf-8-sig"), gzip.compress(text.encode())]
    assert clean.topology and [template(each) for each in saved] == [clean] * 3


def test_without_a_policy_no_topology_is_made_up():
    assert template(b"#!/bin/bash\n/etc/eks/bootstrap.sh lab").topology is None


def test_the_launch_templates_interfaces_and_cpu_options_count():
    made = template(
        SCRIPT.encode(), NetworkInterfaces=[{"InterfaceType": "efa"}] * 32, CpuOptions={"ThreadsPerCore": 1}
    )
    assert zones(made) == [{"cpu": 48, GPU: 4, EFA: 16}] * 2
    fewer = template(SCRIPT.encode(), CpuOptions={"CoreCount": 12, "ThreadsPerCore": 2})
    assert (fewer.node.capacity["cpu"].value, fewer.topology) == (24, None)


def test_bottlerockets_second_volume_holds_the_containers():
    volumes = [{"DeviceName": f"/dev/xvd{name}", "Ebs": {"VolumeSize": gib}} for name, gib in (("a", 4), ("b", 50))]
    node = template(b"[settings.kubernetes]\nmax-pods = 30\n", BlockDeviceMappings=volumes).node
    assert (node.capacity["ephemeral-storage"].value, node.capacity["pods"].value) == (50 << 30, 30)


def test_tags_outrank_the_type_and_stand_in_for_one_that_is_chosen_by_attributes():
    made = template(SCRIPT.encode(), {f"resources/{GPU}": "0", "label/pool": "dra"})
    assert (GPU in made.node.allocatable, made.node.labels["pool"], zones(made)[0]) == (False, "dra", {"cpu": 96})
    assert template(kind=None) == NodeTemplate()
    assert (
        template(tags={"resources/cpu": "4", "resources/memory": "8Gi"}, kind=None).node.allocatable["cpu"].value == 4
    )


@pytest.mark.parametrize(
    "tag", [("resources/cpu", "-1"), ("resources/a", "1 GB"), ("autoscaling-options/scaledownunneededtime", "10")]
)
def test_a_bad_tag_is_named(tag):
    with pytest.raises(ValueError, match=f"tag {TEMPLATE}{tag[0]}: "):
        template(tags=dict([tag]))


NAMES = [
    "label/a",
    "taint/a",
    "taint/",
    "resources/cpu",
    f"resources/{GPU}",
    "autoscaling-options/maxnodeprovisiontime",
]
VALUES = st.sampled_from(["", "0", "3", "1e30", "500m", "1h", ":NoSchedule", "a:b:NoExecute", "$X"]) | st.text(
    max_size=8
)
FLAGS = ["max-pods", "pods-per-core", "reserved-cpus", "kube-reserved", "node-labels", "register-with-taints"]


@settings(max_examples=size(40, 2000))
@given(st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=2), st.dictionaries(st.sampled_from(FLAGS), VALUES))
def test_any_tags_and_flags_give_a_template_that_can_be_stored_or_a_value_error(tags, flags):
    text = SCRIPT + " ".join(f"--{flag}={value}" for flag, value in flags.items())
    try:
        made = template(text.encode(errors="replace"), tags)
    except ValueError:
        return
    assert convert(to_builtins(made), NodeTemplate) == made
