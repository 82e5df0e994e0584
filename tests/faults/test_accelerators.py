"""TPUs, Neuron devices, passed-through GPUs and what the user names are accelerators, as GPUs are."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubestow.api.gpus import gpu_count, is_gpu, set_accelerators
from kubestow.api.quantity import quantity
from kubestow.autoscaler.health import unready_nodes
from kubestow.cli import main
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.manifests import from_objects
from tests.objects import NOW, node

TPU_JOB = Path(__file__).parent / "data/clusters/tpu-job-scale-down.yaml"
KNOWN = [
    "google.com/tpu",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neuroncore",
    "nvidia.com/pgpu",
    "nvidia.com/GH100_H100_SXM5_80GB",
    "example.com/gpu",
]


@pytest.fixture(autouse=True)
def _forget_the_flag():
    yield
    set_accelerators(())


def holds(resource, *flags):
    arguments = ["plan", "-", "--infer-groups", "--scale-down", "--allow-inexact", f"--now={NOW.isoformat()}", "-ojson"]
    result = CliRunner().invoke(main, [*arguments, *flags], TPU_JOB.read_text().replace("google.com/tpu", resource))
    return json.dumps(json.loads(result.stdout)["scaleDown"])


@pytest.mark.parametrize("resource", KNOWN)
def test_a_node_whose_accelerators_are_busy_stays(resource):
    assert "its GPUs are 100% in use" in holds(resource)
    assert "RunningGpuJob" in holds(resource, "--scale-down-gpu-utilization-threshold=1")


def test_the_user_names_further_accelerators():
    assert "100% in use" in holds("example.com/npu-2", "--accelerator=example.com/npu-*")
    assert "100% in use" not in holds("example.com/npu-2")


@pytest.mark.parametrize("command", ["plan", "scheduler", "extender", "autoscaler"])
def test_a_name_that_is_no_resource_is_refused(command):
    result = CliRunner().invoke(main, [command, "--accelerator=cpu"])
    assert result.exit_code == 2 and "'cpu' is neither a resource" in result.stderr


@pytest.mark.parametrize("resource", KNOWN)
def test_a_labelled_node_is_ready_once_it_has_its_accelerators(resource):
    nodes = [node(f"has-{count}", labels={"accelerator": "x"}, extra={resource: count}) for count in (0, 4)]
    assert unready_nodes(NodeGroups(from_objects(nodes), ScalingOptions(now=NOW))) == {"has-0"}


def test_other_devices_are_not_accelerators():
    assert not any(map(is_gpu, ["nvidia.com/hostdev", "nvidia.com/GH100_H100_NVSwitch", "vpc.amazonaws.com/efa"]))


def test_devices_that_are_offered_under_several_names_count_once():
    offered = {"neuron": 16, "neurondevice": 16, "neuroncore": 32}
    assert gpu_count({f"aws.amazon.com/{name}": quantity(count) for name, count in offered.items()}) == 16
