"""What the agent's parts are told on the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    """Where the agent finds the machine and its kubelet."""

    sysfs: Path
    kubelet: Path
    plugins: Path
    endpoints: Sequence[Path]
    kubelet_config: Path | None
    kubelet_drop_ins: Path | None


@dataclass(frozen=True)
class ClusterAccess:
    kubeconfig: str | None
    context: str | None
    node_name: str
    namespace: str | None


@dataclass(frozen=True)
class Export:
    formats: Sequence[str]
    skip_devices: Sequence[str]
    zone_types: Mapping[str, str]
    """Besides those that are known."""
    sibling_distance: int
    takeover_after: float
