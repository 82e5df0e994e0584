import pytest

from tests.compare.dice import thing
from tests.plugins.support import Planner, attach_limit, claim, mounts, node, pod, storage_class, volume

NODES = [node("a", "east"), node("b", "west")]
LOCAL = storage_class("local", "kubernetes.io/no-provisioner")
DEFAULT = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}


def users(*claims):
    """A pod for each word, which names its claims, one letter each."""
    return [pod(f"p{index}", volumes=mounts(*names)) for index, names in enumerate(claims)]


CASES = {
    "a static volume goes to one claim": (
        [LOCAL, volume("v", "b"), claim("x"), claim("y"), *users("x", "y")],
        ["b", None],
    ),
    "two claims of one pod need two volumes on one node": (
        [LOCAL, volume("u", "a"), volume("v", "b"), volume("w", "b"), claim("x"), claim("y"), *users("xy")],
        ["b"],
    ),
    "a small claim leaves the large volume to a large one": (
        [LOCAL, volume("u", "a", "99Gi"), volume("v", "a"), claim("x"), claim("y", size="50Gi"), *users("x", "y")],
        ["a", "a"],
    ),
    "a volume that is set aside goes to no other claim": (
        [LOCAL, volume("v", "b", claimRef={"namespace": "default", "name": "y"}), *map(claim, "xy"), *users("x", "y")],
        [None, "b"],
    ),
    "pods that share a static claim follow its volume": (
        [LOCAL, volume("u", "a"), volume("v", "b"), claim("x"), *users("x", "x")],
        ["a", "a"],
    ),
    "pods that share a claim being provisioned follow the first": (
        [storage_class("disk"), claim("x", "disk"), *users("x", "x")],
        ["a", "a"],
    ),
    "pods that share a ReadWriteMany claim being provisioned follow the first": (
        [storage_class("disk"), claim("x", "disk", mode="ReadWriteMany"), *users("x", "x")],
        ["a", "a"],
    ),
    "a ReadWriteOncePod claim serves one pod": (
        [storage_class("disk"), claim("x", "disk", mode="ReadWriteOncePod"), *users("x", "x")],
        ["a", None],
    ),
    "a new Immediate claim binds the smallest volume, wherever that is": (
        [volume("u", "a", "99Gi", ""), volume("v", "b", "9Gi", ""), *(claim(n, "") for n in "xyz"), *users(*"xyz")],
        ["b", "a", None],
    ),
    "a new Immediate claim is provisioned where its class allows": (
        [storage_class("disk", mode="Immediate", zones=["west"]), claim("x", "disk"), *users("x")],
        ["b"],
    ),
    "a new claim of an unknown class never binds": ([LOCAL, claim("x", "misspelt"), *users("x")], [None]),
    "a claim without a class gets the default one": (
        [LOCAL, storage_class("disk", zones=["west"], meta=DEFAULT), claim("x", None), *users("x")],
        ["b"],
    ),
    "planned volumes count towards attach limits": (
        [
            *(storage_class("disk"), attach_limit("a", 1), attach_limit("b", 1)),
            *(claim(name, "disk") for name in "xyz"),
            *users("x", "y", "z", "x"),
        ],
        ["a", "b", None, "a"],
    ),
}


@pytest.mark.parametrize(("manifests", "want"), CASES.values(), ids=CASES)
def test_claims_decide_where_pods_go(manifests, want):
    assert list(Planner(*NODES, *manifests).nodes().values()) == want


def workload(kind, spec, **fields):
    template = {"metadata": {"labels": {"app": "db"}}, "spec": spec}
    fields |= {"replicas": 3, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    return thing("apps/v1", kind, "db", spec=fields)


def test_a_stateful_set_gets_a_volume_for_each_replica_and_reuses_a_claim_that_exists():
    database = workload("StatefulSet", pod("db")["spec"], volumeClaimTemplates=[claim("data")])
    kept = [volume("old", "a", claimRef={"namespace": "default", "name": "data-db-2"})]
    kept += [claim("data-db-2", volumeName="old")]
    planner = Planner(*NODES, LOCAL, volume("v", "b"), *kept, database)
    assert planner.nodes() == {"db-0": "b", "db-1": None, "db-2": "a"}


def test_each_replica_gets_an_ephemeral_volume_of_its_own():
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("x")["spec"]}}}
    database = workload("Deployment", pod("db", volumes=[scratch])["spec"])
    planner = Planner(*NODES, LOCAL, volume("u", "b"), volume("v", "b"), database)
    assert list(planner.nodes().values()) == ["b", "b", None]


def test_a_revert_gives_the_volume_back():
    planner = Planner(*NODES, LOCAL, volume("v", "b"), claim("x"), claim("y"), *users("x", "y"))
    with planner.snapshot.trial():
        assert planner.nodes() == {"p0": "b", "p1": None}
    assert planner.explain("p1").feasible == ["b"]


@pytest.mark.parametrize(
    ("manifests", "warning"),
    [
        ([], "the input has no PersistentVolumeClaims"),
        ([claim("x", "disk")], "the input has no StorageClasses"),
        ([claim("x", "disk"), storage_class("disk", mode="Immediate")], "in a zone that cannot be foreseen"),
    ],
)
def test_what_cannot_be_known_about_a_claim_is_said(manifests, warning):
    planner = Planner(*NODES, *manifests, *users("x"))
    planner.plan()
    assert [warning in each for each in planner.snapshot.warnings] == [True]


@pytest.mark.parametrize(("claims", "doubts"), [(["x"], []), (["x", "x"], [True])])
def test_following_the_first_user_of_a_volume_yet_to_be_made_is_said(claims, doubts):
    planner = Planner(*NODES, storage_class("disk"), claim("x", "disk"), *users(*claims))
    planner.plan()
    assert [each.endswith("may reach others too: default/x") for each in planner.snapshot.warnings] == doubts


@pytest.mark.parametrize(
    ("manifests", "stuck"),
    [
        ([], True),
        ([storage_class("disk"), claim("x", "disk")], True),
        ([volume("v", "b"), claim("x", volumeName="v")], True),
        ([volume("v", "a"), claim("x", volumeName="v")], False),
        ([storage_class("disk", mode="Immediate"), claim("x", "disk")], False),
    ],
    ids=["missing", "waiting for a scheduler", "elsewhere", "bound", "provisioned at once"],
)
def test_a_pod_that_names_its_node_and_will_get_no_volume_is_reported(manifests, stuck):
    planner = Planner(*NODES, *manifests, workload("StatefulSet", pod("db", nodeName="a", volumes=mounts("x"))["spec"]))
    assert list(planner.nodes().values()) == ["a"] * 3
    assert any("cannot start without volumes" in each for each in planner.snapshot.warnings) is stuck
