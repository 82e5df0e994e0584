"""What `import kubestow` offers. A name that is released here stays for good."""

from kubestow.api.cluster import Cluster
from kubestow.api.errors import InputError
from kubestow.api.kind import Kind
from kubestow.api.scheduler_config import SchedulerConfig
from kubestow.engine.framework.interface import Invalidates, Plugin, Unschedulable
from kubestow.engine.framework.node_plugin import NodePlugin
from kubestow.engine.numa import Certainty
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.capacity import Capacity
from kubestow.engine.scheduling.explain import Explanation
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer
from kubestow.engine.snapshot import Lister, NodeInfo, PodInfo, Snapshot
from kubestow.manifests import from_objects, load
from kubestow.manifests.catalog import load_catalog
from kubestow.manifests.scheduler_config import load_scheduler_config
from kubestow.planner import Answer, Planner

__all__ = [
    "Answer",
    "Capacity",
    "Certainty",
    "Cluster",
    "Explanation",
    "Handle",
    "InputError",
    "Invalidates",
    "Kind",
    "Lister",
    "NodeInfo",
    "NodePlugin",
    "Placement",
    "Placer",
    "Plan",
    "Planner",
    "Plugin",
    "PodInfo",
    "ScaleDownCandidate",
    "ScalingOptions",
    "SchedulerConfig",
    "Snapshot",
    "Unschedulable",
    "from_objects",
    "load",
    "load_catalog",
    "load_scheduler_config",
]
