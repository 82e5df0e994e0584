"""Every way to declare a gang."""

import pytest

from kubestow.api.errors import InputError
from tests.gangs.builders import (
    KUEUE,
    RACK,
    REQUIRED,
    by_rack,
    declared,
    gang,
    job,
    marked,
    members,
    message,
    planned,
    pod_group,
    racks,
)
from tests.objects import pod, pods

K8S, VOLCANO, KAI = "scheduling.k8s.io", "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2alpha2"
IN_GROUP = {"schedulingGroup": {"podGroupName": "g"}}


def workers(count=4, app="w"):
    return pods(app, count, gpus=8)


def kubernetes_group(version, name="g", minimum=4, **spec):
    return declared(f"{K8S}/{version}", "PodGroup", name, schedulingPolicy={"gang": {"minCount": minimum}}, **spec)


WAYS = {
    "1.35": lambda: [
        declared(f"{K8S}/v1alpha1", "Workload", "w", podGroups=[{"name": "g", "policy": {"gang": {"minCount": 4}}}]),
        *marked(workers(), workloadRef={"name": "w", "podGroup": "g"}),
    ],
    "1.36": lambda: [kubernetes_group("v1alpha2", disruptionMode="PodGroup"), *marked(workers(), **IN_GROUP)],
    "1.37": lambda: [kubernetes_group("v1beta1", disruptionMode={"all": {}}), *marked(workers(), **IN_GROUP)],
    "1.37 alpha": lambda: [kubernetes_group("v1alpha3"), *marked(workers(), **IN_GROUP)],
    "Job": lambda: [job("j", 4, scheduling={"schedulingPolicy": {"gang": {}}})],
    "scheduler-plugins": lambda: gang("g", 4),
    "Volcano": lambda: [
        declared(VOLCANO, "PodGroup", "g", minMember=4),
        *marked(workers(), None, {f"{K8S}/group-name": "g"}),
    ],
    "KAI": lambda: [declared(KAI, "PodGroup", "g", minMember=4), *marked(workers(), None, {"pod-group-name": "g"})],
    "KAI Job": lambda: [
        job(
            "j",
            4,
            meta={"annotations": {"kai.scheduler/batch-min-member": "4"}},
            pod_spec={"schedulerName": "kai-scheduler"},
        )
    ],
    "Kueue": lambda: marked(
        workers(), {"kueue.x-k8s.io/pod-group-name": "g"}, {"kueue.x-k8s.io/pod-group-total-count": "4"}
    ),
    "no PodGroup": lambda: members("g", 4),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_gang_is_placed_whole_or_not_at_all(way):
    [fitting], short = planned(racks(r1=4), WAYS[way]())["workloads"], planned(racks(r1=3), WAYS[way]())
    assert (fitting["pods"], fitting["placed"], fitting["gang"], fitting["message"]) == (4, 4, True, None)
    assert not by_rack(short) and "needs 4 nodes; the cluster has 3" in message(short)
    assert not any("unknown field" in each or "ignored" in each for each in short["warnings"])


def test_a_missing_group_is_named():
    assert any(
        "not in the input" in each and "PodGroup default/g" in each for each in planned(members("g", 2))["warnings"]
    )


def test_the_document_names_each_pods_workload():
    found = planned(racks(r1=2), job("train", 2, {REQUIRED: RACK}), pod("bare"))
    assert [each["workload"] for each in found["pods"]] == ["Job/train", "Job/train", None]
    assert found["workloads"] == [
        {"kind": "Job", "namespace": "default", "name": "train", "pods": 2, "placed": 2, "gang": True}
        | {"admitted": None, "flavors": {}, "domains": {RACK: ["r1"]}, "message": None}
    ]


def test_a_group_with_a_basic_policy_is_no_gang():
    basic = declared(f"{K8S}/v1beta1", "PodGroup", "g", schedulingPolicy={"basic": {}})
    assert by_rack(planned(racks(r1=3), basic, marked(workers(), **IN_GROUP))).total() == 3


def test_a_job_that_is_no_gang_starts_in_part_with_a_warning():
    found = planned(racks(r1=3), job("train", 4))
    assert (found["workloads"][0]["placed"], found["workloads"][0]["gang"]) == (3, False)
    assert any("Job default/train (3 of 4 pods, 24 GPUs)" in each for each in found["warnings"])


def test_running_and_succeeded_members_count():
    running = members("g", 2, role="-old", on=["r1-0", "r1-1"])
    assert by_rack(planned(racks(r1=4), pod_group("g", 4), running, members("g", 2))).total() == 2
    assert not by_rack(planned(racks(r1=3), pod_group("g", 4), running, members("g", 2)))
    done = [each | {"status": {"phase": "Succeeded"}} for each in running]
    assert by_rack(planned(racks(r1=2), pod_group("g", 4), done, members("g", 2))).total() == 2


def test_a_gang_waits_for_its_pods_and_their_gates():
    assert "needs 4 pods, and only 3 exist" in message(planned(racks(r1=4), gang("g", 3, minimum=4)))
    gated = members("g", 1, role="-late", schedulingGates=[{"name": "example.com/data"}])
    found = planned(racks(r1=4), gang("g", 3, minimum=4), gated)
    assert not by_rack(found) and "example.com/data" in message(found)


def test_pods_beyond_the_minimum_take_what_is_left():
    found = planned(racks(r1=3), gang("g", 5, minimum=2))
    assert by_rack(found).total() == 3 and "has its minimum" in message(found)


def test_min_resources_must_be_free():
    found = planned(racks(r1=2), pod_group("g", 2, minResources={"nvidia.com/gpu": 24}), members("g", 2))
    assert not by_rack(found) and "minResources ask for 24 nvidia.com/gpu; 16 free" in message(found)


@pytest.mark.parametrize(("nodes", "placed"), [(3, {"ps": 2, "w": 1}), (2, {})])
def test_each_of_volcanos_tasks_gets_its_minimum(nodes, placed):
    group = declared(VOLCANO, "PodGroup", "g", minMember=3, minTaskMember={"w": 1, "ps": 2})
    tasks = [
        marked(workers(3, app), None, {f"{K8S}/group-name": "g", "volcano.sh/task-spec": app}) for app in ("w", "ps")
    ]
    found = planned(racks(r1=nodes), group, *tasks)
    assert {app: count for app in ("w", "ps") if (count := by_rack(found, app).total())} == placed


def test_kais_subgroups_start_whole_and_only_as_many_as_fit():
    levels = {"topologyConstraint": {"requiredTopologyLevel": RACK}}
    subgroups = [{"name": name, "minMember": 3, **levels} for name in "abc"]
    own = [marked(workers(3, n), {"kai.scheduler/subgroup-name": n}, {"pod-group-name": "g"}) for n in "abc"]
    two, three = (declared(KAI, "PodGroup", "g", minSubGroup=n, subGroups=subgroups) for n in (2, 3))
    assert by_rack(planned(racks(r1=4, r2=3, r3=2), two, *own)) == {"r1": 3, "r2": 3}
    assert not by_rack(planned(racks(r1=4, r2=3, r3=2), three, *own))


def test_a_composite_group_needs_so_many_of_its_groups():
    policy = {"gang": {"minGroupCount": 2}}
    objects = [declared(f"{K8S}/v1alpha3", "CompositePodGroup", "all", schedulingPolicy=policy)]
    for name in "abc":
        objects.append(kubernetes_group("v1beta1", name, 2, parentCompositePodGroupName="all"))
        objects += marked(workers(2, name), schedulingGroup={"podGroupName": name})
    assert [by_rack(planned(racks(r1=nodes), objects)).total() for nodes in (3, 5, 6)] == [0, 4, 6]


@pytest.mark.parametrize(
    "annotations",
    [
        {f"{KUEUE}slice-required-topology": RACK},
        {f"{KUEUE}slice-required-topology": RACK, f"{KUEUE}slice-size": "0"},
        {f"{KUEUE}slice-required-topology-constraints": '[{"topology": 1}]'},
    ],
)
def test_a_bad_annotation_is_named_and_nothing_starts(annotations):
    found = planned(racks(r1=4), gang("g", 2, annotations=annotations))
    assert not by_rack(found) and f"pod default/g-0: annotation {KUEUE}slice-" in message(found)


def test_a_bad_group_is_an_input_error():
    with pytest.raises(InputError, match=r"PodGroup.* g.*spec.minMember"):
        planned(pod_group("g", -1))
