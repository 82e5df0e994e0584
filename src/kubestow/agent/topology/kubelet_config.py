"""The kubelet's effective configuration: from `/configz`, else its file, drop-ins and flags."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kubestow.agent import sockets
from kubestow.agent.topology.pod_resources import Unavailable
from kubestow.api.cpuset import parse_list
from kubestow.api.meta import Struct, convert
from kubestow.api.quantity import Quantity
from kubestow.api.resources import CPU, added, amounts

log = logging.getLogger(__name__)

_TEXT_FLAGS = {
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
    "cpu-manager-policy": "cpuManagerPolicy",
    "memory-manager-policy": "memoryManagerPolicy",
    "reserved-cpus": "reservedSystemCPUs",
}
_MAP_FLAGS = {
    "topology-manager-policy-options": "topologyManagerPolicyOptions",
    "cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "kube-reserved": "kubeReserved",
    "system-reserved": "systemReserved",
}


class KubeletConfig(Struct, frozen=True):
    topology_manager_policy: str = "none"
    topology_manager_scope: str = "container"
    topology_manager_policy_options: dict[str, str] = {}
    cpu_manager_policy: str = "none"
    cpu_manager_policy_options: dict[str, str] = {}
    memory_manager_policy: str = "None"
    reserved_system_cpus: str = msgspec.field(default="", name="reservedSystemCPUs")
    kube_reserved: dict[str, Quantity] = {}
    system_reserved: dict[str, Quantity] = {}
    feature_gates: dict[str, bool] = {}

    def __post_init__(self) -> None:
        parse_list(self.reserved_system_cpus)

    @property
    def reserved_cpus(self) -> frozenset[int]:
        return parse_list(self.reserved_system_cpus)

    @property
    def reserved(self) -> dict[str, int]:
        """CPUs that are reserved by id replace those reserved by amount."""
        total = added(amounts(self.kube_reserved), amounts(self.system_reserved))
        return total | {CPU: 1000 * len(self.reserved_cpus)} if self.reserved_cpus else total

    def reserved_among(self, cores: Iterable[frozenset[int]]) -> frozenset[int]:
        """CPUs that are reserved by amount are those of the first cores, whole ones before single threads."""
        in_order = [cpu for core in cores for cpu in sorted(core)]
        return self.reserved_cpus or frozenset(in_order[: math.ceil(self.reserved.get(CPU, 0) / 1000)])


ConfigSource = Callable[[], Awaitable[KubeletConfig]]
"""Raises Unavailable when it cannot tell."""


def first_of(*sources: ConfigSource) -> ConfigSource:
    async def read() -> KubeletConfig:
        failures = []
        for source in sources:
            try:
                return await source()
            except Unavailable as error:
                log.debug("a source of the kubelet's configuration failed: %s", error)
                failures.append(str(error))
        raise Unavailable("; ".join(failures))

    return read


def parse_config(values: object, origin: str) -> KubeletConfig:
    """As in the kubelet, an empty value means the default."""
    if not isinstance(values, dict):
        raise Unavailable(f"{origin} holds no KubeletConfiguration")
    try:
        return convert({key: value for key, value in values.items() if value not in (None, "")}, KubeletConfig)
    except msgspec.ValidationError as error:
        raise Unavailable(f"{origin}: {error}") from None


@dataclass(frozen=True)
class ConfigFiles:
    """Reads what the kubelet read when it started.

    Its flags override its files, and are visible only if the agent shares the host's process ids. Without them
    no file is trusted unless the user names it.
    """

    kubelet_sockets: Sequence[Path] = ()
    file: Path | None = None
    drop_ins: Path | None = None
    proc: Path = Path("/proc")

    async def __call__(self) -> KubeletConfig:
        try:
            return parse_config(self._values(), "the kubelet's files and flags")
        except OSError as error:
            raise Unavailable(str(error)) from None

    def _values(self) -> dict[str, Any]:
        process = self._process()
        if not (process or self.file or self.drop_ins):
            raise Unavailable("the kubelet's process cannot be seen, and --kubelet-config names no file")
        flags = list(_flags(_arguments(process))) if process else []

        def named_by(flag: str) -> Path | None:
            path = dict(flags).get(flag)
            return (
                process / ("root" if path.startswith("/") else "cwd") / path.lstrip("/") if process and path else None
            )

        file, drop_ins = self.file or named_by("config"), self.drop_ins or named_by("config-dir")
        values = _load(file) if file else {}
        if drop_ins and not drop_ins.is_dir():
            raise Unavailable(f"{drop_ins} is not a folder")
        for drop_in in sorted(drop_ins.rglob("*.conf")) if drop_ins else ():
            values = _merged(values, _load(drop_in))
        gates = _gates(flags)  # unlike the other maps, these are added to the file's
        return (_merged(values, {"featureGates": gates}) if gates else values) | _from_flags(flags)

    def _process(self) -> Path | None:
        """A kubelet built into another program, as in k3s, has settings that its command line does not show."""
        for path in self.kubelet_sockets:
            if pid := sockets.listener(path):
                process = self.proc / str(pid)
                return process if Path(_arguments(process)[0]).name == "kubelet" else None
        return None


def _arguments(process: Path) -> list[str]:
    return (process / "cmdline").read_text(errors="replace").split("\0")


def _flags(arguments: list[str]) -> Iterator[tuple[str, str]]:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            yield name.replace("_", "-"), value if equals else following


def _from_flags(flags: list[tuple[str, str]]) -> dict[str, Any]:
    """A flag replaces the file's whole map; repeated, it adds to its own."""
    values: dict[str, Any] = {}
    for name, value in flags:
        if name in _TEXT_FLAGS:
            values[_TEXT_FLAGS[name]] = value
        elif name in _MAP_FLAGS:
            pairs = (pair.partition("=") for pair in value.split(",") if pair)
            values.setdefault(_MAP_FLAGS[name], {}).update({key.strip(): text.strip() for key, _, text in pairs})
    return values


def _gates(flags: list[tuple[str, str]]) -> dict[str, bool]:
    pairs = (pair.partition("=") for name, value in flags if name == "feature-gates" for pair in value.split(","))
    return {gate.strip(): text.strip().lower() in ("true", "t", "1") for gate, _, text in pairs if gate}


def _load(path: Path) -> dict[str, Any]:
    import yaml  # most agents never need it

    try:
        values = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise Unavailable(f"{path}: {error}") from None
    if not isinstance(values, dict) or values.get("kind") != "KubeletConfiguration":
        raise Unavailable(f"{path} holds no KubeletConfiguration")
    return values


def _merged(base: object, patch: dict[str, Any]) -> dict[str, Any]:
    """A JSON merge patch: maps merge, null removes, anything else replaces."""
    merged = dict(base) if isinstance(base, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merged(merged.get(key), value) if isinstance(value, dict) else value
    return merged
