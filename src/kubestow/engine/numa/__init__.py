"""The kubelet's admission: its topology, CPU, memory and device managers, on counts per NUMA node.

`read_topology` turns a NodeResourceTopology into a `Machine`, and `demand_of` a pod into a `Demand`. `admit`, `charge`
and `release` lead from one Machine to the next. All values are immutable, and equal states share their answers.
"""

from kubestow.engine.numa.admission import Admission, Certainty, admit, charge
from kubestow.engine.numa.nrt_state import Reading, read_topology, replay_topology
from kubestow.engine.numa.pod_request import Demand, demand_of
from kubestow.engine.numa.rejection import Refusal, explain_refusal
from kubestow.engine.numa.release import release
from kubestow.engine.numa.state import Holding, Machine

__all__ = [
    "Admission",
    "Certainty",
    "Demand",
    "Holding",
    "Machine",
    "Reading",
    "Refusal",
    "admit",
    "charge",
    "demand_of",
    "explain_refusal",
    "read_topology",
    "release",
    "replay_topology",
]
