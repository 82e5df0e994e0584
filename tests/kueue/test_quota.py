"""Queues, flavors and quota."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gangs.builders import message, planned, racks
from tests.kueue.builders import (
    CONDITION,
    flavor,
    groups,
    kueue,
    nodes_of,
    queue,
    queued,
    stored,
    verdicts,
    warned,
    workload_of,
    workloads,
)
from tests.objects import GPU, group, node, pod, topology

NODES = [*racks(r1=8), *(topology(f"r1-{index}", [(64, 8)], cpus=64, gpus=8) for index in range(8)), flavor("gpu")]
HIGH = [kueue("WorkloadPriorityClass", "high") | {"value": 10}]
URGENT = {"kueue.x-k8s.io/priority-class": "high"}


def certainties(document):
    return {each["certainty"] for each in document["pods"]}


@pytest.mark.parametrize("suspend", [True, False])
def test_jobs_take_quota_in_input_order_and_the_rest_wait(suspend):
    document = planned(
        NODES, queue(), *(queued(name, size, suspend=suspend) for name, size in (("b", 1), ("a", 2), ("c", 1)))
    )
    assert verdicts(document) == {"b": "gpu", "a": False, "c": "gpu"}
    assert workloads(document)["b"]["flavors"] == {"main": {"cpu": "gpu", "memory": "gpu", GPU: "gpu"}}
    assert (workloads(document)["a"]["pods"], workloads(document)["a"]["placed"]) == (2, 0)
    assert message(document) == (
        "Kueue does not admit Job default/a: in ClusterQueue q, "
        "insufficient quota for nvidia.com/gpu in flavor gpu: it needs 16, and 8 is unused"
    )


def test_strict_fifo_lets_only_a_higher_priority_pass():
    jobs = queued("big", 3), queued("small", 1), queued("urgent", 1, labels=URGENT)
    document = planned(NODES, HIGH, queue(queueingStrategy="StrictFIFO"), *jobs)
    assert verdicts(document) == {"big": False, "small": False, "urgent": "gpu"}
    assert "waits behind Job default/big" in workloads(document)["small"]["message"]


def test_pods_get_their_flavors_labels_and_tolerations():
    taint = {"key": "spot", "effect": "NoSchedule"}
    nodes = node("a", "reserved", gpus=8), node("b", "spot", gpus=8, spec={"taints": [taint]}), node("c", gpus=64)
    flavors = (
        flavor("tainted", nodeTaints=[{"key": "other", "effect": "NoSchedule"}]),
        flavor("reserved", nodeLabels={"pool": "reserved"}),
        flavor(
            "spot", nodeLabels={"pool": "spot"}, nodeTaints=[taint], tolerations=[{"key": "spot", "operator": "Exists"}]
        ),
    )
    document = planned(
        *nodes, *flavors, queue("q", {"tainted": 8, "reserved": 8, "spot": 8}), queued("x", 1), queued("y", 1)
    )
    assert verdicts(document) == {"x": "reserved", "y": "spot"}
    assert nodes_of(document, "") == ["a", "b"]


@pytest.mark.parametrize(
    ("own", "lender", "admitted"),
    [({}, {}, 4), ({"borrowingLimit": 8}, {}, 2), ({}, {"lendingLimit": 16}, 3), ({}, {"lendingLimit": 0}, 1)],
)
def test_borrowing_and_lending(own, lender, admitted):
    queues = (
        queue("q", {"gpu": {"nominalQuota": 8} | own}, cohortName="all"),
        queue("other", {"gpu": {"nominalQuota": 24} | lender}, cohort="all"),
    )
    document = planned(NODES, *queues, *(queued(f"j{index}", 1) for index in range(5)))
    assert sum(each["admitted"] for each in document["workloads"]) == admitted


def test_quota_comes_down_through_nested_cohorts():
    cohorts = (
        kueue("Cohort", "root", resourceGroups=groups({"gpu": 32})),
        kueue(
            "Cohort",
            "team",
            parentName="root",
            resourceGroups=groups({"gpu": {"nominalQuota": 0, "borrowingLimit": 16}}),
        ),
    )
    document = planned(NODES, *cohorts, queue("q", {"gpu": 8}, cohortName="team"), queued("a", 3), queued("b", 1))
    assert verdicts(document) == {"a": "gpu", "b": False}


@pytest.mark.parametrize(("policy", "chosen"), [("MayStopSearch", "gpu"), ("TryNextFlavor", "spot")])
def test_when_can_borrow(policy, chosen):
    own = queue("q", {"gpu": 0, "spot": 8}, cohortName="all", flavorFungibility={"whenCanBorrow": policy})
    assert verdicts(planned(NODES, flavor("spot"), own, queue("other", cohortName="all"), queued("a", 1))) == {
        "a": chosen
    }


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.none() | st.integers(0, 2), st.none() | st.integers(0, 2)),
        min_size=2,
        max_size=3,
    ),
    st.lists(st.tuples(st.integers(0, 1), st.integers(1, 3)), max_size=6),
)
def test_no_limit_is_ever_exceeded(quotas, jobs):
    queues = []
    for index, (nominal, borrowing, lending) in enumerate(quotas):
        limits = {
            "nominalQuota": nominal,
            "borrowingLimit": borrowing,
            "lendingLimit": lending and min(lending, nominal),
        }
        queues += queue(f"q{index}", {"gpu": {k: 8 * v for k, v in limits.items() if v is not None}}, cohortName="all")
    found = verdicts(planned(NODES, queues, [queued(f"j{n}", size, to=f"q{to}") for n, (to, size) in enumerate(jobs)]))
    used = [
        sum(size for n, (to, size) in enumerate(jobs) if to == index and found[f"j{n}"]) for index in range(len(quotas))
    ]
    borrowed = lent = 0
    for use, (nominal, borrowing, lending) in zip(used, quotas, strict=True):
        assert borrowing is None or use <= nominal + borrowing
        borrowed += max(0, use - nominal)
        lent += min(max(0, nominal - use), nominal if lending is None else lending)
    assert borrowed <= lent


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        (queue(stopPolicy="Hold"), "its stopPolicy is Hold"),
        ([*queue(), kueue("LocalQueue", "q", clusterQueue="q", stopPolicy="Hold")], "LocalQueue default/q has"),
        (queue(namespaceSelector=None), "takes no namespace"),
        (queue(namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "ml"}}), "does not match default"),
        (queue("q", {"gpu": 8, "typo": 8}), "there is no ResourceFlavor typo"),
        (queue(resourceGroups=[]), "no resource group covers cpu, memory, nvidia.com/gpu"),
        ([*queue(cohortName="a"), kueue("Cohort", "a", parentName="a")], "cycle"),
    ],
)
def test_a_queue_that_takes_nothing_says_why(objects, reason):
    document = planned(NODES, objects, queued("a", 1))
    assert verdicts(document) == {"a": False}
    assert reason in message(document)


def test_nothing_is_bought_or_preempted_for_a_job_that_waits():
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
    cluster = [node("a", gpus=8), pod("low", gpus=8, on="a"), group("big", gpus=8), high, flavor("gpu")]
    job = queued("j", 3, pod_spec={"priorityClassName": "high"})
    waiting, admitted = planned(cluster, queue(), job), planned(cluster, queue("q", {"gpu": 24}), job)
    assert (waiting["scaleUp"], any(each["victims"] for each in waiting["pods"])) == ([], False)
    assert admitted["scaleUp"]
    assert any(each["victims"] for each in admitted["pods"])


def test_a_job_that_waits_takes_no_resource_quota():
    limit = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "r"}, "spec": {"hard": {"pods": 3}}}
    assert workloads(planned(NODES, limit, queue(), queued("big", 3), queued("small", 2)))["small"]["placed"] == 2


def test_partial_admission_makes_fewer_pods():
    document = planned(
        NODES, queue(), queued("a", 5, meta={"annotations": {"kueue.x-k8s.io/job-min-parallelism": "1"}})
    )
    assert [(each["admitted"], each["pods"], each["placed"]) for each in document["workloads"]] == [(True, 2, 2)]
    assert warned(document, "fewer pods than their parallelism: Job default/a (2 pods)")


RUNNING = queued("old", 1, suspend=False, meta=stored("old"))
OLD_POD = pod(
    "old-0",
    gpus=8,
    on="r1-0",
    metadata={"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "old", "controller": True}]},
)
IN_USE = {"flavorsReservation": [{"name": "gpu", "resources": [{"name": GPU, "total": "8"}]}]}


@pytest.mark.parametrize(
    "evidence",
    [
        [*queue(), workload_of(RUNNING, admitted="gpu")],
        [*queue(), RUNNING, OLD_POD],
        queue(status=IN_USE),
        [*queue(status=IN_USE), RUNNING, OLD_POD, workload_of(RUNNING, admitted="gpu")],
        [*queue(status=IN_USE), OLD_POD, workload_of(RUNNING, admitted="gpu")],
        [queue(status=IN_USE)[0] | {"metadata": {"name": "q"} | stored("q")}, *queue()],
    ],
    ids=["workload", "pods", "status", "all", "no-job", "manifest-over-status"],
)
def test_what_is_admitted_counts_once(evidence):
    assert verdicts(planned(NODES, evidence, queued("a", 1), queued("b", 1))) == {"a": "gpu", "b": False}


def test_a_finished_workload_holds_nothing():
    done = workload_of(RUNNING, admitted="gpu", conditions=[{"type": "Finished"} | CONDITION])
    assert verdicts(planned(NODES, queue(), done, queued("a", 2))) == {"a": "gpu"}


def test_jobs_that_wait_in_the_cluster_come_first_by_priority_and_age():
    jobs = [
        queued("new", 1),
        queued("young", 1, meta=stored("young", hours=1)),
        queued("old", 1, meta=stored("old", hours=2)),
    ]
    jobs.append(queued("urgent", 1, labels=URGENT, meta=stored("urgent", minutes=1)))
    assert verdicts(planned(NODES, HIGH, queue(), jobs)) == {
        "urgent": "gpu",
        "old": "gpu",
        "young": False,
        "new": False,
    }


def test_a_deactivated_workload_stays_out():
    job = queued("a", 1, meta=stored("a"))
    assert "deactivated" in message(planned(NODES, queue(), job, workload_of(job, active=False)))


def test_a_refusal_by_the_real_kueue_casts_doubt():
    job, refused = queued("a", 1, meta=stored("a")), {"type": "QuotaReserved"} | CONDITION | {"status": "False"}
    document = planned(NODES, queue(), job, workload_of(job, conditions=[refused]))
    assert certainties(document) == {"uncertain"}
    assert warned(document, "has left these workloads pending")


@pytest.mark.parametrize(
    ("policy", "labels", "doubted"),
    [("LowerPriority", URGENT, True), ("LowerPriority", {}, False), ("Never", URGENT, False)],
)
def test_preemption_is_named_only_where_it_could_help(policy, labels, doubted):
    own = queue(preemption={"withinClusterQueue": policy})
    document = planned(NODES, HIGH, own, RUNNING, OLD_POD, queued("a", 2, labels=labels))
    assert verdicts(document) == {"a": False}
    assert certainties(document) == {"uncertain" if doubted else "exact"}
    assert ("Preemption could change that" in message(document)) == doubted
    assert bool(warned(document, "could evict these workloads for others that wait: Job default/old")) == doubted


def test_reclaiming_from_a_borrower_is_named():
    queues = (
        queue("q", {"gpu": 8}, cohortName="all", preemption={"reclaimWithinCohort": "Any"}),
        queue("b", {"gpu": 0}, cohortName="all"),
    )
    document = planned(NODES, *queues, queued("borrower", 1, to="b"), queued("owner", 1))
    assert verdicts(document) == {"borrower": "gpu", "owner": False}
    assert certainties(document) == {"uncertain"}


def test_fair_sharing_is_named_only_where_workloads_compete():
    own = queue(fairSharing={"weight": 1}, cohortName="all")
    assert not warned(planned(NODES, own, queued("a", 2)), "fair sharing")
    assert warned(planned(NODES, own, queued("a", 2), queued("b", 1)), "fair sharing")


def test_an_admission_check_is_named():
    own = queue(admissionChecksStrategy={"admissionChecks": [{"name": "budget"}]})
    document = planned(NODES, own, queued("a", 1))
    assert (verdicts(document), certainties(document)) == ({"a": "gpu"}, {"uncertain"})
    assert warned(document, "admission check budget")


@pytest.mark.parametrize(
    ("objects", "missing"),
    [([], "LocalQueue default/q"), (queue()[1:], "ClusterQueue q"), (queue(), "ResourceFlavor gpu")],
)
def test_without_its_queue_a_job_is_judged_as_if_admitted(objects, missing):
    document = planned(racks(r1=4), objects, queued("a", 3))
    assert [(each["admitted"], each["placed"]) for each in document["workloads"]] == [(None, 3)]
    assert warned(document, f"{missing} is not in the input")


@pytest.mark.parametrize("evidence", [[], [workload_of(RUNNING, admitted="gpu")]])
def test_a_running_job_that_grows_is_in_doubt(evidence):
    assert warned(
        planned(NODES, queue(), RUNNING, OLD_POD, evidence, queued("old", 3)), "more pods than Kueue has admitted"
    )


def test_an_admitted_workload_shows_which_resources_are_excluded():
    scratch = {"containers": [{"name": "c", "resources": {"limits": {GPU: 8, "ephemeral-storage": "1Gi"}}}]}
    new, old = queued("new", 1, pod_spec=scratch), queued("old", 1, pod_spec=scratch)
    alone = planned(NODES, queue(), new)
    assert (verdicts(alone), certainties(alone)) == ({"new": False}, {"uncertain"})
    assert verdicts(planned(NODES, queue(), workload_of(old, admitted="gpu"), new)) == {"new": "gpu"}
