"""A client of Cluster Autoscaler's externalgrpc protocol."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, TypeVar

import grpc
import msgspec
import yaml
from google.protobuf.message import DecodeError, Message

from kubestow.api.duration import parse_duration
from kubestow.api.errors import InputError
from kubestow.api.meta import convert
from kubestow.api.node import HOSTNAME, Node
from kubestow.api.node_group import NodeTemplate
from kubestow.autoscaler.proto import cloud_pb2 as wire
from kubestow.autoscaler.provider import (
    Busy,
    GroupOptions,
    Machine,
    NoAnswer,
    Provider,
    ProviderError,
    ProviderGroup,
    ProviderSettings,
    names_by_provider_id,
)

M = TypeVar("M", bound=Message)
log = logging.getLogger(__name__)

_SERVICE = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/"
_DELETING = 3
_UNANSWERED = (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_DETAILS_SECONDS = 60
_GROUPS_AT_ONCE = 8
_SPANS = ("unneeded", "unready", "provision")


class Config(msgspec.Struct, forbid_unknown_fields=True):
    address: str
    cert: str = ""
    key: str = ""
    cacert: str = ""
    grpc_timeout: str = "5s"

    def __post_init__(self) -> None:
        files = (self.cert, self.key, self.cacert)
        if any(files) and not all(files):
            raise ValueError("mutual TLS needs all of `cert`, `key` and `cacert`")
        if not self.address or not parse_duration(self.grpc_timeout):
            raise ValueError("`address` and `grpc_timeout` cannot be empty")

    def secrets(self) -> tuple[bytes, ...]:
        return tuple(Path(each).read_bytes() for each in (self.cacert, self.key, self.cert) if each)


@asynccontextmanager
async def connect(settings: ProviderSettings) -> AsyncIterator[Provider]:
    if not settings.cloud_config:
        raise InputError("externalgrpc needs --cloud-config, a file with the server's `address`")
    try:
        config = msgspec.convert(yaml.safe_load(Path(settings.cloud_config).read_bytes()), Config)
        line = _Channel(config)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise InputError(f"{settings.cloud_config}: {error}") from None
    if not config.cert:
        log.warning("The connection to the provider is neither encrypted nor authenticated")
    try:
        yield ExternalGrpc(line, settings.defaults)
    finally:
        await line.channel.close()


class _Channel:
    def __init__(self, config: Config) -> None:
        self._config, self._timeout = config, parse_duration(config.grpc_timeout).total_seconds()
        self._open(config.secrets())

    def _open(self, secrets: tuple[bytes, ...]) -> None:
        address, self._secrets = self._config.address, secrets
        # A call that gRPC repeated by itself could buy twice.
        options = [
            ("grpc.enable_retries", 0),
            ("grpc.max_reconnect_backoff_ms", 5000),
            ("grpc.max_receive_message_length", 64 << 20),
        ]
        if secrets:
            self.channel = grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(*secrets), options)
        else:
            self.channel = grpc.aio.insecure_channel(address, options)

    async def renew(self) -> None:
        """Take up certificates that have been rotated."""
        with suppress(OSError):
            if (secrets := self._config.secrets()) != self._secrets:
                await self.channel.close()
                self._open(secrets)

    async def call(self, method: str, request: Message, answer: type[M]) -> M:
        send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary(_SERVICE + method)
        try:
            return answer.FromString(await send(request.SerializeToString(), timeout=self._timeout))
        except grpc.aio.AioRpcError as error:
            kind = NoAnswer if error.code() in _UNANSWERED else ProviderError
            raise kind(f"{method}: {error.code().name}: {error.details()}") from None
        except DecodeError as error:
            raise NoAnswer(f"{method}: {error}") from None


class _Details(NamedTuple):
    asked: float
    template: NodeTemplate | None = None
    options: GroupOptions | None = None
    unusable: str = ""


class ExternalGrpc(Provider):
    def __init__(self, line: _Channel, defaults: GroupOptions) -> None:
        self._line, self._call, self._defaults = line, line.call, defaults
        self._nodes: Mapping[str, Node] = {}
        self._matched: set[str] = set()
        self._details: dict[str, _Details] = {}
        self._turns = asyncio.Semaphore(_GROUPS_AT_ONCE)

    async def groups(self, nodes: Mapping[str, Node]) -> Sequence[ProviderGroup]:
        await self._line.renew()
        await self._call("Refresh", wire.Nothing(), wire.Nothing)
        listed = (await self._call("NodeGroups", wire.Nothing(), wire.Groups)).groups
        names = names_by_provider_id(nodes)
        answers = await asyncio.gather(*(self._group(each, names) for each in listed), return_exceptions=True)
        # A group that is left out would hide the machines that are coming, and others would be bought in their place.
        if failure := next((each for each in answers if isinstance(each, BaseException)), None):
            raise failure
        groups = [each for each in answers if isinstance(each, ProviderGroup)]
        self._nodes, self._matched = nodes, {each.node for group in groups for each in group.machines if each.node}
        self._details = {group.id: self._details[group.id] for group in groups}
        return groups

    async def resize(self, group: ProviderGroup, change: int) -> None:
        method = "NodeGroupIncreaseSize" if change > 0 else "NodeGroupDecreaseTargetSize"
        await self._call(method, wire.Resizing(change=change, id=group.id), wire.Nothing)

    async def delete(self, group: ProviderGroup, machines: Sequence[Machine]) -> None:
        if any(not each.node and not each.error for each in machines):
            await self._rule_out_unmatched_members(group)
        members = [
            _member(self._nodes[each.node]) if each.node else wire.Member(provider_id=each.id, name=each.id)
            for each in machines
        ]
        await self._call("NodeGroupDeleteNodes", wire.Removal(members=members, id=group.id), wire.Nothing)

    async def _rule_out_unmatched_members(self, group: ProviderGroup) -> None:
        """A working node whose providerID is missing or spelled otherwise makes its instance look unregistered."""
        for name, node in self._nodes.items():
            ready = any(each.type == "Ready" and each.status == "True" for each in node.status.conditions)
            if ready and name not in self._matched:
                try:
                    owner = await self._call("NodeGroupForNode", wire.Whose(member=_member(node)), wire.Owner)
                except ProviderError as error:
                    raise Busy(f"cannot tell whether node {name} is of this group: {error}") from None
                if owner.group.id == group.id:
                    raise Busy(f"node {name} is of this group, but its providerID is that of no instance")

    async def _group(self, listed: wire.Group, names: Mapping[str, str]) -> ProviderGroup:
        name = wire.GroupName(id=listed.id)
        async with self._turns:
            size = await self._call("NodeGroupTargetSize", name, wire.Size)
            instances = (await self._call("NodeGroupNodes", name, wire.Instances)).instances
            details = self._details.get(listed.id)
            if not details or time.monotonic() - details.asked > _DETAILS_SECONDS:
                details = self._details[listed.id] = await self._ask_details(name, details or _Details(0))
        return ProviderGroup(
            id=listed.id,
            min_size=listed.least,
            max_size=listed.most,
            target_size=size.target,
            machines=tuple(_machine(each, names) for each in instances),
            template=details.template,
            options=details.options,
            unusable=details.unusable,
        )

    async def _ask_details(self, name: wire.GroupName, details: _Details) -> _Details:
        """Both calls are optional, and servers decline them with any status."""
        try:
            template = await self._call("NodeGroupTemplateNodeInfo", name, wire.Template)
            details = details._replace(template=_template(template.new if template.HasField("new") else template.old))
        except (ProviderError, msgspec.ValidationError) as error:
            if not details.asked:
                log.info("The provider gives no template", extra={"group": name.id, "error": str(error)})
        question = wire.TuningQuestion(id=name.id, defaults=_tuning(self._defaults))
        try:
            answer = await self._call("NodeGroupGetOptions", question, wire.TuningAnswer)
        except NoAnswer:
            raise
        except ProviderError:
            answer = wire.TuningAnswer()
        if answer.HasField("tuning"):
            unusable = "zeroOrMaxNodeScaling is not supported" if answer.tuning.all_or_nothing else ""
            details = details._replace(options=_options(answer.tuning, self._defaults), unusable=unusable)
        return details._replace(asked=time.monotonic())


def _member(node: Node) -> wire.Member:
    meta = node.metadata
    return wire.Member(
        provider_id=node.spec.provider_id, name=meta.name, labels=meta.labels, annotations=meta.annotations
    )


def _machine(instance: wire.Instances.Instance, names: Mapping[str, str]) -> Machine:
    fault = instance.progress.fault
    return Machine(
        id=instance.id,
        node=names.get(instance.id),
        deleting=instance.progress.stage == _DELETING,
        error=f"{fault.code}: {fault.text}".removesuffix(": ") if fault.code else "",
    )


def _template(node: wire.Node) -> NodeTemplate:
    """Servers make up a new host name for each answer, which must not count as a change."""
    room = {
        field: {name: amount.text for name, amount in sorted(getattr(node.status, field).items())}
        for field in ("capacity", "allocatable")
    }
    if not any(room.values()):
        return NodeTemplate()
    labels = {key: value for key, value in sorted(node.metadata.labels.items()) if key != HOSTNAME}
    taints = sorted((each.key, each.value, each.effect) for each in node.spec.taints)
    spec = {"taints": [{"key": key, "value": value, "effect": effect} for key, value, effect in taints]}
    return NodeTemplate(convert({"metadata": {"labels": labels}, "spec": spec, "status": room}, Node))


def _tuning(options: GroupOptions) -> wire.Tuning:
    tuning = wire.Tuning(threshold=options.utilization_threshold, gpu_threshold=options.gpu_utilization_threshold)
    for name in _SPANS:
        seconds = getattr(options, f"{name}_time").total_seconds()
        getattr(tuning, f"old_{name}").nanoseconds, getattr(tuning, name).seconds = int(seconds * 1e9), int(seconds)
    return tuning


def _options(tuning: wire.Tuning, defaults: GroupOptions) -> GroupOptions:
    """A time that is zero is one that the server does not know of."""

    def span(name: str) -> timedelta:
        seconds = getattr(tuning, name).seconds or getattr(tuning, f"old_{name}").nanoseconds / 1e9
        return timedelta(seconds=min(seconds, 1e9)) if seconds > 0 else getattr(defaults, f"{name}_time")

    return GroupOptions(
        utilization_threshold=tuning.threshold,
        gpu_utilization_threshold=tuning.gpu_threshold,
        **{f"{name}_time": span(name) for name in _SPANS},
    )
