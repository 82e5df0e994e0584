"""The order: each offering has its own price or none."""

import random

import pytest

from kubestow.engine.scaling.up import shortlist
from tests.catalog.builders import (
    CAPACITY,
    TYPE,
    A,
    B,
    C,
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
from tests.objects import ZONE, layout, node, pod, pods, spread

PRICES = table(
    f"m9.xlarge,4,16,,,us-east-1,{A},0.2,0.08",
    f"m9.xlarge,4,16,,,us-east-1,{B},0.19,0.09",
    f"m9.4xlarge,16,64,,,us-east-1,{A},0.9,",
    f"x9.16xlarge,64,1024,,,us-east-1,{A},,",
)


def named(*types, **spec):
    spec = {"instanceTypes": types, "nodeSelector": {"pool": "a"}, **spec}
    return {"apiVersion": "kubestow.io/v1alpha1", "kind": "NodeGroup", "metadata": {"name": "a"}, "spec": spec}


@pytest.mark.parametrize(
    ("given", "want"),
    [
        (pods("a", 2, 3), [("m9.xlarge", A, "spot", 2, 0.16)]),
        (pod("a", 3, nodeSelector={ZONE: B}), [("m9.xlarge", B, "spot", 1, 0.09)]),
        (pod("a", 3, nodeSelector={CAPACITY: "on-demand"}), [("m9.xlarge", B, "on-demand", 1, 0.19)]),
        (pod("a", 8), [("m9.4xlarge", A, "on-demand", 1, 0.9)]),
        (pod("a", 8, nodeSelector={CAPACITY: "spot"}), [("m9.4xlarge", A, "spot", 1, None)]),
        (pod("a", 8, nodeSelector={ZONE: B}), []),
        (pod("a", 32, nodeSelector={CAPACITY: "spot"}), [("x9.16xlarge", A, "spot", 1, None)]),
    ],
)
def test_the_cheapest_offering_at_its_own_price(tmp_path, given, want):
    answer = plan(tmp_path, node_pool("a"), given, catalogs=[PRICES])
    assert order(answer) == want
    assert ("unpriced" in said(answer)) == any(each[-1] is None for each in want)


def test_the_clusters_total_in_json_table_and_page(tmp_path):
    cluster = [node_pool("a"), member("old", "a", "m9.4xlarge", cpu=0), node("other", cpu=0), pods("a", 2, 3)]
    answer = plan(tmp_path, *cluster, catalogs=[PRICES])
    assert (answer["scaleUp"][0]["hourlyCost"], answer["scaleUp"][0]["monthlyCost"]) == (0.16, 116.8)
    assert answer["clusterCost"]["after"] == {
        "nodes": 4, "hourlyCost": None, "monthlyCost": None, "unpricedNodes": 1, "pricedHourlyCost": 1.06,
    }  # fmt: skip
    text = " ".join(run(tmp_path, *cluster, catalogs=[PRICES]).stdout.split())
    page = run(tmp_path, *cluster, catalogs=[PRICES], flags=["-ohtml"]).stdout
    assert f"a 2 m9.xlarge {A} spot 0.16 116.80" in text
    assert ",".join(f'["{cell}",null]' for cell in (2, "m9.xlarge", A, "spot", "0.16", "116.80")) in page
    for each in (text, page):
        assert "Before: 2 nodes, 0.90 an hour, 657.00 a month, without 1 unpriced" in each


def test_a_list_price_holds_only_in_its_region(tmp_path):
    here = plan(tmp_path, named("p5.48xlarge", zones=[A]), pod("a", gpus=8))
    assert order(here) == [("p5.48xlarge", A, "on-demand", 1, 55.04)] and "2026-07-20" in said(here)
    there = [named("p5.48xlarge", "g6.48xlarge", zones=["eu-west-1a"]), pod("a", gpus=8)]
    assert order(plan(tmp_path, *there)) == [("g6.48xlarge", "eu-west-1a", "on-demand", 1, None)]
    assert "unpriced" in run(tmp_path, *there).stdout
    assert run(tmp_path, *there, flags=["--max-hourly-cost=1000"]).exit_code == 1


def test_zone_ids_and_regions_of_a_worldwide_table(tmp_path):
    rows = ("us-east-1,use1-az1,0.2,0.08", "us-east-1,use1-az2,0.2,0.05", "us-west-2,usw2-az1,0.1,0.01")
    catalogs = [table(*(f"m9.xlarge,4,16,,,{each}" for each in rows))]
    paired = plan(tmp_path, node_pool("a"), node_class([A, B]), pod("a"), catalogs=catalogs)
    assert order(paired) == [("m9.xlarge", B, "spot", 1, 0.05)]
    unpaired = plan(tmp_path, node_pool("a"), pod("a"), catalogs=catalogs, flags=["--region=us-east-1"])
    assert order(unpaired)[0][-1] == 0.08 and "highest" in unpaired["scaleUp"][0]["offerings"][0]["priceSource"]
    nowhere = plan(tmp_path, node_pool("a"), pod("a"), catalogs=catalogs)
    assert order(nowhere)[0][-1] is None and "--region" in said(nowhere)


def test_hourly_cost_is_for_a_group_of_one_type(tmp_path):
    assert order(plan(tmp_path, named("m5.large", hourlyCost=7), pod("a")))[0][-1] == 7
    mixed = plan(tmp_path, named("m5.large", "m5.xlarge", hourlyCost=7), pod("a"))
    assert order(mixed)[0][-1] == 0.096 and "hourlyCost is not used" in said(mixed)


def test_a_member_outranks_the_formula_in_every_zone(tmp_path):
    given = [node_pool("a", require(TYPE, "m5.xlarge")), node_class([A, B]), pod("a", "3950m", nodeSelector={ZONE: B})]
    assert "as m5.xlarge" in said(plan(tmp_path, *given))
    answer = plan(tmp_path, *given, member("m", "a", "m5.xlarge", cpu=4))
    assert order(answer) == [("m5.xlarge", B, "on-demand", 1, 0.192)] and "formula" not in said(answer)


def test_a_type_that_the_catalogue_lacks_is_named(tmp_path):
    answer = plan(tmp_path, named("z9.large"), pod("a"))
    assert waiting(answer) == 1 and "the catalogue has no z9.large; give --catalog" in said(answer)


@pytest.mark.parametrize(
    ("spec", "gpus", "want"),
    [
        ({}, 6, (True, "unverified")),
        ({"kubelet": {"topologyManagerPolicy": "single-numa-node"}}, 4, (True, "exact")),
        ({"kubelet": {"topologyManagerPolicy": "single-numa-node"}}, 6, (False, "exact")),
        ({"kubelet": {"topologyManagerPolicy": "best-effort"}}, 6, (True, "exact")),
        ({"template": {"topology": {"attributes": layout()["attributes"]}}}, 6, (False, "exact")),
    ],
)
def test_the_layout_does_not_tell_the_policy(tmp_path, spec, gpus, want):
    [found] = plan(tmp_path, named("p5.48xlarge", **spec), pod("a", gpus=gpus))["pods"]
    assert (bool(found["node"]), found["certainty"]) == want


def test_spread_pods_get_nodes_in_each_zone(tmp_path):
    pool = node_pool("a", require(TYPE, "m5.large"))
    answer = plan(tmp_path, pool, node_class([A, B, C]), pods("a", 3, 1, **spread("a")))
    assert [each[1] for each in order(answer)] == [A, B, C]


@pytest.mark.parametrize("seed", range(3))
def test_the_shortlist_loses_no_pod_and_little_money(tmp_path, monkeypatch, seed):
    r = random.Random(seed)
    sizes = [(cpus := r.choice([2, 4, 8, 16, 32]), cpus * r.choice([2, 4, 8]), r.choice([0, 0, 1])) for _ in range(40)]
    costs = [round((cpus / 30 + gib / 200 + gpus) * r.uniform(1, 1.5), 3) for cpus, gib, gpus in sizes]
    rows = [
        f"m{n}.big,{cpus},{gib},{'L4' * gpus},{gpus},us-east-1,{A},{costs[n]},"
        for n, (cpus, gib, gpus) in enumerate(sizes)
    ]
    given = [node_pool("a"), pods("a", 4, 3, "2Gi"), pods("b", 2, 1, "20Gi"), pod("c", gpus=1)]
    given.append(pod("d", nodeSelector={TYPE: "m7.big"}))
    monkeypatch.setattr(shortlist, "_FEW", 0)
    short = plan(tmp_path, *given, catalogs=[table(*rows)])
    monkeypatch.setattr(shortlist.Demand, "shortlist", lambda self, launchables, *_: range(len(launchables)))
    whole = plan(tmp_path, *given, catalogs=[table(*rows)])
    assert not waiting(short) and short["scaleUp"][0]["hourlyCost"] <= 1.05 * whole["scaleUp"][0]["hourlyCost"]
