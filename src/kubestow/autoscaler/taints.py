"""The taint of a node that is about to go. It is Cluster Autoscaler's, which other programs know; an annotation with
the same value, written in the same request, tells ours from anyone else's."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from kubestow.api.meta import to_builtins
from kubestow.api.node import Node
from kubestow.api.taints import Taint
from kubestow.engine.scaling.groups.node_readiness import TO_BE_DELETED
from kubestow.kube.client import Client
from kubestow.kube.errors import Conflict, KubeError, NotFound
from kubestow.kube.resources import NODES

OWNED = "kubestow.io/scale-down-taint"
_ATTEMPTS = 8

Taints = list[dict[str, Any]]


def our_taint(node: Node) -> Taint | None:
    ours = Taint(TO_BE_DELETED, node.metadata.annotations[OWNED]) if OWNED in node.metadata.annotations else None
    return ours if ours in node.spec.taints else None


async def taint(client: Client, node: Node, now: datetime) -> None:
    new = Taint(TO_BE_DELETED, str(int(now.timestamp())))

    def add(taints: Taints, _: str | None) -> tuple[Taints, str | None]:
        if any(each["key"] == TO_BE_DELETED for each in taints):
            raise KubeError(f"node {node.name} has the taint {TO_BE_DELETED} already")
        return [*taints, to_builtins(new) | {"effect": new.effect}], new.value

    await _edit(client, node, add)


async def untaint(client: Client, node: Node) -> None:
    def remove(taints: Taints, ours: str | None) -> tuple[Taints, str | None]:
        return [each for each in taints if (each["key"], each.get("value", "")) != (TO_BE_DELETED, ours)], None

    with suppress(NotFound):
        await _edit(client, node, remove)


async def _edit(client: Client, node: Node, change: Callable[[Taints, str | None], tuple[Taints, str | None]]) -> None:
    """A patch replaces all taints, so it holds only for the version that was read."""
    for _ in range(_ATTEMPTS):
        body = await client.get(NODES, node.name)
        meta = body["metadata"]
        if meta["uid"] != node.metadata.uid:
            raise NotFound(404, "NotFound", f"node {node.name} has been replaced")
        before = body["spec"].get("taints", []), meta.get("annotations", {}).get(OWNED)
        if (after := change(*before)) == before:
            return
        patch = {
            "metadata": {"resourceVersion": meta["resourceVersion"], "annotations": {OWNED: after[1]}},
            "spec": {"taints": after[0]},
        }
        with suppress(Conflict):
            await client.patch(NODES, node.name, patch)
            return
    raise KubeError(f"node {node.name} keeps changing")
