"""Builders for tests of plugins and of code that uses the engine: a case states only what matters to it.

Further keyword arguments are fields of the object's `spec`, as a manifest spells them.
"""

from collections.abc import Mapping
from typing import Any

from kubestow.api.meta import convert
from kubestow.api.node import HOSTNAME, Node
from kubestow.api.pod import Pod
from kubestow.engine.framework.interface import Plugin
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot

__all__ = ["make_handle", "make_node", "make_node_info", "make_pod"]

ResourceList = Mapping[str, str | int]


def make_node(
    name: str, allocatable: ResourceList | None = None, *, labels: Mapping[str, str] | None = None, **spec: Any
) -> Node:
    room = {"cpu": 8, "memory": "32Gi", "pods": 110, **(allocatable or {})}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "labels": {HOSTNAME: name, **(labels or {})}}
    return convert({"metadata": metadata, "spec": _as_in_manifests(spec), "status": status}, Node)


def make_pod(
    name: str,
    resources: ResourceList | None = None,
    *,
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    **spec: Any,
) -> Pod:
    """A pod with one container, `main`, that has these resources as requests and as limits."""
    container = {"name": "main", "image": "app:1", "resources": dict.fromkeys(("requests", "limits"), resources or {})}
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return convert({"metadata": metadata, "spec": {"containers": [container], **_as_in_manifests(spec)}}, Pod)


def make_node_info(node: Node, *pods: Pod) -> NodeInfo:
    """A node with these pods, and without devices or topology."""
    return NodeInfo(node, pods=map(PodInfo, pods))


def make_handle(*nodes: Node | NodeInfo, plugins: tuple[Plugin, ...] = ()) -> Handle:
    """A handle with the default profile, on a new snapshot of these nodes."""
    handle = Handle(plugins=plugins)
    handle.lister.delegate = Snapshot()
    for node in nodes:
        handle.snapshot.add_node(node if isinstance(node, NodeInfo) else NodeInfo(node))
    return handle


def _as_in_manifests(fields: dict[str, Any]) -> dict[str, Any]:
    """Objects are read in snake case, so it is easily written here too, where it would be passed over."""
    if wrong := next((name for name in fields if "_" in name), None):
        raise TypeError(f"spell {wrong} in camel case, as a manifest does")
    return fields
