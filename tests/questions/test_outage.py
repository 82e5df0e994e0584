import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.api.errors import InputError
from kubestow.api.selector_text import parse_selector
from kubestow.api.selectors import satisfies
from tests.faults.gate_support import E, answer, run, words
from tests.gangs.builders import RACK, REQUIRED, gang, racks
from tests.manifests.builders import make
from tests.objects import ZONE, apart, budget, group, node, planner, pod, pods


def zones(*names, pool=None, **size):
    return [node(name, pool, labels={ZONE: name[0]}, **size) for name in names]


def outage(objects, selector=f"{ZONE}=a"):
    return answer("drain", "--outage", "-l", selector, objects=objects)


def places(found):
    return {each["name"]: (each["from"], each["node"]) for each in found["pods"]}


def short(found):
    return [(each["name"], each["running"], each["missing"]) for each in found["shortWorkloads"]]


@pytest.mark.parametrize(
    ("selector", "want"),
    [
        ("k=1", "a"),
        ("k==1", "a"),
        ("k!=1", "bc"),
        ("k in (1, 2)", "ab"),
        ("k notin (2),k", "a"),
        ("!k", "c"),
        ("k > 1", "b"),
        ("x.io/e=", "c"),
    ],
)
def test_nodes_are_selected_as_in_kubectl(selector, want):
    objects = [node("a", labels={"k": "1"}), node("b", labels={"k": "2"}), node("c", labels={"x.io/e": ""})]
    assert "".join(each["name"] for each in answer("drain", "-l", selector, objects=objects)["nodes"]) == want


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["k", "1", "=", "!", ",", " ", "(", ")", " in ", "<", "/", "\n", "é"])).map("".join))
def test_any_text_is_a_selector_or_an_input_error(text):
    try:
        requirements = parse_selector(text)
    except InputError as error:
        assert str(error).startswith("label selector")
    else:
        assert requirements and all(each.key in text for each in requirements)
        satisfies({"k": "1"}, requirements)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--outage", "--node or -l"),
        ("--outage --waves -l rack", "only one"),
        ("--outage -l rack=r9", "rack is r1, r2, r3"),
        ("--outage -l rak", "no node in the input matches rak"),
        ("--waves --node nope", "there is no node nope"),
        ("-l a=b=c", "label selector"),
    ],
)
def test_mistakes(arguments, message):
    result = run("drain", E, *arguments.split())
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_no_eviction_rule_holds_and_only_controllers_replace_pods():
    objects = [*zones("a1", "b1"), *pods("web", 2, on="a1"), budget("web", 0)]
    objects += [pod("bare", on="a1", owner=None), pod("agent", on="a1", owner="DaemonSet")]
    found = outage(objects)
    assert places(found) == {"web-0": ("a1", "b1"), "web-1": ("a1", "b1"), "bare": ("a1", None)}
    assert short(found) == [("bare", 1, 1)]


def test_a_victim_of_preemption_is_displaced_too():
    found = outage([*zones("a1", "b1"), pod("urgent", 6, on="a1", priority=9), pod("batch", 6, on="b1")])
    assert places(found) == {"urgent": ("a1", "b1"), "batch": ("b1", None)}
    assert short(found) == [("batch", 1, 1)]


@pytest.mark.parametrize(("most", "want"), [(2, [("g", {"b": 1})]), (1, [])])
def test_a_group_grows_only_outside_the_failed_domain(most, want):
    objects = [group("g", 2, learned=True, spec={"maxSize": most}), group("cheap", 1, labels={ZONE: "a"})]
    objects += [*zones("a1", "b1", pool="g"), pod("x", 6, on="a1"), pod("y", 6, on="b1")]
    found = outage(objects)
    assert [(each["group"], each["zones"]) for each in found["scaleUp"]] == want
    assert want or found["pods"][0]["groups"]["cheap"] == ["its nodes would be in the failed domain"]


def test_a_node_pool_launches_nothing_in_the_failed_zone():
    requirements = [{"key": ZONE, "operator": "In", "values": ["us-east-1a", "us-east-1b"]}]
    pool = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "p"}}
    pool["spec"] = {"template": {"spec": {"requirements": requirements, "nodeClassRef": {"kind": "EC2NodeClass"}}}}
    found = outage([pool, node("n", labels={ZONE: "us-east-1a"}), pod("x", on="n")], f"{ZONE}=us-east-1a")
    assert [each["zones"] for each in found["scaleUp"]] == [{"us-east-1b": 1}]


def zonal_volume(name, zone, namespace="default"):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = common | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
    volume |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    claim = common | {"volumeName": f"pv-{name}", "resources": {"requests": {"storage": "1Gi"}}}
    meta = {"namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    return [
        make("PersistentVolume", f"pv-{name}", spec=volume | {"claimRef": {"namespace": namespace, "name": name}}),
        make("PersistentVolumeClaim", name, meta, spec=claim, status={"phase": "Bound"}),
    ]


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def test_a_volume_is_stuck_only_if_no_remaining_node_can_mount_it():
    objects = [*zones("a1", "a2", "b1"), *zonal_volume("data", "a"), pod("db", 6, on="a1", **mounting("data"))]
    objects += [pod("filler", 6, on="a2")]
    assert [(each["pod"], each["volume"]) for each in outage(objects)["stuckVolumes"]] == [("db", "pv-data")]
    found = answer("drain", "--outage", "--node", "a1", objects=objects)
    assert (short(found), found["stuckVolumes"]) == ([("db", 1, 1)], [])


@pytest.mark.parametrize(("size", "replaced"), [(3, 1), (2, 0)])
def test_a_gang_that_loses_a_member_needs_room_in_its_rack(size, replaced):
    objects = [*racks(r1=size, r2=2), *gang("train", 2, on=["r1-0", "r1-1"], annotations={REQUIRED: RACK})]
    [found] = answer("drain", "--outage", "--node", "r1-0", objects=objects)["gangs"]
    assert (found["name"], found["members"], found["lost"], found["replaced"]) == ("train", 2, 1, replaced)


def test_a_key_alone_tries_each_domain_as_if_it_were_the_only_one():
    objects = [*zones("a1", "b1", "b2", "c1"), pod("big", "7500m", on="b2"), pod("urgent", 7, on="a1", priority=5)]
    objects += [pod(f"db-{name}", 1, on=name, app="db", **apart("db")) for name in ("a1", "b1", "c1")]
    found = outage(objects, ZONE)
    for each in found["domains"]:
        alone = outage(objects, f"{ZONE}={each['value']}")
        assert (short(each), each["displaced"]) == (short(alone), len(alone["pods"]))
    assert (found["worst"], short(found)) == ("b", [("big", 1, 1), ("db", 3, 1)])
    result = run("drain", "--outage", "-l", ZONE, objects=objects)
    assert (result.exit_code, "Losing b (2 nodes) displaces 2 pods" in words(result)) == (1, True)


def test_progress_counts_the_domains_tried():
    seen = []
    planner(zones("a1", "a2", "b1")).outage(selector=ZONE, progress=seen.append)
    assert seen == [1, 2]
