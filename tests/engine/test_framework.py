import pytest

from kubestow import Handle, Invalidates, NodePlugin, Placer, Planner, Plugin, PodInfo, Unschedulable, from_objects
from kubestow.api.meta import convert
from kubestow.api.scheduler_config import SchedulerConfig
from kubestow.engine.framework.interface import Nomination
from kubestow.engine.scheduling.explain import explain
from kubestow.testing import make_handle, make_node, make_node_info, make_pod
from tests import objects


class Racks(NodePlugin):
    name = "Racks"
    weight = 5

    def __init__(self):
        self.asked = []

    def filter(self, pod, node):
        self.asked.append(node.name)
        return "node(s) were in a hot rack" if node.node.labels.get("rack") == "hot" else None

    def score(self, pod, node):
        return 100 if node.name == "c" else 0


class CachedRacks(Racks):
    reads = ()
    invalidates = Invalidates.NODE


def racks(plugin, count=3):
    others = [make_node(f"n{index}") for index in range(count - 3)]
    return make_handle(
        make_node("a", labels={"rack": "hot"}), make_node("b"), make_node("c"), *others, plugins=(plugin,)
    )


def test_a_plugin_of_ones_own_filters_and_scores():
    result = explain(racks(Racks()), PodInfo(make_pod("p")))
    assert (result.best, result.rejected) == ("c", {"a": ["node(s) were in a hot rack"]})
    assert result.scores["c"]["Racks"] == 500


@pytest.mark.parametrize(("plugin", "asked_again"), [(Racks, 20), (CachedRacks, 1)])
def test_only_a_plugin_that_declares_what_it_reads_is_cached(plugin, asked_again):
    placer = Placer(racks(plugin := plugin(), 20))
    placer.place_all([make_pod("p"), make_pod("q")])
    plugin.asked.clear()
    placer.place(PodInfo(make_pod("r")))
    assert len(plugin.asked) == asked_again


def test_a_profile_can_disable_a_plugin_of_ones_own():
    config = convert({"profiles": [{"plugins": {"filter": {"disabled": [{"name": "Racks"}]}}}]}, SchedulerConfig)
    cluster = from_objects([objects.node("a", labels={"rack": "hot"}), objects.pod("p")])
    assert Planner(cluster, Handle(config, plugins=[Racks()])).plan().placements[0].node == "a"
    assert Planner(cluster, Handle(plugins=[Racks()])).plan().placements[0].node is None


def test_a_score_out_of_range_is_an_error():
    class Wild(NodePlugin):
        name = "Wild"

        def score(self, pod, node):
            return 101

    with pytest.raises(ValueError, match="Wild gave the score 101"):
        Placer(racks(Wild())).place(PodInfo(make_pod("p")))


class Witness(Plugin):
    def __init__(self, name, log, fails_at=None):
        self.name, self.log, self.fails_at = name, log, fails_at

    def note(self, step):
        self.log.append(f"{self.name} {step}")
        if step == self.fails_at:
            raise Unschedulable("no licence")

    def reserve(self, pod, node, snapshot):
        self.note("reserve")

    def unreserve(self, pod, node, snapshot):
        self.note("unreserve")

    def pre_bind(self, pod, node, snapshot):
        self.note("pre-bind")


@pytest.mark.parametrize(
    ("fails_at", "steps"),
    [
        (None, "a reserve, b reserve, a pre-bind, b pre-bind"),
        ("reserve", "a reserve, b reserve, b unreserve, a unreserve"),
        ("pre-bind", "a reserve, b reserve, a pre-bind, b pre-bind, b unreserve, a unreserve"),
    ],
)
def test_a_failed_reserve_or_pre_bind_is_undone_in_reverse(fails_at, steps):
    log = []
    handle = make_handle(make_node("n"), plugins=(Witness("a", log), Witness("b", log, fails_at)))
    placement = Placer(handle).place(PodInfo(make_pod("p")))
    assert ", ".join(log) == steps
    assert (placement.message, len(handle.snapshot.pod_rows)) == (("no licence", 0) if fails_at else (None, 1))


def test_a_post_filter_of_ones_own_can_make_room():
    class Bully(Plugin):
        name = "Bully"

        def post_filter(self, verdict):
            return Nomination("n", tuple(verdict.snapshot.node("n").pods))

    handle = make_handle(make_node_info(make_node("n"), make_pod("old", {"cpu": 8})), plugins=(Bully(),))
    placement = Placer(handle).place(PodInfo(make_pod("new", {"cpu": 8})))
    assert (placement.node, [each.name for each in placement.victims]) == ("n", ["old"])


def test_pods_are_placed_by_priority_then_age_then_input_order():
    def created(days):
        return {"creationTimestamp": objects.ago(days=days)}

    pods = [objects.pod("new-1"), objects.pod("young", metadata=created(1)), objects.pod("new-0")]
    pods += [objects.pod("old", metadata=created(2)), objects.pod("urgent", priority=1)]
    plan = objects.planner(objects.node("n"), pods).plan()
    assert [each.pod.name for each in plan.placements] == ["urgent", "old", "young", "new-1", "new-0"]


def test_ties_go_by_node_name_whatever_the_input_order():
    plan = objects.planner([objects.node(name) for name in "cab"], objects.pods("web", 3)).plan()
    assert [each.node for each in plan.placements] == ["a", "b", "c"]


def test_a_pod_is_tried_again_once_its_companion_is_placed():
    plan = objects.planner(objects.node("n"), objects.pod("web", **objects.near("cache")), objects.pod("cache")).plan()
    assert objects.unplaced(plan) == []


def test_a_pod_that_names_its_node_meets_only_the_kubelet():
    cordoned = objects.node("n", cpu=1, spec={"unschedulable": True, "taints": [{"key": "k", "effect": "NoSchedule"}]})
    template = {"metadata": {"labels": {"app": "x"}}, "spec": objects.pod("x", "600m")["spec"] | {"nodeName": "n"}}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "x"}}, "template": template}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "x"}, "spec": spec}
    plan = objects.planner(cordoned, objects.node("other"), deployment).plan()
    assert [each.node for each in plan.placements] == ["n", None]


def test_a_device_that_the_exporter_could_not_locate_leaves_the_node_unverified():
    topology = objects.topology("n", unlocatedResources="example.com/nic")
    plan = objects.planner(objects.node("n", gpus=8), topology, objects.pod("p", gpus=1)).plan()
    assert plan.placements[0].certainty == "unverified"
    assert "example.com/nic: n" in plan.warnings[0]
