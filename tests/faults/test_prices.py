"""NodePools are read, and no node is given the price of another type."""

from tests.catalog.builders import order, said, waiting
from tests.faults.test_templates import bought, plan

CLUSTER = "eks/eks.json.gz"
PRICES = {"p5.48xlarge": 55.04, "g6e.12xlarge": 10.49264}


def test_a_mixed_pool_names_each_type_at_its_own_price():
    answer = plan("eks/eks-onepool.json.gz", "eks/q1.yaml", "eks/onepool.yaml")
    lines = order(answer)
    assert lines and not waiting(answer) and "hourlyCost is not used" in said(answer)
    assert [cost for *_, cost in lines] == [round(PRICES[kind] * count, 6) for kind, _, _, count, _ in lines]
    before, after = (answer["clusterCost"][each]["hourlyCost"] for each in ("before", "after"))
    assert before == round(20 * 55.04 + 4 * 10.49264 + 6 * 0.768, 6)
    assert after == round(before + answer["scaleUp"][0]["hourlyCost"], 6)


def test_an_empty_pool_can_grow():
    answer = plan(CLUSTER, "eks/zero-pool.yaml")
    assert bought(answer) == {"h200": 1}
    assert [(kind, capacity, cost) for kind, _, capacity, _, cost in order(answer)] == [
        ("p5en.48xlarge", "on-demand", 63.296)
    ]


def test_a_pools_limits_hold():
    full = plan(CLUSTER, "eks/q1.yaml", "eks/nodepool.yaml")
    assert not bought(full) and "nvidia.com/gpu of the NodePool train" in said(full)
    raised = plan(CLUSTER, "eks/q1.yaml", "eks/nodepool.yaml", edit=lambda text: text.replace("160", "176"))
    assert bought(raised) == {"train": 2}


def test_they_hold_also_with_a_node_group_of_the_pools_name():
    answer = plan(CLUSTER, "eks/q1.yaml", "eks/nodepool.yaml", "eks/one-price.yaml")
    assert not bought(answer) and "nvidia.com/gpu of the NodePool train" in said(answer)
