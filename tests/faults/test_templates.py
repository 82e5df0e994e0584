"""A template is what a group's members have in common, and says what it does not know."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow.cli import main
from tests.objects import NOW, ZONE, added_nodes, ago, apart, group, node, planner, pod, pods, spread, unplaced

DATA = Path(__file__).parent / "data"
POOL, RACK, TYPE = "karpenter.sh/nodepool", "example.com/rack", "node.kubernetes.io/instance-type"


def plan(*names, flags=(), edit=None):
    paths = [str(DATA / name) for name in names]
    text = edit(Path(paths.pop()).read_text()) if edit else None
    arguments = ["plan", *paths, *(["-"] if edit else []), *flags, f"--now={NOW.isoformat()}", "-ojson"]
    return json.loads(CliRunner().invoke(main, arguments, text, catch_exceptions=False).stdout)


def bought(answer):
    return {each["group"]: each["count"] for each in answer["scaleUp"]}


def without(kind):
    return lambda text: "\n---\n".join(each for each in text.split("\n---\n") if f"\nkind: {kind}\n" not in each)


def reasons(result):
    return " ".join(line for groups in result.group_reasons.values() for lines in groups.values() for line in lines)


def tainted(*keys):
    return {"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]}


def full(name, **kwargs):
    return [node(name, "a", **kwargs), pod(f"on-{name}", 8, on=name)]


@pytest.mark.parametrize(
    ("name", "infer", "want"),
    [
        ("spot-notice-taint", True, {"spot": 1}),
        ("startup-taint-ebs", True, {}),
        ("karpenter-mixed-capacity", True, {"default": 1}),
        ("attach-limit-from-zero", False, {"pool": 4}),
        ("daemonset-late-label-declared", False, {"default": 4}),
        ("ebs-zone-from-zero", False, {"b": 1}),
        ("ephemeral-storage-from-zero", False, {"pool": 1}),
    ],
)
def test_the_right_nodes_are_bought(name, infer, want):
    answer = plan(f"clusters/{name}.yaml", flags=["--infer-groups"] * infer)
    assert bought(answer) == want
    assert all(each["node"] for each in answer["pods"])


@pytest.mark.parametrize(("name", "want"), [("spot-notice-taint", {"spot": 1}), ("startup-taint-ebs", {})])
def test_the_members_show_what_an_unknown_taint_means(name, want):
    def edit(text):
        return re.sub("aws-node-termination-handler/spot-itn|ebs.csi.aws.com/agent-not-ready", "example.com/x", text)

    answer = plan(f"clusters/{name}.yaml", flags=["--infer-groups"], edit=edit)
    assert bought(answer) == want and all(each["node"] for each in answer["pods"])


@pytest.mark.parametrize("flag", ["--status-taint", "--startup-taint"])
def test_plan_takes_the_taint_flags(flag):
    def edit(text):
        return text.replace("spec: {}", "spec: {taints: [{key: example.com/x, effect: NoSchedule}]}", 1)

    name = "clusters/daemonset-late-label-declared.yaml"
    assert "--status-taint=example.com/x" in json.dumps(plan(name, edit=edit))
    assert bought(plan(name, flags=[flag, "example.com/x"], edit=edit))


def test_a_taint_is_passing_though_its_node_is_alone_in_its_zone():
    nodes = full("x", labels={ZONE: "x"}, spec=tainted("repair")) + full("y", labels={ZONE: "y"})
    assert added_nodes(planner(group("a", learned=True), nodes, pod("p", nodeSelector={ZONE: "x"})).plan()) == {"a": 1}


@pytest.mark.parametrize("learned", [True, False])
def test_a_taint_that_all_members_have_stays(learned):
    nodes = full("x", spec=tainted("team")) + full("y", spec=tainted("team", "repair"))
    tolerant = pod("tolerant", 8, tolerations=[{"key": "team", "operator": "Exists"}])
    assert unplaced(planner(group("a", learned=learned), nodes, pod("p"), tolerant).plan()) == ["p"]


def test_members_of_another_instance_type_fill_nothing_in():
    declared = group("a", labels={TYPE: "cpu"})
    assert added_nodes(planner(declared, full("x", labels={TYPE: "gpu"}, gpus=1), pod("p", gpus=1)).plan()) == {}


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("attach-limit-from-zero", "Secret", "no member shows the attach limit"),
        ("attach-limit-from-zero", "CSINode", "the attach limit of new nodes is unknown"),
        ("ephemeral-storage-from-zero", "Secret", "the least that other nodes have is assumed"),
        ("ephemeral-storage-from-zero", "Node", "template lacks ephemeral-storage"),
    ],
)
def test_what_is_assumed_or_unknown_is_named(name, kind, words):
    assert words in json.dumps(plan(f"clusters/{name}.yaml", edit=without(kind)))


def test_a_label_that_a_volume_needs_and_the_template_lacks_is_named():
    answer = plan("clusters/ebs-zone-from-zero.yaml", edit=lambda text: text.replace("zone: zone-b}", "x: z}"))
    assert bought(answer) == {} and "template lacks the label topology.ebs.csi.aws.com/zone" in json.dumps(answer)


def test_fargate_pods_buy_nothing_and_preempt_nobody():
    answer = plan("clusters/eks-fargate.yaml", flags=["--infer-groups"])
    assert bought(answer) == {} and "busy-1" not in json.dumps(answer)
    assert any("Fargate makes a node" in each for each in answer["warnings"])


def test_declared_and_inferred_groups_merge():
    answer = plan("eks/eks.json.gz", "eks/one-price.yaml", "eks/q1.yaml", flags=["--infer-groups"])
    assert all(each["node"] for each in answer["pods"])
    assert any(re.search("were inferred.*: .*infer", each) and "train" not in each for each in answer["warnings"])


def test_a_group_without_a_selector_takes_the_pool_of_its_name():
    nodes = [node(name, labels={POOL: name}, cpu=cpu) for name, cpu in (("small", 1), ("large", 8))]
    priced = group("large", 2, learned=True, spec={"nodeSelector": None})
    [option] = planner(priced, nodes, pods("p", 2, 8), infer_groups=True).plan().scale_up
    assert (option.group, option.hourly_cost) == ("large", 2)


def test_a_new_nodes_rack_is_not_known():
    answer = plan("eks/eks-awsrack.json.gz", "eks/rack200-aws.yaml", flags=["--infer-groups"])
    assert bought(answer) == {}
    assert "A new node's topology.k8s.aws/network-node-layer-3 is not known" in json.dumps(answer)


def required(key, operator, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


@pytest.mark.parametrize(
    "needs", [{"nodeSelector": {RACK: "r1"}}, apart("p", RACK), spread("p", RACK), required(RACK, "NotIn", "r2")]
)
def test_a_rack_is_unknown_unless_the_group_pins_it(needs):
    objects = [*full("x", labels={RACK: "r1"}), pod("p", **needs)]
    result = planner(group("a", learned=True), objects).plan()
    assert added_nodes(result) == {} and f"A new node's {RACK} is not known" in reasons(result)
    assert added_nodes(planner(group("a", labels={RACK: "r1"}), objects).plan()) == {"a": 1}


@pytest.mark.parametrize(
    ("needs", "fits"),
    [
        ({"nodeSelector": {"debug": "on"}}, False),
        (required("debug", "DoesNotExist"), True),
        (required("image", "NotIn", "1"), False),
        (required("image", "NotIn", "3"), True),
    ],
)
def test_labels_on_which_members_differ(needs, fits):
    nodes = full("x", labels={"debug": "on", "image": "1"}) + full("y", labels={"image": "2"})
    result = planner(group("a", learned=True), nodes, pod("p", **needs)).plan()
    assert (bool(added_nodes(result)), "is not known" in reasons(result)) == (fits, not fits)


def test_a_label_that_repeats_the_members_name_is_not_inherited():
    local = {"topology.topolvm.io/node": "x"}
    assert not added_nodes(planner(group("a"), full("x", labels=local), pod("p", nodeSelector=local)).plan())


LABELS = {ZONE: "xy", TYPE: "st", "karpenter.sh/capacity-type": ["spot", "on-demand"], RACK: "12", "debug": "1"}
SOME_LABELS = st.fixed_dictionaries({}, optional={key: st.sampled_from(values) for key, values in LABELS.items()})
MEMBERS = st.fixed_dictionaries(
    {
        "labels": st.builds(lambda labels, pool: labels | {POOL: pool}, SOME_LABELS, st.sampled_from("aab")),
        "spec": st.sampled_from([None, None, tainted("repair"), tainted("team", "repair")]),
        "created": st.sampled_from([ago(days=1), ago(days=2), ago(minutes=1)]),
        "cpu": st.sampled_from([4, 8]),
        "gpus": st.sampled_from([0, 0, 2]),
        "daemon": st.sampled_from([0, 1, 2]),
    }
)
SELECTORS = SOME_LABELS.map(lambda labels: dict(list(labels.items())[:1]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(MEMBERS, min_size=2, max_size=5), SELECTORS, st.booleans(), st.data())
def test_renaming_nodes_changes_no_purchase(members, selector, declared, data):
    def purchase(names):
        objects = [group("a", spec={"nodeSelector": {POOL: "a"}})] * declared
        for name, member in sorted(zip(names, members, strict=True)):  # as kubectl lists them
            cpus = member["daemon"]
            objects.append(node(name, **{key: value for key, value in member.items() if key != "daemon"}))
            objects += [pod(f"agent-{name}", cpus, on=name, owner="DaemonSet", app="agent")] * bool(cpus)
            objects.append(pod(f"busy-{name}", member["cpu"] - cpus, on=name))
        result = planner(objects, pods("p", 5, 2, nodeSelector=selector), pod("ml", gpus=1), infer_groups=True).plan()
        return [(each.group, len(each.nodes), each.zones) for each in result.scale_up], unplaced(result)

    names = [f"n{index}" for index in range(len(members))]
    assert purchase(names) == purchase(names[::-1]) == purchase(data.draw(st.permutations(names)))
