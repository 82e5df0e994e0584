"""Running pods that the topology assumed for their node would never have admitted."""

from collections.abc import Mapping

from kubestow.api.cluster import Cluster
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import NumaState, admit, replay_topology
from kubestow.engine.snapshot.pod_resources import pod_resource


def refused_running_pods(cluster: Cluster, assumed: Mapping[str, NodeResourceTopology]) -> list[Pod]:
    """Those that even an empty node would refuse. Either the NodeGroup is wrong, or they could not start again."""
    empty: dict[str, NumaState | None] = {}
    refused = []
    for pod in cluster.bound.values() if assumed else ():
        node = pod.spec.node_name
        if node in assumed and (pod_request := pod_resource(pod).pod_request):
            if node not in empty:
                empty[node] = replay_topology(assumed[node], cluster.nodes[node], []).state
            if (state := empty[node]) and not admit(state, pod_request).admitted:
                refused.append(pod)
    return refused
