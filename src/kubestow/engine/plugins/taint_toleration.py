"""TaintToleration: a pod must tolerate a node's taints.

Upstream: pkg/scheduler/framework/plugins/tainttoleration.
"""

from dataclasses import dataclass

from kubestow.api.taints import UNSCHEDULABLE, Taint, Toleration, blocking, tolerated
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import (
    MAX_SCORE,
    BuiltIn,
    Constant,
    Filter,
    Invalidates,
    Scorer,
    Scores,
    scale_to_highest,
)
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.plugins.node_basics import UNCORDON
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex

# A pod that names its node never meets the scheduler, and the kubelet checks only NoExecute.
_ANY_NO_SCHEDULE = (Toleration(operator="Exists", effect="NoSchedule"),)
_OF_STATE = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
)


class TaintToleration(BuiltIn):
    name = "TaintToleration"
    weight = 3
    reads = ("spec.tolerations", "spec.node_name")

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter:
        tolerations = pod.spec.tolerations + (_ANY_NO_SCHEDULE if pod.spec.node_name else ())

        def explain(row: int) -> tuple[str, str]:
            taints = blocking(snapshot.at(row).node.spec.taints, tolerations)
            return f"is tainted {', '.join(map(str, taints))}", _remedy(taints)

        nodes = snapshot.tracker(NodeIndex)
        if self.settings.gates["taint_message_is_generic"]:
            return Fixed(
                {"node(s) had untolerated taint(s)": nodes.tainted_against(tolerations)},
                explain,
                lambda: snapshot.tracker(NodeIndex).taints.codes,
            )
        reasons = nodes.taints.map(lambda taints: _naming_first(blocking(taints, tolerations)))
        return Fixed({reason: reasons == reason for reason in dict.fromkeys(reasons.tolist()) if reason}, explain)

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer:
        disliked = snapshot.tracker(NodeIndex).taints.map(
            lambda taints: sum(
                t.effect == "PreferNoSchedule" and not tolerated(t, pod.spec.tolerations) for t in taints
            )
        )
        return _FewestTaints(disliked) if disliked.any() else Constant(MAX_SCORE)


def _naming_first(taints: list[Taint]) -> str:
    return f"node(s) had untolerated taint {{{taints[0].key}: {taints[0].value}}}" if taints else ""


def _remedy(taints: list[Taint]) -> str:
    """A taint that tells of the node's state is not one to tolerate."""
    passing = [str(each) for each in taints if each.key.startswith(_OF_STATE) and each.key != UNSCHEDULABLE.key]
    lasting = [str(each) for each in taints if not each.key.startswith(_OF_STATE)]
    remedies = [UNCORDON] if any(each.key == UNSCHEDULABLE.key for each in taints) else []
    remedies += [f"end the condition behind {', '.join(passing)}"] if passing else []
    remedies += [f"tolerate {', '.join(lasting)}"] if lasting else []
    return "; and ".join(remedies)


@dataclass
class _FewestTaints(Scorer):
    invalidates = Invalidates.NOTHING
    counts: Integers

    def raw(self, rows: Rows) -> Scores:
        return self.counts[rows]

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        return MAX_SCORE - scale_to_highest(raw, feasible)
