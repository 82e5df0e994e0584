"""A rule of your own: the web namespace stays off a node that is due for repair."""

import kubestow


class Repairs(kubestow.NodePlugin):
    name = "Repairs"
    reads = ("namespace",)
    invalidates = kubestow.Invalidates.NOTHING

    def filter(self, pod: kubestow.PodInfo, node: kubestow.NodeInfo) -> str | None:
        return "node(s) were due for repair" if pod.namespace == "web" and node.name == "cpu-2" else None


planner = kubestow.Planner(kubestow.load(["examples/gpu-cluster"]), kubestow.Handle(plugins=[Repairs()]))
(gateway,) = planner.explain("web/gateway").result
print(gateway.feasible, gateway.rejected["cpu-2"])
