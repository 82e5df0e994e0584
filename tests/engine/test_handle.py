from kubestow import Handle, NodeInfo, NodePlugin, Placer, PodInfo, Snapshot, from_objects
from kubestow.testing import make_handle, make_node, make_node_info, make_pod


def test_a_handle_lists_the_snapshot_in_use_and_then_the_one_before():
    gpus = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {}}
    handle = Handle()
    with handle.using(Snapshot(from_objects([gpus]))):
        with handle.using(Snapshot()):
            assert handle.lister.device_classes() == []
        assert [each.name for each in handle.lister.device_classes()] == ["gpu"]
    assert handle.lister.delegate is None


def test_a_plugin_gets_the_node_info_with_its_node_and_pods():
    seen = []

    class Looking(NodePlugin):
        name = "Looking"

        def filter(self, pod, node):
            seen.append((type(node), node.name, [each.key for each in node.pods]))

    info = make_node_info(make_node("old"), make_pod("p"))
    info.node = make_node("a")
    info.add_pod(PodInfo(make_pod("q")))
    assert Placer(make_handle(info, plugins=(Looking(),))).place(PodInfo(make_pod("r"))).node == "a"
    assert seen[0] == (NodeInfo, "a", ["default/p", "default/q"])
