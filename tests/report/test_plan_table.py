"""What the table, and with it the page, says of unschedulable and moved pods."""

from kubestow.report.plan_table import show_plan
from kubestow.report.table import TextPage
from tests.objects import node, planner, pod, pods, topology


def table(*objects, **steps):
    asked, page = planner(*objects), TextPage(999)
    show_plan(page, asked.plan(**steps), asked.cluster, wide=False)
    return str(page)


def test_a_failure_is_titled_with_a_pod_that_failed():
    assert "Pod default/p2 and 1 alike: no place for 2 pods" in table(
        node("a"), [pod(f"p{index}", 4, app="p") for index in range(4)]
    )


def test_reasons_quote_what_the_plan_leaves_free():
    first = pod("big", 1, gpus=5, priority=9)
    assert "at most 4 nvidia" in table(node("a", gpus=5), pod("old", 1, gpus=1, on="a", priority=9), first)
    text = table(node("a", gpus=5), pod("old", 1, gpus=1, on="a", priority=9), first, pods("small", 3, 1, gpus=1))
    assert "other pods are placed" in text and "at most 1 nvidia" in text and "at most 4" not in text


def test_a_repack_within_a_node_says_so():
    held = [pod(f"held-{index}", 1, gpus=1, on="a") for index in range(2)]
    text = table(node("a", cpu=64, gpus=8), topology("a", ((31, 3), (31, 3))), held, pod("big", 2, gpus=4), repack=True)
    assert "the same node, anew" in text
