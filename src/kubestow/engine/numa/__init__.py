"""The kubelet's admission: its Topology Manager, CPU Manager, Memory Manager and Device Manager, on counts.

`read_topology` turns a NodeResourceTopology into a `NumaState`, and `pod_request_of` a pod into a `PodRequest`.
`admit`, `charge` and `release` lead from one state to the next. Values are immutable, so equal states share answers.

Upstream: KEP-693 (keps/sig-node/693-topology-manager) and pkg/kubelet/cm in kubernetes/kubernetes.
"""

from kubestow.engine.numa.admission import Certainty, PodAdmitResult, admit, charge
from kubestow.engine.numa.nrt_state import TopologyState, read_topology, replay_topology
from kubestow.engine.numa.pod_request import PodRequest, pod_request_of
from kubestow.engine.numa.rejection import RejectionDetail, explain_rejection
from kubestow.engine.numa.release import release
from kubestow.engine.numa.state import Holding, NumaState

__all__ = [
    "Certainty",
    "Holding",
    "NumaState",
    "PodAdmitResult",
    "PodRequest",
    "RejectionDetail",
    "TopologyState",
    "admit",
    "charge",
    "explain_rejection",
    "pod_request_of",
    "read_topology",
    "release",
    "replay_topology",
]
