"""What `import kubestow` offers. A name that is released here stays for good."""

from kubestow.api.errors import InputError
from kubestow.engine.framework.interface import Invalidates, Plugin, Unschedulable
from kubestow.engine.framework.node_plugin import NodePlugin
from kubestow.engine.numa import Certainty
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placer
from kubestow.engine.snapshot import Lister, NodeInfo, PodInfo, Snapshot
from kubestow.manifests import from_objects, load
from kubestow.manifests.scheduler_config import load_scheduler_config
from kubestow.planner import Planner

__all__ = [
    "Certainty",
    "Handle",
    "InputError",
    "Invalidates",
    "Lister",
    "NodeInfo",
    "NodePlugin",
    "Placer",
    "Planner",
    "Plugin",
    "PodInfo",
    "ScalingOptions",
    "Snapshot",
    "Unschedulable",
    "from_objects",
    "load",
    "load_scheduler_config",
]
