"""The built-in plugins."""

from kubestow.engine.framework.interface import BuiltIn
from kubestow.engine.plugins.balanced_allocation import BalancedAllocation
from kubestow.engine.plugins.dynamic_resources import DynamicResources
from kubestow.engine.plugins.image_locality import ImageLocality
from kubestow.engine.plugins.inter_pod_affinity import InterPodAffinity
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.plugins.node_affinity import NodeAffinityPlugin
from kubestow.engine.plugins.node_basics import NodeUnschedulable, SchedulingGates
from kubestow.engine.plugins.node_declared_features import NodeDeclaredFeatures
from kubestow.engine.plugins.node_name import NodeName
from kubestow.engine.plugins.node_ports import NodePorts
from kubestow.engine.plugins.numa_scoring import NUMAScoring
from kubestow.engine.plugins.preemption import DefaultPreemption
from kubestow.engine.plugins.resource_fit import NodeResourcesFit
from kubestow.engine.plugins.taint_toleration import TaintToleration
from kubestow.engine.plugins.topology_match import TopologyMatch
from kubestow.engine.plugins.topology_spread import PodTopologySpread
from kubestow.engine.plugins.volumes.binding import VolumeBinding
from kubestow.engine.plugins.volumes.limits import NodeVolumeLimits
from kubestow.engine.plugins.volumes.restrictions import VolumeRestrictions
from kubestow.engine.plugins.volumes.zone import VolumeZone

DEFAULT: list[type[BuiltIn]] = [
    SchedulingGates,
    NodeUnschedulable,
    NodeName,
    TaintToleration,
    NodeAffinityPlugin,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
    DynamicResources,
    DefaultPreemption,
    BalancedAllocation,
    ImageLocality,
    NodeDeclaredFeatures,
    KubeletAdmission,
]
"""In kube-scheduler's order, which decides the reason that a node is given."""

OPTIONAL: list[type[BuiltIn]] = [NUMAScoring, TopologyMatch]

KINDS = tuple(kind for plugin in (*DEFAULT, *OPTIONAL) for kind in plugin.reads_kinds)
ANNOTATIONS = tuple(key for plugin in (*DEFAULT, *OPTIONAL) for key in plugin.reads_annotations)
