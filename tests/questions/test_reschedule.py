import json

import pytest

from tests.faults.gate_support import EKS, E, answer, run, words
from tests.kueue.builders import queue, workload_of
from tests.kueue.test_quota import NODES, OLD_POD, RUNNING
from tests.manifests.builders import make, owned_by
from tests.objects import GPU, group, layout, node, pod, topology
from tests.planning.test_occupancy import BIG

STRICTER = ["--kubelet-set", "topologyManagerPolicy=single-numa-node"]


def lax(name, pool=None, **attributes):
    """A node with a pod that spans both NUMA nodes."""
    report = topology(name, ((26, 0), (32, 2)), "best-effort", **attributes)
    return [node(name, pool, **BIG), report, pod(f"wide-{name}", 6, gpus=6, on=name)]


def rejected(found):
    return [(each["name"], each["reason"], each["certainty"]) for each in found["reschedule"]["rejected"]]


def test_a_groups_topology_would_refuse_the_running_pods_with_eight_gpus():
    arguments = "plan", "--reschedule", E, EKS / "whatif-snn.yaml"
    found = answer(*arguments)
    names = [name for name, reason, _ in rejected(found) if reason == "TopologyAffinityError"]
    assert (
        names == ["sft-worker-0", "sft-worker-1"] == sorted(each["name"] for each in found["pods"] if not each["node"])
    )
    assert all("needs 8" in each["detail"] for each in found["reschedule"]["rejected"])
    result = run(*arguments)
    assert result.exit_code == 1 and all(name in words(result) for name in names)


def test_a_stricter_policy_holds_on_the_selected_nodes_alone():
    objects = [*lax("a", "x"), *lax("b", "y"), *lax("c", "y")]
    assert run("plan", "--reschedule", objects=objects).exit_code == 0
    found = answer("plan", "--reschedule", *STRICTER, "-l", "pool=x", objects=objects)
    assert rejected(found) == [("wide-a", "TopologyAffinityError", "exact")]
    assert sorted(str(each["node"]) for each in found["pods"]) == ["None", "b", "c"]
    assert found["reschedule"]["after"]["unschedulable"] == 1


def test_without_reschedule_running_pods_stay_and_fail_strict():
    result = run("plan", "--strict", *STRICTER, objects=lax("a"))
    assert (result.exit_code, "wide-a" in result.stderr) == (1, True)


def test_a_groups_new_nodes_and_its_members_get_the_setting():
    objects = [group("g", topology=layout(policy="none"), **BIG), node("a", "g", **BIG), pod("wide", 6, gpus=6, on="a")]
    found = answer("plan", "--reschedule", *STRICTER, objects=objects)
    assert ([name for name, *_ in rejected(found)], found["scaleUp"]) == (["wide"], [])
    assert found["pods"][0]["node"] is None


@pytest.mark.parametrize("setting", ["cpuManagerPolicyOptions=", "cpuManagerPolicyOptions."])
def test_an_option_is_set_in_either_spelling(setting):
    objects = [node("a", **BIG), topology("a", ((29, 4), (32, 4)), threadsPerCore="2"), pod("odd", 3, on="a")]
    found = answer("plan", "--reschedule", "--kubelet-set", f"{setting}full-pcpus-only=true", objects=objects)
    assert rejected(found) == [("odd", "SMTAlignmentError", "exact")]


def test_pinning_is_uncertain_where_the_reserved_cpus_are_not_published():
    objects = [node("a", **BIG | {"cpu": 62}), topology("a", cpuManagerPolicy="none")]
    objects += [pod(name, 31, on="a") for name in "pq"]
    found = answer("plan", "--reschedule", "--kubelet-set", "cpuManagerPolicy=static", objects=objects)
    assert [(name, certainty) for name, _, certainty in rejected(found)] == [("q", "uncertain")]


def test_fewer_pods_a_node():
    objects = [node("a"), pod("p", on="a"), pod("agent", on="a", owner="DaemonSet")]
    found = answer("plan", "--reschedule", "--kubelet-set", "maxPods=1", objects=objects)
    assert (rejected(found), found["pods"][0]["node"]) == ([("p", "OutOfpods", "exact")], None)


def test_another_scheduler_configuration_saves_nodes(tmp_path):
    arguments = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    (config := tmp_path / "config.json").write_text(json.dumps(header | {"profiles": [{"pluginConfig": [arguments]}]}))
    objects = [each for name in "abcd" for each in (node(name, **BIG), pod(f"p-{name}", 12, "48Gi", gpus=2, on=name))]
    change = answer("plan", "--reschedule", "--scheduler-config", config, objects=objects)["reschedule"]
    assert (change["nodesSaved"], change["moved"], change["after"]["resources"][GPU]["free"]) == (3, 3, 24)


def test_devices_and_quotas_are_not_counted_twice():
    spec = {"driver": "gpu.example.com", "nodeName": "a", "pool": {"name": "a"}, "devices": [{"name": "gpu-0"}]}
    request = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu"}}]}}
    result = {"request": "r", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0"}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"name": "p", "uid": "uid-p"}]}
    holder = pod("p", on="a", resourceClaims=[{"name": "c", "resourceClaimTemplateName": "t"}])
    holder["status"]["resourceClaimStatuses"] = [{"name": "c", "resourceClaimName": "p-c"}]
    objects = [node("a"), holder, make("DeviceClass", "gpu"), make("ResourceSlice", "a", spec=spec)]
    objects += [make("ResourceClaim", "p-c", owned_by("Pod", "p"), spec=request, status=status)]
    objects += [make("ResourceQuota", "q", spec={"hard": {"pods": "1"}}, status={"used": {"pods": "1"}})]
    [found] = answer("plan", "--reschedule", objects=objects)["pods"]
    assert (found["from"], found["node"], [each["device"] for each in found["devices"]]) == ("a", "a", ["gpu-0"])


def test_a_job_that_kueue_has_admitted_needs_no_further_quota():
    objects = [*NODES, *queue(quotas={"gpu": 8}), RUNNING, OLD_POD, workload_of(RUNNING, admitted="gpu")]
    [found] = answer("plan", "--reschedule", objects=objects)["pods"]
    assert found["from"] and found["node"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--kubelet-set topologyManagerPolicy", "NAME=VALUE"),
        ("--kubelet-set topologyManagerPolicy=strict", "choose one of"),
        ("--kubelet-set topologyManagerPolicey=none", "did you mean topologyManagerPolicy?"),
        ("--kubelet-set evictionHard=x", "only these fields"),
        ("--kubelet-set cpuManagerPolicyOptions=align-by-socket=true", "is not modelled"),
        ("--kubelet-set maxPods=0", "above 0"),
        ("--kubelet-set maxPods=5 -l pool=z", "no node in the input matches"),
        ("--kubelet-set topologyManagerScope=pod -l pool=bare", "cannot be judged"),
        ("-l pool=x", "-l chooses the nodes for --kubelet-set"),
    ],
)
def test_mistakes(arguments, message):
    result = run("plan", "--reschedule", *arguments.split(), objects=[*lax("a", "x"), node("b", "bare")])
    assert (result.exit_code, message in result.stderr) == (2, True)
