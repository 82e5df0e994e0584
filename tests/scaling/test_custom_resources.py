import pytest

from kubestow import NodeInfo
from kubestow.api.dra import ResourceSlice
from kubestow.api.meta import convert
from kubestow.engine.scaling.custom_resources import (
    RESOURCE_NOT_READY,
    Combined,
    CustomResources,
    UnknownTarget,
    default_custom_resources,
    without_unready,
)
from kubestow.testing import make_node

GKE = {"cloud.google.com/gke-accelerator": "l4"}
DEFAULT = default_custom_resources()


def info(resources=None, labels=None, slices=(), name="n"):
    return NodeInfo(make_node(name, resources, labels=labels), slices)


def gpu_slice(of=1):
    spec = {
        "driver": "gpu.nvidia.com",
        "pool": {"name": "p", "resourceSliceCount": of},
        "devices": [{"name": "a"}, {"name": "b"}],
    }
    return convert({"spec": spec}, ResourceSlice)


ROWS = {
    "no label": (info(), None, [], []),
    "ready": (info({"nvidia.com/gpu": 2}, GKE), None, [], [("l4", 2)]),
    "empty label, AMD": (info({"amd.com/gpu": 1}, {"k8s.amazonaws.com/accelerator": ""}), None, [], [("", 1)]),
    "Gaudi": (info({"habana.ai/gaudi": 8}, {"cluster-api/accelerator": "g"}), None, [], [("g", 8)]),
    "MIG only": (info({"nvidia.com/gpu": 0, "nvidia.com/mig-3g.40gb": 2}, GKE), None, [], [("l4", 2)]),
    "shared only": (info({"nvidia.com/gpu.shared": 8}, GKE), None, [], [("l4", 8)]),
    "from the template": (info(labels=GKE), info({"nvidia.com/gpu": 4}), ["GPUs", "nvidia.com/gpu"], [("l4", 4)]),
    "template has none": (info(labels=GKE), info(), ["GPUs"], []),
    "by DRA": (info(labels=GKE | {"cloud.google.com/gke-gpu-dra-driver": "true"}), None, [], []),
    "slices there": (info(labels=GKE, slices=[gpu_slice()]), info(slices=[gpu_slice()]), [], [("l4", 2)]),
    "pool incomplete": (info(slices=[gpu_slice(of=2)]), info(slices=[gpu_slice()]), ["devices of gpu.nvidia.com"], []),
    "promised device": (info(), info({"amd.com/sev-snp": 1}), ["amd.com/sev-snp"], []),
}


@pytest.mark.parametrize(("node", "template", "missing", "targets"), ROWS.values(), ids=ROWS)
def test_readiness_and_targets(node, template, missing, targets):
    assert (DEFAULT.missing(node, template), DEFAULT.targets(node, template)) == (missing, targets)


def test_a_labelled_node_without_gpus_or_group_has_no_known_target():
    with pytest.raises(UnknownTarget):
        DEFAULT.targets(info(labels=GKE), None)


def test_only_ready_nodes_are_judged_again_and_the_input_is_not_changed():
    fine, bare, down = info(name="fine"), info(labels=GKE, name="bare"), info(labels=GKE, name="down")
    every, ready = without_unready(DEFAULT, [bare, fine, down], [bare, fine], lambda node: None)
    assert (every[1:], ready) == ([fine.node, down.node], [fine.node])
    assert [(each.type, each.status, each.reason) for each in every[0].status.conditions] == [
        ("Ready", "False", RESOURCE_NOT_READY)
    ]
    assert bare.node.status.conditions[0].status == "True"


def test_clean_up_reaches_each_part():
    cleaned = []

    class Own(CustomResources):
        def clean_up(self):
            cleaned.append(self)

    Combined(Own(), DEFAULT, Own()).clean_up()
    assert len(cleaned) == 2
