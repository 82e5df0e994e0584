"""Reasons are true of every node that they count, and advice can be followed."""

from collections import Counter

import pytest

from tests.faults.gate_support import DATA, EKS, E, answer, run, words
from tests.objects import node, pod


def tainted(name, *keys, **more):
    return node(name, spec={"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]}, **more)


def advice(*objects):
    return answer("explain", objects=list(objects))["pods"][0]["advice"]


def test_nodes_that_lack_gpus_are_not_said_to_lack_cpus():
    small = next(
        each
        for each in answer("plan", E, EKS / "q1.yaml")["pods"]
        if each["name"].startswith("small") and not each["node"]
    )
    counts = Counter()
    for each in small["obstacles"]:
        counts.update(dict.fromkeys(each["reason"].split(", "), each["nodes"]))
    assert all(f" {count} {reason}" in small["message"] for reason, count in counts.items())
    assert "(and 29 more nodes): needs 4 cpu" not in words(run("plan", E, EKS / "q1.yaml"))


def test_each_taint_and_each_unmet_label_counts_its_own_nodes():
    objects = [tainted("a", "x"), tainted("b", "x"), tainted("c", "y"), node("d", labels={"k": "1"}), node("e")]
    [found] = answer("explain", objects=[*objects, pod("p", nodeSelector={"k": "1", "l": "1"})])["pods"]
    assert {each["detail"]: each["nodes"] for each in found["obstacles"]} == {
        "is tainted x:NoSchedule": 2,
        "is tainted y:NoSchedule": 1,
        "does not meet l=1": 1,
        "does not meet k=1 and l=1": 1,
    }


def test_a_pod_that_wants_a_gpu_is_advised_about_nodes_that_have_one():
    objects = [node("cpu"), tainted("gpu", "x", gpus=1), pod("p", gpus=1)]
    assert advice(*objects) == ["on gpu: tolerate x:NoSchedule"]
    assert advice(*objects, pod("q", gpus=1, on="gpu")) == ["on gpu: tolerate x:NoSchedule; and free 1 nvidia.com/gpu"]


def test_advice_is_not_to_tolerate_an_outage_or_to_move_a_daemon():
    assert "tolerate" not in advice(tainted("a", "node.kubernetes.io/not-ready"), pod("p"))[0]
    assert advice(node("a", cpu=4), pod("d", 1, on="a", owner="DaemonSet"), pod("p", 4)) == [
        "on a: ask for at most 3 cpu"
    ]


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ((DATA / "clusters" / "describe-node.yaml").read_text(), "nodes,pods"),
        ("$ kubectl describe pod web\nName:         web\nNamespace:    app\nNode:         a/10.0.0.1\n", "pods"),
        ("```\nNAME   STATUS   ROLES    AGE   VERSION\na      Ready    <none>   4h    v1.34.1\n```\n", "nodes,pods"),
        ("web-1   1/1   Running   0   4h\n", "pods"),
        ("Allocated resources:\n  cpu   100m (5%)\n", "nodes,pods"),
    ],
)
def test_pasted_output_is_refused_with_the_command_to_run(text, kinds):
    result = run("plan", text=text)
    assert (result.exit_code, f"`kubectl get {kinds} -A -o json`" in result.stderr) == (2, True)
