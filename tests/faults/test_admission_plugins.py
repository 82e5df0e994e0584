"""The admission plugins of managed clusters."""

import json

import pytest
import yaml

from tests.faults.gate_support import DATA, EKS, E, answer, run
from tests.manifests.builders import make
from tests.objects import node, pod

GKE = DATA / "clusters" / "gke-gpu-auto-toleration.yaml"
NOW = ["--now", "2026-01-01T12:00:00Z"]
TAINTED = {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}
AKS = {"kubernetes.azure.com/cluster": "c"}


def nodes_of(*arguments, **stdin):
    return [each["node"] for each in answer("plan", *arguments, **stdin)["pods"]]


def namespace(**annotations):
    return make(
        "Namespace",
        "default",
        {"annotations": {f"scheduler.alpha.kubernetes.io/{key}": value for key, value in annotations.items()}},
    )


def test_gke_and_eks_add_the_gpu_toleration():
    assert nodes_of(GKE, "--infer-groups", *NOW) == ["gpu-1"]
    assert answer("explain", GKE, "--pod", "app/infer", *NOW)["pods"][0]["best"] == "gpu-1"
    assert answer("explain", E, EKS / "ert.yaml", "--pod", "no-toleration")["pods"][0]["best"]
    assert run("plan", E, EKS / "ert.yaml").exit_code == 0
    assert nodes_of(GKE, "--disable-admission-plugins", "ExtendedResourceToleration") == [None]


def test_a_stored_pod_shows_the_plugin_without_a_platform():
    objects = list(yaml.safe_load_all(GKE.read_text()))
    objects[0]["metadata"]["labels"] = {}
    assert nodes_of(objects=objects) == ["gpu-1"]
    objects[1]["spec"]["template"]["spec"]["tolerations"] = objects[2]["spec"]["tolerations"]
    assert nodes_of(objects=objects) == [None]


def test_flags_enable_plugins_and_refuse_unknown_ones():
    objects = [node("a", gpus=1, spec=TAINTED), pod("p", gpus=1)]
    assert nodes_of(objects=objects) == [None]
    assert nodes_of("--enable-admission-plugins", "NodeRestriction,ExtendedResourceToleration", objects=objects) == [
        "a"
    ]
    result = run("plan", "--enable-admission-plugins", "PodNodeSelecter", objects=objects)
    assert (result.exit_code, "did you mean PodNodeSelector?" in result.stderr) == (2, True)


def test_openshift_adds_the_project_selector():
    found = answer("capacity", DATA / "clusters" / "namespace-node-selector.yaml", "--pod", "app/small", *NOW)
    assert {each["name"]: each["count"] for each in found["nodes"]} == {"worker-1": 3, "worker-2": 0}


@pytest.mark.parametrize(("labels", "chosen"), [(AKS, "small"), ({}, "big")])
def test_a_namespace_selector_is_applied_or_named(labels, chosen):
    objects = [node("big", cpu=64, labels=labels), node("small", cpu=1, labels={"team": "x"}), pod("p")]
    plan = answer("plan", objects=[*objects, namespace(**{"node-selector": "team=x"})])
    assert (plan["pods"][0]["node"], "PodNodeSelector" in str(plan["warnings"])) == (chosen, not labels)


def test_a_namespace_adds_and_limits_tolerations():
    objects = [node("a", labels=AKS, spec=TAINTED), pod("p", owner=None)]
    objects[1]["metadata"].pop("uid", None)
    tolerations = json.dumps([{"key": "nvidia.com/gpu", "operator": "Exists"}])
    assert nodes_of(objects=[*objects, namespace(defaultTolerations=tolerations)]) == ["a"]
    result = run("plan", objects=[*objects, namespace(tolerationsWhitelist=tolerations)])
    assert (result.exit_code, "lacks node.kubernetes.io/not-ready" in result.stderr) == (2, True)
