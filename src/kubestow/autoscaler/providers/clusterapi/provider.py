"""Reading and resizing Cluster API's groups.

To delete a Machine is to mark it and then to lower `replicas`, and the controller deletes marked Machines first. That
hits the right one only while the group is not changing, so each deletion reads the group again and checks.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from kubestow.api.meta import convert, digest
from kubestow.api.node import Node
from kubestow.api.text import some
from kubestow.autoscaler.provider import (
    Busy,
    Machine,
    NoAnswer,
    Provider,
    ProviderError,
    ProviderGroup,
    ProviderSettings,
    names_by_provider_id,
)
from kubestow.autoscaler.providers.clusterapi.annotations import Annotations, AutoDiscovery
from kubestow.autoscaler.providers.clusterapi.infrastructure import InfrastructureCache, machine_types
from kubestow.autoscaler.providers.clusterapi.objects import Infrastructure, MachineObject, Scalable, owner
from kubestow.kube.client import Client, decoder
from kubestow.kube.errors import ApiError, Conflict, KubeError, NotFound
from kubestow.kube.informer import Informer
from kubestow.kube.login import log_in
from kubestow.kube.resources import Resource

_DEPLOYMENT, _SET, _POOL, _MACHINE = "MachineDeployment", "MachineSet", "MachinePool", "Machine"
_OUR_MARK = "kubestow.io/"
# Cluster API leaves it to a pool's infrastructure provider which machine goes. AWS's only lowers the desired capacity.
_POOLS_THAT_OBEY_MARKS = ("AzureMachinePool", "DockerMachinePool", "DevMachinePool")
_OBEYS_MARKS = "kubestow.io/obeys-delete-machine"
_ATTEMPTS = 5
# The controller learns of the marks and of the new size by different watches, and must have the marks first.
_MARK_SECONDS = 1


@asynccontextmanager
async def connect(settings: ProviderSettings) -> AsyncIterator[Provider]:
    """`cloud_config` is the kubeconfig of the management cluster, where that is a separate one."""
    filters = [AutoDiscovery.parse(each) for each in settings.discovery] or [AutoDiscovery()]
    separate = settings.cloud_config or settings.cloud_config_authoritative
    login = log_in(settings.cloud_config) if separate else log_in(settings.kubeconfig, settings.context)
    async with Client(login, name="kubestow-autoscaler") as client, asyncio.TaskGroup() as tasks:
        api_group = os.environ.get("CAPI_GROUP") or "cluster.x-k8s.io"
        try:
            version = os.environ.get("CAPI_VERSION") or await _preferred_version(client, api_group)
        except NotFound:
            raise KubeError(f"{login.url} has no {api_group}; name the management cluster in --cloud-config") from None
        provider = ClusterApi(client, api_group, version, filters, settings)
        following = [tasks.create_task(each.run()) for each in provider.informers]
        try:
            yield provider
        finally:
            for task in following:
                task.cancel()


async def _preferred_version(client: Client, api_group: str) -> str:
    return str((await client.request("GET", f"/apis/{api_group}"))["preferredVersion"]["version"])


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (KubeError, msgspec.ValidationError) as error:
        raise Busy(str(error)) from None


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        rejected = isinstance(error, ApiError) and error.status < 500
        raise (ProviderError if rejected else NoAnswer)(str(error)) from None


class ClusterApi(Provider):
    def __init__(
        self, client: Client, api_group: str, version: str, filters: Sequence[AutoDiscovery], settings: ProviderSettings
    ) -> None:
        self._client, self._api_group, self._filters, self._defaults = client, api_group, filters, settings.defaults
        self._mark = f"{api_group}/delete-machine"
        self._resources = {
            kind: Resource(f"{api_group}/{version}", kind, f"{kind.lower()}s")
            for kind in (_DEPLOYMENT, _SET, _POOL, _MACHINE)
        }
        namespace = filters[0].namespace if len({each.namespace for each in filters}) == 1 else ""
        self._scalables = {
            kind: Informer(client, self._resources[kind], decoder(Scalable), namespace=namespace, optional=True)
            for kind in (_DEPLOYMENT, _SET, _POOL)
        }
        self._machines = Informer(client, self._resources[_MACHINE], decoder(MachineObject), namespace=namespace)
        self.informers: list[Informer[Scalable] | Informer[MachineObject]] = [*self._scalables.values(), self._machines]
        self._infrastructure = InfrastructureCache(client)

    async def groups(self, nodes: Mapping[str, Node]) -> Sequence[ProviderGroup]:
        for each in self.informers:
            if not each.in_sync:
                raise Busy(f"{each.resource} are not in sync: {each.error or 'listing'}")
            if each.unreadable:
                raise ProviderError(f"cannot read these {each.resource}: {some(list(each.unreadable))}")
        names = names_by_provider_id(nodes)
        members = _by_group(self._machines.items.values(), self._scalables[_SET].items)
        found = [
            (f"{kind}/{key}", each)
            for kind, informer in self._scalables.items()
            for key, each in sorted(informer.items.items())
            if not owner(each, _DEPLOYMENT) and any(wanted.matches(each) for wanted in self._filters)
        ]
        groups = [await self._group(id, each, members[id], nodes, names) for id, each in found]
        self._infrastructure.keep({id for id, _ in found})
        return [group for group in groups if group]

    async def _group(
        self,
        id: str,
        found: Scalable,
        members: list[MachineObject],
        nodes: Mapping[str, Node],
        names: Mapping[str, str],
    ) -> ProviderGroup | None:
        machines = [self._machine(each, nodes, names) for each in members]
        no_removal = self._removal_blocker(id, found, members)
        if id.startswith(_POOL) and not members:
            machines = [Machine(id=each, node=names.get(each)) for each in found.spec.provider_ids]
        spec, target = found.spec.template.spec, found.spec.replicas or 0
        group = ProviderGroup(
            id=id,
            min_size=0,
            max_size=target,
            target_size=target,
            machines=tuple(machines),
            revision=f"{spec.infrastructure_ref.name} {spec.bootstrap.config_ref.name}".strip(),
            unusable=self._unusable_reason(found),
            no_removal=no_removal,
        )
        annotations = Annotations(found, self._api_group)
        try:
            least, most = annotations.sizes()
            if not most:
                return None
            with _reading():
                infrastructure = await self._infrastructure.of(id, found)
            template = annotations.template(infrastructure.status)
            options = annotations.options(self._defaults)
        except ValueError as error:
            return replace(group, unusable=str(error))
        group = replace(group, revision_details=_revision_details(id, found, infrastructure))
        return replace(group, min_size=least, max_size=most, template=template, options=options)

    async def group_of(self, node: Node) -> str | None:
        """The Machines of groups that are not autoscaled are watched too."""
        own = (each for each in self._machines.items.values() if each.spec.provider_id == node.spec.provider_id != "")
        return next(iter(_by_group(own, self._scalables[_SET].items)), None)

    def _unusable_reason(self, found: Scalable) -> str:
        if found.paused or f"{self._api_group}/paused" in found.metadata.annotations:
            return "it is paused"
        if found.metadata.annotations.get(f"{self._api_group}/replicas-managed-by", "false") != "false":
            return "its replicas are managed by another autoscaler"
        if found.sized_by_topology:
            return "its replicas are set in the Cluster's spec.topology"
        if found.metadata.deletion_timestamp:
            return "it is being deleted"
        return "it has no spec.replicas" if found.spec.replicas is None else ""

    def _machine(self, found: MachineObject, nodes: Mapping[str, Node], names: Mapping[str, str]) -> Machine:
        node = names.get(found.spec.provider_id) or found.status.node_ref.name or None
        theirs = nodes[node].spec.provider_id if node and node in nodes else ""
        if theirs and found.spec.provider_id not in ("", theirs):
            node = f"{node} (replaced)"  # another machine has taken the name
        return Machine(
            id=found.name,
            node=node,
            deleting=found.metadata.deletion_timestamp is not None,
            error="" if node else found.status.failure,
            marked=self._is_ours(found),
        )

    def _is_ours(self, found: MachineObject) -> bool:
        return found.metadata.annotations.get(self._mark, "").startswith(_OUR_MARK)

    def _removal_blocker(self, id: str, found: Scalable, members: Sequence[MachineObject]) -> str:
        if id.startswith(_POOL) and (why := _pool_blocker(found, members)):
            return why
        staying = _staying(members)
        if len({owner(each, _SET) for each in staying}) > 1:
            return "a rollout is under way"
        marked = [each.name for each in staying if self._mark in each.metadata.annotations and not self._is_ours(each)]
        return f"someone else has marked {some(marked)} to be deleted first" if marked else ""

    async def resize(self, group: ProviderGroup, change: int) -> None:
        found, members = await self._reread(group)
        staying = len(_staying(members)) or len(found.spec.provider_ids)
        if change > 0 and staying > group.target_size and any(map(self._is_ours, _staying(members))):
            raise Busy("a deletion has yet to be carried out")
        if change < 0 and staying > group.target_size + change:
            raise Busy("a smaller size would delete a Machine")
        await self._set_size(group, group.target_size + change)

    async def delete(self, group: ProviderGroup, machines: Sequence[Machine]) -> None:
        found, members = await self._reread(group)
        staying = {each.name: each for each in _staying(members)}
        going = {each.id for each in machines}
        if why := self._removal_blocker(group.id, found, members):
            raise Busy(why)
        if len(staying) != found.spec.replicas or not going <= staying.keys():
            raise Busy("the group's Machines are changing")
        if any(self._is_ours(each) and name not in going for name, each in staying.items()):
            raise Busy("an earlier deletion is unfinished")
        if any(not each.node and staying[each.id].status.node_ref.name for each in machines):
            raise Busy("the Machine has just registered")
        for name in sorted(going):
            await self._annotate(staying[name], f"{_OUR_MARK}{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
        await asyncio.sleep(_MARK_SECONDS)
        try:
            await self._set_size(group, group.target_size - len(going))
        except Busy as error:
            # Azure's pools delete a marked Machine whether or not the size falls.
            raise NoAnswer(f"marked, but not scaled down: {error}") from None

    async def spare(self, group: ProviderGroup, machine: Machine) -> None:
        _, members = await self._reread(group)
        if len(_staying(members)) > group.target_size:
            raise Busy("without the mark, the controller would delete another Machine")
        for each in _staying(members):
            if each.name == machine.id and self._is_ours(each):
                await self._annotate(each, None)

    async def _reread(self, group: ProviderGroup) -> tuple[Scalable, list[MachineObject]]:
        found = await self._read(group)
        client, namespace = self._client, found.namespace
        with _reading():
            sets = await client.list(self._resources[_SET], decoder(Scalable), namespace=namespace)
            machines = await client.list(self._resources[_MACHINE], decoder(MachineObject), namespace=namespace)
        return found, _by_group(machines, {each.key: each for each in sets})[group.id]

    async def _read(self, group: ProviderGroup) -> Scalable:
        """The group's object, if it is still as the decision took it to be."""
        kind, namespace, name = group.id.split("/")
        with _reading():
            found = convert(await self._client.get(self._resources[kind], name, namespace=namespace), Scalable)
        if found.spec.replicas != group.target_size or self._unusable_reason(found):
            raise Busy("the group has just been changed")
        return found

    async def _set_size(self, group: ProviderGroup, size: int) -> None:
        resource = self._resources[group.id.partition("/")[0]]
        for _ in range(_ATTEMPTS):
            found = await self._read(group)
            patch = {"metadata": {"resourceVersion": found.metadata.resource_version}, "spec": {"replicas": size}}
            with _writing():
                try:
                    await self._client.patch(
                        resource, found.name, patch, namespace=found.namespace, subresource="scale"
                    )
                    return
                except Conflict:
                    continue  # its controller has written the status
        raise Busy("the group keeps changing")

    async def _annotate(self, found: MachineObject, value: str | None) -> None:
        patch = {"metadata": {"uid": found.metadata.uid, "annotations": {self._mark: value}}}
        with _writing():
            await self._client.patch(self._resources[_MACHINE], found.name, patch, namespace=found.namespace)


def _revision_details(id: str, found: Scalable, infrastructure: Infrastructure) -> str:
    """What changes the machines under the same references. Only a pool's infrastructure object is edited in place."""
    spec = found.spec.template.spec
    if not id.startswith(_POOL):
        return digest([spec.version, spec.failure_domain])
    types = list(machine_types(infrastructure.spec))
    return digest([spec.version, found.spec.failure_domains, types]) if infrastructure.spec else ""


def _pool_blocker(pool: Scalable, members: Sequence[MachineObject]) -> str:
    kind = pool.spec.template.spec.infrastructure_ref.kind
    obeys = kind in _POOLS_THAT_OBEY_MARKS or pool.metadata.annotations.get(_OBEYS_MARKS) == "true"
    if not members and (pool.spec.provider_ids or not obeys):
        return "the MachinePool has no Machines, so its provider would choose which one goes"
    return "" if obeys else f"its {kind or 'provider'} may choose which Machine goes, whichever is marked"


def _staying(machines: Iterable[MachineObject]) -> list[MachineObject]:
    return [each for each in machines if not each.metadata.deletion_timestamp]


def _by_group(machines: Iterable[MachineObject], sets: Mapping[str, Scalable]) -> defaultdict[str, list[MachineObject]]:
    members = defaultdict(list)
    for each in machines:
        if key := owner(each, _SET):
            deployment = owner(sets[key], _DEPLOYMENT) if key in sets else None
            members[f"{_DEPLOYMENT}/{deployment}" if deployment else f"{_SET}/{key}"].append(each)
        elif key := owner(each, _POOL):
            members[f"{_POOL}/{key}"].append(each)
    return members
