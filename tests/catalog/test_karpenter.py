"""NodePools, EC2NodeClasses and NodeClaims as input."""

import json

import pytest
import yaml

from kubestow import from_objects
from kubestow.api.karpenter import EC2_NODE_CLASS
from kubestow.api.meta import to_builtins
from tests.catalog.builders import (
    CAPACITY,
    POOL,
    TYPE,
    A,
    B,
    aws_type,
    member,
    node_class,
    node_pool,
    order,
    plan,
    require,
    run,
    said,
    table,
    waiting,
)
from tests.objects import ZONE, ago, pod, pods, topology

AWS = "karpenter.k8s.aws/instance-"
LARGE = require(TYPE, "m5.large")
TAINT = {"key": "example.com/own", "effect": "NoSchedule"}
NODE_CONFIG = """MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config: {topologyManagerPolicy: single-numa-node, cpuManagerPolicy: static}
--//
Content-Type: text/x-shellscript

export TOKEN=secret: [
--//--
"""
USER_DATA = {
    "nodeadm": NODE_CONFIG,
    "bottlerocket": '[settings.kubernetes]\ntopology-manager-policy = "single-numa-node"\n',
    "flags": "# --topology-manager-policy=none\n"
    "bootstrap.sh --kubelet-extra-args '--topology-manager-policy=single-numa-node'",
}


def types(answer):
    return [each[0] for each in order(answer)]


@pytest.mark.parametrize(
    ("requirements", "want"),
    [
        ([require(f"{AWS}category", "r")], "r6i.large"),
        ([require(f"{AWS}category", "m"), require(f"{AWS}generation", "6", operator="Gt")], "m7g.large"),
        ([require(f"{AWS}family", "m5"), require(f"{AWS}cpu", "8", operator="Gte")], "m5.2xlarge"),
        ([require(f"{AWS}gpu-name", "l40s")], "g6e.xlarge"),
        ([require(f"{AWS}gpu-count", operator="Exists")], "g4dn.xlarge"),
        ([require(TYPE, "m5.large", "m5.xlarge"), require(f"{AWS}size", "large", operator="NotIn")], "m5.xlarge"),
    ],
)  # fmt: skip
def test_requirements(tmp_path, requirements, want):
    assert types(plan(tmp_path, node_pool("a", *requirements), pod("a"))) == [want]


def test_a_label_that_the_catalogue_does_not_tell_is_named(tmp_path):
    given = [node_pool("a", require(f"{AWS}hypervisor", "nitro")), pod("a")]
    prices = table(f"m9.large,2,8,,,us-east-1,{A},0.1,")
    assert f"does not tell {AWS}hypervisor" in said(plan(tmp_path, *given, catalogs=[prices]))
    assert types(plan(tmp_path, *given, catalogs=[prices, [aws_type("m9.large", 2, 8)]])) == ["m9.large"]


@pytest.mark.parametrize("requirement", [require("team", "p", "q"), require("team", operator="Exists")])
def test_a_label_is_set_to_what_the_pod_asks_for(tmp_path, requirement):
    asking = [pod(team, "100m", nodeSelector={"team": team}) for team in "pq"]
    answer = plan(tmp_path, node_pool("a", LARGE, requirement), asking)
    assert not waiting(answer) and answer["scaleUp"][0]["count"] == 2


@pytest.mark.parametrize(("limits", "added"), [({"cpu": 7}, 2), ({"nodes": 2}, 1), ({"memory": "1Gi"}, 0)])
def test_limits_count_the_members(tmp_path, limits, added):
    full = [member("m", "a", "m5.large", cpu=2), pod("old", 2, on="m")]
    answer = plan(tmp_path, node_pool("a", LARGE, limits=limits), full, pods("a", 4, "1500m"))
    assert waiting(answer) == 4 - added and f"{next(iter(limits))} of the NodePool a" in said(answer)


def test_weight_comes_before_price_until_the_limit(tmp_path):
    dear = node_pool("dear", require(TYPE, "r6i.large"), weight=10, limits={"cpu": 2})
    answer = plan(tmp_path, node_pool("cheap", LARGE), dear, pods("a", 2, "1500m"))
    assert {each["group"]: each["count"] for each in answer["scaleUp"]} == {"dear": 1, "cheap": 1}


def test_taints_keep_pods_off_and_startup_taints_do_not(tmp_path):
    assert waiting(plan(tmp_path, node_pool("a", LARGE, template={"taints": [TAINT]}), pod("a"))) == 1
    pool = node_pool("a", LARGE, template={"startupTaints": [TAINT]})
    assert types(plan(tmp_path, pool, pod("a"))) == ["m5.large"]
    answer = plan(
        tmp_path, pool, member("m", "a", "m5.large", created=ago(minutes=1), spec={"taints": [TAINT]}), pod("a")
    )
    assert (answer["pods"][0]["node"], answer["upcomingNodes"]) == ("m", ["m"])


def test_a_pool_whose_zones_are_unknown_still_has_zones(tmp_path):
    own = {"labelSelector": {}, "topologyKey": ZONE}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}
    answer = plan(tmp_path, node_pool("a", LARGE), pods("a", 3, affinity=apart))
    assert len(answer["scaleUp"][0]["zones"]) == 3 and "so they are assumed" in said(answer)
    answer = plan(tmp_path, node_pool("a", LARGE), pod("a", nodeSelector={ZONE: "eu-west-1b"}))
    assert order(answer) == [("m5.large", "eu-west-1b", "on-demand", 1, None)]


def test_min_values(tmp_path):
    assert "minValues asks for 2" in said(plan(tmp_path, node_pool("a", LARGE | {"minValues": 2}), pod("a")))
    pool = node_pool("a", require(TYPE, "m5.large", "m5.xlarge", minValues=2))
    assert "unless 2 values" in said(plan(tmp_path, pool, pod("a", 3)))


def test_a_static_pool_has_its_replicas_and_no_more(tmp_path):
    answer = plan(tmp_path, node_pool("a", LARGE, replicas=2), pods("a", 3, "1500m"))
    assert (waiting(answer), len(answer["upcomingNodes"]), order(answer)) == (1, 2, [])


def test_a_static_pool_starts_with_its_cheapest_type(tmp_path):
    answer = plan(tmp_path, node_pool("a", require(TYPE, "m5.xlarge", "c5.large"), replicas=2))
    assert answer["clusterCost"]["after"]["hourlyCost"] == 0.17


def test_the_node_class_gives_pods_and_disk(tmp_path):
    small = pods("a", 6, "10m", "10Mi")
    assert order(plan(tmp_path, node_pool("a", LARGE), node_class(kubelet={"maxPods": 2}), small))[0][3] == 3
    given = pod("a")
    given["spec"]["containers"][0]["resources"] = {"requests": {"ephemeral-storage": "50Gi"}}
    disk = [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi"}}]
    assert waiting(plan(tmp_path, node_pool("a", LARGE), node_class(), given)) == 1
    assert waiting(plan(tmp_path, node_pool("a", LARGE), node_class(blockDeviceMappings=disk), given)) == 0


def claim(labels=None, created=None, **status):
    metadata = {
        "name": "a-x7k2p",
        "labels": {POOL: "a", **(labels or {})},
        "creationTimestamp": created or ago(minutes=1),
    }
    spec = {"requirements": [require(TYPE, "m5.large", "m5.2xlarge")], "resources": {"requests": {"cpu": 6}}}
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec, "status": status}


LAUNCHED = {TYPE: "m5.2xlarge", ZONE: A, CAPACITY: "on-demand"}


@pytest.mark.parametrize(
    ("given", "counted"),
    [
        (claim(), True),
        (claim(LAUNCHED), True),
        (claim({TYPE: "z9.big"}, allocatable={"cpu": 7, "memory": "9Gi", "pods": 9}), True),
        (claim(LAUNCHED, allocatable={"cpu": 5, "memory": "9Gi", "pods": 9}), False),
        (claim(LAUNCHED, created=ago(hours=1)), False),
        (claim(conditions=[{"type": "Launched", "status": "False"}]), False),
        (claim(LAUNCHED, nodeName="m"), False),
    ],
)
@pytest.mark.parametrize("pools", [[], [node_pool("a", require(f"{AWS}family", "m5"))]], ids=["alone", "in its pool"])
def test_a_node_claim_is_an_upcoming_node(tmp_path, pools, given, counted):
    answer = plan(tmp_path, pools, given, member("m", "a", "m5.large", cpu=2), pod("a", 6))
    assert (answer["pods"][0]["node"] == "a-x7k2p") == counted
    assert bool(order(answer)) == (bool(pools) and not counted)


@pytest.mark.parametrize("user_data", USER_DATA.values(), ids=USER_DATA)
def test_karpenter_would_launch_a_type_whose_kubelet_rejects_the_pod(tmp_path, user_data):
    names = require(TYPE, "g6.48xlarge", "g5.48xlarge")  # the kubelet of a g5 sees no affinity
    given = [node_class(userData=user_data), pod("train", gpus=6)]
    answer = plan(tmp_path, node_pool("a", names), *given)
    [warning] = [each for each in answer["warnings"] if each.startswith("Karpenter would launch g6.48xlarge")]
    assert types(answer) == ["g5.48xlarge"] and warning.endswith("default/train")
    requirement = json.loads(warning[warning.index('{"key') : warning.rindex("}") + 1])
    assert requirement == require(TYPE, "g6.48xlarge", operator="NotIn")
    assert "would launch" not in said(plan(tmp_path, node_pool("a", names, requirement), *given))


def test_a_type_of_unknown_layout_is_not_offered_as_safe(tmp_path):
    pool = node_pool("a", require(TYPE, "g6.48xlarge", "g6e.48xlarge"))
    answer = plan(tmp_path, pool, node_class(userData=NODE_CONFIG), pod("train", gpus=6))
    assert answer["pods"][0]["certainty"] == "unverified"
    assert "the NUMA layout of g6e.48xlarge is not known" in said(answer)


def test_a_member_of_another_type_tells_the_policy(tmp_path):
    given = [
        node_pool("a", require(TYPE, "p5.48xlarge")),
        member("m", "a", "g6e.24xlarge", B, gpus=4),
        pod("a", gpus=6),
    ]
    assert plan(tmp_path, *given)["pods"][0]["certainty"] == "unverified"
    answer = plan(tmp_path, *given, topology("m", ((4, 2), (4, 2)), cpus=4, gpus=2))
    assert waiting(answer) == 1 and "No other type of the NodePool fits" in said(answer)


def test_user_data_is_not_kept():
    [found] = from_objects([node_class(userData=NODE_CONFIG)]).objects(EC2_NODE_CLASS).values()
    assert "secret" not in str(to_builtins(found)) and found.spec.user_data_kubelet.cpu_manager_policy == "static"


def test_a_misspelt_field_is_a_mistake(tmp_path):
    result = run(tmp_path, node_pool("a", LARGE, limit={"cpu": 0}), pod("a"), flags=["--strict"])
    assert result.exit_code == 1 and "spec.limit is ignored; did you mean limits?" in result.stderr


def test_a_bad_requirement_is_named(tmp_path):
    result = run(tmp_path, node_pool("a", require(f"{AWS}cpu", "many", operator="Gt")))
    assert result.exit_code == 2 and "NodePool a" in result.stderr and "requirements[0]" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(tmp_path, encoding):
    text = yaml.safe_dump_all([node_pool("a", require(TYPE, "p5.48xlarge")), node_class(userData=NODE_CONFIG)])
    (path := tmp_path / "pool.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert "kubelet rejects the pod" in said(plan(tmp_path, pod("a", gpus=6), flags=[str(path)]))
