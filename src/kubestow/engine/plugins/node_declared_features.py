"""NodeDeclaredFeatures: the node's kubelet must declare the features that the pod needs.

Upstream: pkg/scheduler/framework/plugins/nodedeclaredfeatures.
"""

from kubestow.engine.framework.interface import BuiltIn, Filter
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex


class NodeDeclaredFeatures(BuiltIn):
    name = "NodeDeclaredFeatures"
    triggers = "resources.required_features"

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        required = set(pod.resources.required_features)
        if not (required and self.settings.gates["NodeDeclaredFeatures"]):
            return None

        def explain(row: int) -> tuple[str, str]:
            missing = ", ".join(sorted(required.difference(snapshot.at(row).node.status.declared_features)))
            return f"does not declare {missing}", f"run a kubelet that has {missing}"

        none: tuple[str, ...] = ()
        declared = snapshot.tracker(NodeIndex).attribute("features", lambda node: node.status.declared_features, none)
        lacking = declared.map(lambda features: not required.issubset(features))
        return Fixed({"node(s) didn't match Pod's required features": lacking}, explain)
