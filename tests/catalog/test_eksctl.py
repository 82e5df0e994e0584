"""A cluster that does not exist yet, from its eksctl file."""

import pytest
import yaml
from click.testing import CliRunner

from kubestow.cli import main
from tests.catalog.builders import TYPE, A, B, cluster_config, order, plan, run, said, waiting
from tests.cli.test_snippets import ROOT, blocks
from tests.objects import ZONE, node, pod, pods

EMPTY = {"name": "a", "minSize": 0, "maxSize": 3, "availabilityZones": [A]}


def test_it_starts_with_its_desired_nodes_and_grows_to_its_maximum(tmp_path):
    given = [cluster_config(EMPTY | {"desiredCapacity": 1}), pods("a", 4, "1500m")]
    answer = plan(tmp_path, *given)
    assert (order(answer), waiting(answer)) == ([("m5.large", A, "on-demand", 2, 0.192)], 1)
    cost = answer["clusterCost"]
    assert (cost["before"]["hourlyCost"], cost["after"]["hourlyCost"], cost["awaited"][0]["count"]) == (0.096, 0.288, 1)
    assert "Nodes that are asked for already" in run(tmp_path, *given).stdout


def test_a_file_alone_is_priced(tmp_path):
    result = run(tmp_path, cluster_config({"name": "a"}), flags=["--strict"])
    assert result.exit_code == 0 and "2 nodes, 0.19 an hour, 140.16 a month" in result.stdout


def test_a_group_that_exists_is_not_started_again(tmp_path):
    running = node("old", labels={"eks.amazonaws.com/nodegroup": "a", TYPE: "m5.large", ZONE: A})
    assert plan(tmp_path, cluster_config(EMPTY | {"desiredCapacity": 2}), running)["upcomingNodes"] == []


@pytest.mark.parametrize(
    ("group", "want"),
    [
        ({"instanceTypes": ["m5.2xlarge", "m5.xlarge"], "spot": True}, ("m5.xlarge", A, "spot")),
        ({"instanceSelector": {"vCPUs": 4, "memory": "32GiB", "gpus": 0}}, ("r6i.xlarge", A, "on-demand")),
        ({"instanceType": "m7g.large", "availabilityZones": None, "subnets": ["one"]}, ("m7g.large", B, "on-demand")),
        (
            {"instancesDistribution": {"instanceTypes": ["c5.large"], "onDemandPercentageAboveBaseCapacity": 0}},
            ("c5.large", A, "spot"),
        ),
    ],
)
def test_types_zones_and_capacity(tmp_path, group, want):
    config = cluster_config(nodeGroups=[EMPTY | group], vpc={"subnets": {"private": {"one": {"az": B}}}})
    assert order(plan(tmp_path, config, pod("a")))[0][:3] == want


@pytest.mark.parametrize(
    "taints", [{"own": "yes:NoSchedule"}, [{"key": "own", "value": "yes", "effect": "NoSchedule"}]]
)
def test_labels_and_both_forms_of_taint(tmp_path, taints):
    config = cluster_config(EMPTY | {"labels": {"role": "web"}, "taints": taints})
    welcome = pod("a", nodeSelector={"role": "web"}, tolerations=[{"key": "own", "value": "yes"}])
    assert [bool(each["node"]) for each in plan(tmp_path, config, welcome, pod("b"))["pods"]] == [True, False]


def test_max_pods_efa_and_the_kubelets_policy(tmp_path):
    assert order(plan(tmp_path, cluster_config(EMPTY | {"maxPodsPerNode": 2}), pods("a", 4, "10m")))[0][3] == 2
    p5, given = EMPTY | {"instanceType": "p5.48xlarge"}, pod("a", gpus=6)
    given["spec"]["containers"][0]["resources"]["limits"]["vpc.amazonaws.com/efa"] = 4
    aligned = {"efaEnabled": True, "kubeletExtraConfig": {"topologyManagerPolicy": "single-numa-node"}}
    left = [waiting(plan(tmp_path, cluster_config(p5 | more), given)) for more in ({}, {"efaEnabled": True}, aligned)]
    assert left == [1, 0, 1]


def test_the_type_of_a_launch_template_is_a_members_or_unknown(tmp_path):
    config = cluster_config(EMPTY | {"launchTemplate": {"id": "lt-1"}, "desiredCapacity": 1})
    answer = plan(tmp_path, config, pod("a"))
    assert (waiting(answer), answer["clusterCost"]["after"]["nodes"]) == (1, 0) and "start with" in said(answer)
    running = node("old", cpu=2, labels={"eks.amazonaws.com/nodegroup": "a", TYPE: "c5.large", ZONE: A})
    assert order(plan(tmp_path, config, running, pods("a", 2, "1500m"))) == [("c5.large", A, "on-demand", 1, 0.085)]


@pytest.mark.parametrize(
    "group",
    [{"amiFamily": "WindowsServer2022CoreContainer"}, {"availabilityZones": ["us-east-1-bos-1a"]}, {"spot": True}],
)
def test_starting_nodes_do_not_get_the_price_of_plain_ones(tmp_path, group):
    answer = plan(tmp_path, cluster_config({"name": "a"} | group))
    assert answer["clusterCost"]["after"]["unpricedNodes"] == 2 and "offerings are unpriced" in said(answer)


def test_a_misspelt_field_is_a_mistake(tmp_path):
    result = run(tmp_path, cluster_config(EMPTY | {"instancetype": "p5.48xlarge"}), flags=["--strict"])
    assert result.exit_code == 1 and "managedNodeGroups[0].instancetype is ignored; did you mean" in result.stderr


def test_what_is_missing_is_named(tmp_path):
    assert "launch template" in said(
        plan(tmp_path, cluster_config(EMPTY | {"launchTemplate": {"id": "lt-1"}}), pod("a"))
    )
    result = run(tmp_path, cluster_config(EMPTY | {"desiredCapacity": 9}))
    assert result.exit_code == 2 and "managedNodeGroups[0]" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(tmp_path, encoding):
    text = yaml.safe_dump(cluster_config(EMPTY)).replace("\n", "\r\n")
    (path := tmp_path / "cluster.yaml").write_bytes(text.encode(encoding))
    assert order(plan(tmp_path, pod("a"), flags=[str(path)])) == [("m5.large", A, "on-demand", 1, 0.096)]


def test_the_manual_shows_the_examples_order(monkeypatch):
    monkeypatch.chdir(ROOT)
    page = "tasks/price-a-cluster.md"
    result = CliRunner().invoke(main, blocks(page, "sh")[1].split()[1:])
    shown = (ROOT / "docs" / page).read_text().partition("```\nNodes to add")[2].partition("```")[0]
    lines = [line for line in shown.splitlines() if "COST" in line or "a month" in line]
    assert result.exit_code == 0 and len(lines) == 3 and set(lines) <= set(result.stdout.splitlines())
