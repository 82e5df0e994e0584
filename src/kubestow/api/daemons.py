"""DaemonSets: the pod that each node gets, whether the node exists or is only planned."""

from kubestow.api.meta import Object, OwnerReference, Struct
from kubestow.api.node import Node
from kubestow.api.pod import Pod, PodTemplate
from kubestow.api.rollout import UpdateStrategy
from kubestow.api.selectors import only_node
from kubestow.api.taints import OUTAGE_TOLERATIONS, Toleration, blocking

_TOLERATIONS = (
    *OUTAGE_TOLERATIONS,
    *(
        Toleration(f"node.kubernetes.io/{name}", "Exists", effect="NoSchedule")
        for name in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
    ),
)
_WITHOUT_NETWORK = (Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule"),)


class DaemonSetSpec(Struct, frozen=True):
    template: PodTemplate
    update_strategy: UpdateStrategy = UpdateStrategy()


class DaemonSet(Object, frozen=True, kw_only=True):
    spec: DaemonSetSpec

    def pod_for(self, node: Node) -> Pod | None:
        """The pending pod that the DaemonSet controller makes for this node, if it makes one."""
        template = self.spec.template
        spec, wanted = template.spec, template.spec.affinity.node_affinity
        tolerations = spec.tolerations + _TOLERATIONS + (_WITHOUT_NETWORK if spec.host_network else ())
        if (
            spec.node_name not in ("", node.name)
            or not spec.node_selector.items() <= node.labels.items()
            or (wanted.required and not wanted.required.matches(node.name, node.labels))
            or blocking(node.spec.taints, tolerations)
        ):
            return None
        owner = OwnerReference("DaemonSet", self.name, "apps/v1", self.metadata.uid, controller=True)
        pinned = spec.affinity.replace(node_affinity=wanted.replace(required=only_node(node.name)))
        return Pod(
            template.metadata.replace(
                name=f"{self.name}-{node.name}", namespace=self.namespace, owner_references=(owner,)
            ),
            spec.replace(node_name="", affinity=pinned, tolerations=tolerations),
        )
