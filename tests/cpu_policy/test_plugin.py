import json

import pytest
from click.testing import CliRunner

from kubestow import Handle, InputError, Placer, Plugin, Snapshot, Unschedulable, from_objects
from kubestow.api import crane
from kubestow.cli import main
from kubestow.report.documents import explain_document, plan_document
from tests import objects
from tests.cpu_policy.support import PLUGIN, configuration, handle, machine, pod, result
from tests.objects import GPU, planner

SHORT, NO_TOPOLOGY = "node(s) had insufficient resource of NUMA node", "node(s) failed to get NRT"


def explain(*given, **args):
    return planner(*given, handle=handle(**args)).explain("default/p").result[0]


def placer(*given, using=None):
    using, cluster = using or handle(), from_objects(given)
    using.lister.delegate = snapshot = Snapshot(cluster)
    return Placer(using), snapshot, [snapshot.pod_info(each) for each in cluster.pending.values()]


@pytest.mark.parametrize(
    ("zones", "node_aware", "pod_aware", "cpus", "want"),
    [
        ((4, 8), True, None, 2, {"node1": 2}),
        ((8, 8), True, None, 8, {"node0": 8}),
        ((4, 4), True, None, 6, None),
        ((4, 4), True, "maybe", 6, None),
        ((4, 4), False, "true", 6, None),
        ((3, 4), True, "false", 6, {"node0": 2, "node1": 4}),
        ((3, 4), False, None, 4, {"node1": 4}),
        (("2500m", "2500m", 2, 1), False, None, 6, {"node0": 2, "node1": 2, "node2": 2}),
        ((2, 2, 2, 2), False, None, 8, {f"node{i}": 2 for i in range(4)}),
        (("2500m", "2500m"), False, None, 5, None),
        ((), False, None, 1, None),
    ],
)
def test_a_pod_gets_one_zone_or_a_split_and_fewer_zones_score_higher(zones, node_aware, pod_aware, cpus, want):
    found = explain(machine("a", *zones, aware=node_aware), pod("p", cpus, aware=pod_aware))
    assert found.cpu_zones.get("a") == want
    if want:
        assert found.scores["a"][PLUGIN] == 2 * (100 // len(want))
        assert found.numa["a"] == {"main": [int(zone[4:]) for zone in want]}
    else:
        assert found.rejected == {"a": [SHORT]}


def test_a_rejection_gives_the_numbers_and_what_would_help():
    found = explain(machine("a", 4, 3), pod("p", 6))
    assert found.obstacles[0].detail == "needs 6 cpu in one zone; free in node0: 4 cpu; node1: 3 cpu"
    assert crane.AWARENESS in found.failure.advice[0]


def test_pods_without_targets_pass_even_without_a_topology():
    daemon = pod("p", 2)
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d", "controller": True}]
    for each in (daemon, pod("p", "1500m", "exclusive"), pod("p", 2, "none")):
        assert explain(objects.node("a"), each).feasible == ["a"]
    for policy in (None, "exclusive", "numa", "immovable", "other"):
        assert explain(objects.node("a"), pod("p", 2, policy)).rejected == {"a": [NO_TOPOLOGY]}


def test_results_of_bound_pods_are_charged_and_faults_are_named():
    bound = [pod("held", 3, result=result(node0=3), on="a"), pod("bare", 4, on="a"), pod("odd", 4, result="[", on="a")]
    answer = planner(machine("a", 6, 4), bound, pod("p", 4, "fast"), handle=handle()).explain("default/p")
    assert answer.result[0].cpu_zones == {"a": {"node1": 4}}
    assert {f"{crane.MALFORMED_RESULT}: default/odd", f"{crane.UNKNOWN_POLICY}: default/p"} <= set(answer.warnings)


def test_on_each_node_one_of_the_two_decides_and_explain_says_which(tmp_path):
    pinning = [objects.topology(name, free=((1, 0), (1, 0))) for name in ("both", "static")]
    idle = objects.topology("ours", free=((1, 0), (1, 0)), cpuManagerPolicy="none")
    nodes = [*machine("ours", 4), *machine("off", 1, manager="None"), *machine("both", 4), objects.node("static")]
    (tmp_path / "all.json").write_text(json.dumps([*nodes, *pinning, idle, pod("p", 2)]))
    (tmp_path / "config.json").write_text(json.dumps(configuration()))
    command = ["explain", str(tmp_path / "all.json"), f"--scheduler-config={tmp_path / 'config.json'}"]
    document = json.loads(CliRunner().invoke(main, [*command, "-o", "json"]).stdout)
    [found] = document["pods"]
    assert found["cpusDecidedBy"] == {"ours": PLUGIN, "off": "kubelet", "both": "kubelet", "static": "kubelet"}
    assert (found["feasible"], found["cpuZones"]) == (["off", "ours"], {"ours": {"node0": 2}})
    assert found["scores"]["off"][PLUGIN] == 0
    assert all("would reject the pod" in found["rejected"][name][0] for name in ("both", "static"))
    assert any(line.endswith("so the kubelet decides: both") for line in document["warnings"])
    assert f"CPUs are decided by {PLUGIN} on ours" in CliRunner().invoke(main, command).stdout


def test_further_resources_are_counted_and_split_in_their_own_units():
    zones = [{"cpu": 4, "memory": "512Mi", GPU: 1}, {"cpu": 2, "memory": "4Gi", GPU: 1}]
    node, aware = [objects.node("a", gpus=2), machine("a", *zones)[1]], ["cpu", "memory", GPU]
    assert explain(node, pod("p", 2)).cpu_zones == {"a": {"node0": 2}}
    assert explain(node, pod("p", 2), topologyAwareResources=aware).cpu_zones == {"a": {"node1": 2}}
    place, snapshot, [wide] = placer(*node, pod("p", 2, aware="0", gpus=2), using=handle(topologyAwareResources=aware))
    place.place(wide)
    half = {"memory": 512 << 20, GPU: 1}
    assert crane.numa_result(snapshot.node("a").pods[0].pod) == {"node0": {"cpu": 2000} | half, "node1": half}


def test_arguments_can_idle_the_plugin_and_unknown_ones_are_rejected():
    given = objects.node("a"), pod("p", 2)
    assert explain(*given, topologyAwareResources=["memory"]).feasible == ["a"]
    answer = planner(*given, handle=handle(scoringStrategy={"type": "MostAllocated"})).explain()
    assert answer.result[0].feasible == ["a"] and any("scheduler-plugins" in line for line in answer.warnings)
    with pytest.raises(InputError, match="unknown field `resources`"):
        handle(resources=["cpu"])


def test_placed_pods_carry_their_result_and_give_it_back_when_they_leave():
    place, snapshot, pods = placer(*machine("a", 4, 4), *(pod(name, 3) for name in "pqr"))
    assert [place.place(each).cpu_zones for each in pods] == [{"node0": 3}, {"node1": 3}, None]
    assert snapshot.node("a").by_key["default/q"].pod.metadata.annotations == {crane.RESULT: result(node1=3)}
    with snapshot.trial():
        snapshot.remove_pod("default/q")
        assert place.place(pods[2]).cpu_zones == {"node1": 3}
    assert place.place(pods[2]).node is None


def test_a_failed_bind_holds_nothing():
    class Veto(Plugin):
        name = "Veto"

        def pre_bind(self, pod, node, snapshot):
            if pod.pod.name == "p":
                raise Unschedulable(pod.pod.metadata.annotations[crane.RESULT])

    using = handle().with_plugins(Veto())
    place, _, [p, q, r] = placer(*machine("a", 4), *(pod(name, 4) for name in "pqr"), using=using)
    assert place.place(p).message == result(node0=4)
    assert (place.place(q).node, place.place(r).node) == ("a", None)


@pytest.mark.parametrize(("manager", "want"), [("Static", result(node0=2)), ("None", "")])
def test_a_copied_result_is_replaced(manager, want):
    place, snapshot, [copy] = placer(*machine("a", 4, manager=manager), pod("p", 2, result=result(node7=2)))
    place.place(copy)
    assert snapshot.node("a").pods[0].pod.metadata.annotations == {crane.RESULT: want}


def test_preemption_clears_one_zone():
    low = [pod(f"low{i}", n, result=result(**{f"node{i}": n}), on="a", priority=i) for i, n in enumerate((2, 3))]
    placed, _replacement = planner(machine("a", 4, 4), low, pod("p", 4, priority=9), handle=handle()).plan().placements
    assert ([each.name for each in placed.victims], placed.cpu_zones) == (["low0"], {"node0": 4})


def test_capacity_and_new_nodes_follow_the_zones():
    given = machine("a", 4, 4, pool="g"), objects.group("g", learned=True)
    assert planner(*given, pod("p", 3), handle=handle()).capacity("default/p").result.copies == {"a": 2}
    plan = planner(*given, [pod(f"p{i}", 3) for i in range(5)], pod("wide", 5), handle=handle()).plan()
    assert (objects.added_nodes(plan), objects.unplaced(plan)) == ({"g": 2}, ["wide"])
    assert plan_document(plan)["pods"][0]["cpuZones"] == {"node0": 3}


def test_only_a_working_plugin_has_the_live_roles_follow_cranes_objects():
    handles = Handle(), handle(topologyAwareResources=["memory"]), handle()
    assert [each.kinds for each in handles] == [[], [], [crane.KIND]]


def test_by_default_neither_objects_nor_annotations_change_an_answer():
    def answers(*given):
        asked = planner(*given)
        return plan_document(asked.plan()), explain_document((found := asked.explain()).result, found.warnings)

    node, topology = machine("a", 1, 1)
    plain = answers(node, pod("p", 4), pod("q", 4))
    assert [each["node"] for each in plain[0]["pods"]] == ["a", "a"] and "cpusDecidedBy" not in plain[1]["pods"][0]
    assert answers(node, topology, pod("p", 4, "exclusive"), pod("q", 4, "odd", result="[")) == plain
