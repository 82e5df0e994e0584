"""Exit status 0 means yes, and what was not judged is in the answer."""

import json

import pytest

from tests.faults.gate_support import EKS, E, answer, run, words
from tests.manifests.builders import make, workload
from tests.objects import budget, group, node, pod

TEMPLATE = {"template": {"spec": {"containers": [{"name": "c", "image": "x"}]}}}


def other(kind, api_version="ml.example.com/v1", meta=None, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", **(meta or {})}, "spec": spec}


@pytest.mark.parametrize("command", [["plan"], ["explain"], ["capacity", "--pod", "p"], ["drain", "--node", "a"]])
def test_every_answer_names_what_was_not_judged(command):
    objects = [node("a"), pod("p"), other("Trainer", **TEMPLATE), other("ConfigMap", "v1")]
    assert answer(*command, objects=objects)["ignored"] == [
        {"apiVersion": "ml.example.com/v1", "kind": "Trainer", "count": 1, "makesPods": True},
        {"apiVersion": "v1", "kind": "ConfigMap", "count": 1, "makesPods": False},
    ]
    result = run(*command, objects=objects)
    assert "Not judged: 1 Trainer (ml.example.com/v1, probably makes pods). Ignored: 1 ConfigMap." in words(result)
    assert (result.exit_code, run(*command, "--strict", objects=objects).exit_code) == (0, 1)


@pytest.mark.parametrize(
    ("ignored", "status"),
    [
        (other("Database", instances=3), 1),
        (other("Deploymnet", "apps/v1"), 1),
        (other("Pdo", "v1"), 1),
        (other("Deployment", "extensions/v1beta1"), 1),
        (other("Secret", "v1"), 0),
        (other("Certificate", "cert-manager.io/v1", secretName="tls"), 0),
        (other("ServiceMonitor", "monitoring.coreos.com/v1", selector={}), 0),
    ],
)
def test_only_kinds_that_may_matter_fail_the_gate(ignored, status):
    assert run("plan", "--fail-on", "unknown-kinds", objects=[node("a"), ignored]).exit_code == status


def test_a_snapshot_keeps_what_could_not_be_read():
    ignored = {"apiVersion": "v1", "kind": "Pod", "count": 2, "makesPods": True}
    header = {"apiVersion": "kubestow.io/v1alpha1", "kind": "Snapshot", "formatVersion": 1}
    header |= {"time": "2026-01-01T00:00:00Z", "ignored": [ignored | {"blocking": True}]}
    result = run("plan", "--strict", "-o", "json", objects=[header, node("a")])
    assert (result.exit_code, json.loads(result.stdout)["ignored"]) == (1, [ignored])


@pytest.mark.parametrize("name", ["lws-100", "keda", "kueue-suspended", "whatif-snn"])
def test_strict_does_not_pass_what_it_has_not_judged(name):
    assert run("plan", "--strict", E, EKS / f"{name}.yaml").exit_code == 1


def test_a_delete_hook_is_no_part_of_an_install():
    plan = answer("plan", E, EKS / "hook.yaml")
    assert "cleanup-0" not in [each["name"] for each in plan["pods"]]
    assert {"apiVersion": "batch/v1", "kind": "Job", "count": 1, "makesPods": False} in plan["ignored"]


@pytest.mark.parametrize(
    ("events", "pods"), [("test", 0), ("pre-rollback, post-delete", 0), ("pre-install", 1), ("test,post-upgrade", 1)]
)
def test_only_the_hooks_of_an_install_are_planned(events, pods):
    objects = [node("a"), workload("Job", meta={"annotations": {"helm.sh/hook": events}})]
    result = run("plan", "--strict", "-o", "json", objects=objects)
    assert (result.exit_code, len(json.loads(result.stdout)["pods"])) == (0, pods)


def test_victims_are_replaced_and_their_broken_budget_is_named():
    plan = answer("plan", E, EKS / "preempt.yaml")
    victims = sorted(victim["name"] for each in plan["pods"] for victim in each["victims"])
    assert victims
    assert sorted(each["replaces"] for each in plan["pods"] if "replaces" in each) == victims
    assert [(each["namespace"], each["name"]) for each in plan["brokenBudgets"]] == [("web", "api")]
    assert "PodDisruptionBudget web/api is broken" in words(run("plan", "--strict", E, EKS / "preempt.yaml"))


def preempting(*more):
    return [node("a", cpu=4), pod("low", 3, on="a", app="low"), pod("high", 4, priority=10), *more]


@pytest.mark.parametrize(
    ("objects", "flags", "status"),
    [
        (preempting(), [], 1),
        (preempting(node("b", cpu=3)), ["--fail-on", "pdb,scale-up"], 0),
        (preempting(node("b", cpu=3)), ["--fail-on", "preemption"], 1),
        (preempting(node("b", cpu=3), budget("low", 1)), ["--fail-on", "pdb"], 0),
        (preempting(node("b", cpu=3), budget("low", 0)), ["--fail-on", "pdb"], 1),
        (preempting(group("g", 2.5)), [], 0),
        (preempting(group("g", 2.5)), ["--fail-on", "scale-up"], 1),
        (preempting(group("g", 2.5)), ["--max-hourly-cost", "2.5"], 0),
        (preempting(group("g", 2.5)), ["--max-hourly-cost", "2.49"], 1),
        (preempting(group("g")), ["--max-hourly-cost", "1000"], 1),
        ([node("a"), group("g"), pod("p")], ["--max-hourly-cost", "0"], 0),
        ([node("a", gpus=1), pod("p", gpus=1)], ["--fail-on", "inexact"], 1),
        ([node("a")], ["--fail-on", "typo"], 2),
        ([node("a")], ["--max-hourly-cost", "nan"], 2),
    ],
)
def test_exit_status(objects, flags, status):
    assert run("plan", *flags, objects=objects).exit_code == status


def test_a_replacement_may_preempt_in_turn():
    objects = [node("a", cpu=4), node("b", cpu=3), node("c", cpu=2), pod("high", 4, priority=10)]
    objects += [pod("middle", 3, on="a", priority=5), pod("low", 2, on="b")]
    nodes = {each["name"]: each["node"] for each in answer("plan", objects=objects)["pods"]}
    assert nodes == {"high": "a", "middle-replacement": "b", "low-replacement": "c"}


def test_the_pods_of_missing_nodes_are_replaced():
    whole, partial = answer("plan", E), answer("plan", EKS / "eks-no-1b-nodes.json.gz")
    assert len(partial["pods"]) > len(whole["pods"])
    objects = [node("a"), pod("owned", on="gone"), pod("daemon", on="gone", owner="DaemonSet")]
    assert [(each["name"], each["node"]) for each in answer("plan", objects=objects)["pods"]] == [("owned", "a")]


POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers: [{name: c, image: x}]\n"
NODE = f"{json.dumps(node('a'))}\n---\n"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (POD + "  containers: [{name: d, image: x}]\n", "duplicate key containers"),
        (POD.replace("Pod", "pod"), "v1 pod is ignored"),
        (POD.replace("name: p", "name: My_Pod"), "My_Pod"),
        (POD.replace("name: c", "name: Main"), "containers[0].name"),
        (POD.replace("name: p", "name: p, labels: {a: b+c}"), "labels[a]"),
        (POD.replace("image: x", "resouces: {}"), "resouces"),
        (json.dumps(workload("Job", "j" * 64)), "longer than 63"),
    ],
)
def test_a_mistake_is_named_and_fails_strict(text, named):
    result = run("plan", text=NODE + text)
    assert (result.exit_code, named in result.stderr) == (0, True)
    assert run("plan", "--strict", text=NODE + text).exit_code == 1


def test_a_key_may_override_a_merged_one():
    text = POD.replace("name: p", "name: p, annotations: &a {x: b}, labels: {<<: *a, x: c}")
    assert run("plan", "--strict", text=NODE + text).exit_code == 0


@pytest.mark.parametrize("text", ["[1, 2]", '{"items": [{"a": 1}]}', '{"kind": 5}', "{cut", '"text"', '{"spec": 1}'])
def test_a_foreign_file_in_a_folder_is_skipped(tmp_path, text):
    (tmp_path / "node.json").write_text(json.dumps(node("a")))
    (tmp_path / "other.json").write_text(text)
    result = run("plan", tmp_path)
    assert (result.exit_code, "other.json" in result.stderr) == (0, True)


@pytest.mark.parametrize("text", ['{"apiVersion": "v1", "ite', json.dumps(make("Pod", "p", spec=5)), "kind: Pod\n[:"])
def test_a_broken_manifest_in_a_folder_is_an_error(tmp_path, text):
    (tmp_path / "node.json").write_text(json.dumps(node("a")))
    (tmp_path / "other.json").write_text(text)
    assert run("plan", tmp_path).exit_code == 2
