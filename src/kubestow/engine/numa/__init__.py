"""The kubelet's admission: its topology, CPU, memory and device managers, on counts per NUMA node.

`read_topology` turns a NodeResourceTopology into a `Machine`, and `demand_of` a pod into a `Demand`. `admit`, `charge`
and `release` lead from one Machine to the next. All values are immutable, and equal states share their answers.
"""

from kubestow.engine.numa.admission import Admission, Certainty, admit, charge
from kubestow.engine.numa.demand import Demand, demand_of
from kubestow.engine.numa.departure import release
from kubestow.engine.numa.machine import Holding, Machine
from kubestow.engine.numa.reading import Reading, read_topology, replay_topology
from kubestow.engine.numa.refusal import Refusal, explain_refusal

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
