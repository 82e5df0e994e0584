"""The cluster as the engine sees it."""

from kubestow.engine.snapshot.infos import NodeInfo, PodInfo
from kubestow.engine.snapshot.lister import Lister
from kubestow.engine.snapshot.snapshot import Snapshot, Tracker

__all__ = ["Lister", "NodeInfo", "PodInfo", "Snapshot", "Tracker"]
