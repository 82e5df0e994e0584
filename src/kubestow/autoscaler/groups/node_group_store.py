"""The NodeGroups: read afresh for each pass, so that an opt-out counts at once, and their status written back."""

from typing import Any

import msgspec

from kubestow.api.meta import Object, ObjectMeta, convert
from kubestow.api.node_group import NodeGroup, NodeGroupSpec, NodeGroupStatus
from kubestow.kube.client import Client
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.resources import Resource
from kubestow.manifests.decode.decoder import without_nulls

NODE_GROUPS = Resource("kubestow.io/v1alpha1", "NodeGroup", "nodegroups")


class _Record(Object, frozen=True):
    status: NodeGroupStatus = NodeGroupStatus()


class NodeGroupStore:
    """The status of a group that has no object, and in a dry run every status, is kept in memory."""

    def __init__(self, client: Client, *, dry_run: bool) -> None:
        self._client, self._dry_run = client, dry_run
        self._stored: dict[str, NodeGroupStatus] = {}
        self._in_memory: dict[str, NodeGroupStatus] = {}
        self.faults: dict[str, str] = {}
        """Why specs cannot be read, by name. Those groups come with an empty one."""

    async def read(self) -> list[NodeGroup]:
        try:
            bodies = await self._client.list(NODE_GROUPS, msgspec.json.decode)
        except NotFound:
            if not self._dry_run:
                raise KubeError(f"the CRD {NODE_GROUPS} is not installed") from None
            bodies = []
        self.faults = {}
        groups = [self._decode(without_nulls(each)) for each in bodies]
        self._stored = {each.name: each.status for each in groups}
        return [self._with_memory_status(each) for each in groups] if self._dry_run else groups

    def _decode(self, body: Any) -> NodeGroup:
        try:
            record = convert(body, _Record)
        except msgspec.ValidationError as error:
            raise KubeError(f"NodeGroup {body['metadata']['name']}: {error}") from None
        try:
            return convert(body, NodeGroup)
        except msgspec.ValidationError as error:
            self.faults[record.name] = str(error)
            return NodeGroup(record.metadata, status=record.status)

    def implicit(self, id: str) -> NodeGroup:
        """For a provider's group that no NodeGroup names. A dry run shows what opting in would do."""
        spec = NodeGroupSpec(provider_group=id, scale_up=self._dry_run, scale_down=self._dry_run)
        return self._with_memory_status(NodeGroup(ObjectMeta(id), spec))

    def _with_memory_status(self, group: NodeGroup) -> NodeGroup:
        return group.replace(status=self._in_memory.get(group.metadata.uid or group.name, group.status))

    async def save(self, group: NodeGroup) -> NodeGroup:
        """Raises Conflict if the object has been changed since it was read, as by an opt-out."""
        meta = group.metadata
        if self._dry_run or not meta.uid:
            self._in_memory[meta.uid or meta.name] = group.status
            return group
        if group.status == self._stored[group.name]:
            return group
        body = {
            "apiVersion": NODE_GROUPS.api_version,
            "kind": NODE_GROUPS.kind,
            "metadata": {"name": meta.name, "uid": meta.uid, "resourceVersion": meta.resource_version},
            "status": group.status,
        }
        written = await self._client.replace(NODE_GROUPS, meta.name, body, subresource="status")
        self._stored[group.name] = group.status
        return group.replace(metadata=meta.replace(resource_version=written["metadata"]["resourceVersion"]))
