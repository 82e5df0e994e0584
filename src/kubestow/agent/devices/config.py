"""Which devices to offer: the confidential-computing ones, and those of a configuration file."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from kubestow.agent.devices.plugin import AbsolutePath, Mount
from kubestow.api.errors import InputError
from kubestow.api.meta import Struct, convert
from kubestow.api.resources import is_extended

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_RESOURCE = re.compile(rf"{_LABEL}(\.{_LABEL})*/[A-Za-z0-9]([-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?")


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


class EventLog(Struct, frozen=True, forbid_unknown_fields=True):
    """A file that containers cannot mount where it is, so they get a read-only folder with a copy."""

    source: AbsolutePath
    copy: AbsolutePath

    def __post_init__(self) -> None:
        if Path(self.copy).parent in (Path("/"), Path(self.source).parent):
            raise ValueError("`copy` needs a folder of its own, because containers get that whole folder")


class DeviceSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """Paths are globs. Every match of `group` and `optional` is passed along with the device."""

    each: AbsolutePath | None = None
    """One device for each match."""
    group: tuple[AbsolutePath, ...] = ()
    """All must match."""
    optional: tuple[AbsolutePath, ...] = ()
    slots: Annotated[int, Meta(ge=1, le=10_000)] = 1
    permissions: Annotated[str, Meta(pattern="^[rwm]{1,3}$")] = "mrw"
    container_paths: dict[AbsolutePath, AbsolutePath] = {}
    mounts: tuple[Mount, ...] = ()
    env: dict[Annotated[str, Meta(pattern="^[^=]+$")], str] = {}
    annotations: dict[str, str] = {}
    cdi: tuple[Annotated[str, Meta(pattern=r"^[^/=\s]+/[^/=\s]+=\S+$")], ...] = ()
    numa_nodes: tuple[Annotated[int, Meta(ge=0, le=1023)], ...] | None = None
    """By default what sysfs says."""
    health: Literal["exists", "opens"] = "exists"
    event_log: EventLog | None = None

    def __post_init__(self) -> None:
        if not (self.each or self.group or self.optional):
            raise ValueError("a device needs `each`, `group` or `optional`")

    @property
    def identity(self) -> str:
        """What sets this entry's device ids apart from those of the resource's other entries."""
        return self.each or "\n".join(sorted(self.group))


class ResourceSpec(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    devices: Annotated[tuple[DeviceSpec, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if len(self.name) > 253 or not _RESOURCE.fullmatch(self.name) or not is_extended(self.name):
            raise ValueError(f"{self.name!r} is not an extended resource, such as example.com/fpga")
        if _repeated(device.identity for device in self.devices):
            raise ValueError(f"two devices of {self.name} have the same `each` or `group`, and so the same ids")


class DeviceConfig(Struct, frozen=True, forbid_unknown_fields=True):
    api_version: Literal["kubestow.io/v1alpha1"]
    kind: Literal["DeviceConfig"]
    resources: tuple[ResourceSpec, ...]

    def __post_init__(self) -> None:
        if repeated := _repeated(resource.name for resource in self.resources):
            raise ValueError(f"{repeated[0]} is in `resources` twice")


def _confidential(name: str, *paths: str, event_log: EventLog | None = None) -> ResourceSpec:
    return ResourceSpec(
        name, (DeviceSpec(optional=paths, slots=256, numa_nodes=(), health="opens", event_log=event_log),)
    )


CONFIDENTIAL_COMPUTING = (
    _confidential(
        "google.com/cc",
        "/dev/tpmrm0",
        event_log=EventLog(
            source="/sys/kernel/security/tpm0/binary_bios_measurements",
            copy="/run/cc-device-plugin/binary_bios_measurements",
        ),
    ),
    _confidential("intel.com/tdx", "/dev/tdx-guest", "/dev/tdx_guest"),
    _confidential("amd.com/sev-snp", "/dev/sev-guest"),
)
TRUSTED_ENVIRONMENTS = {"google.com/cc": "vtpm", "intel.com/tdx": "tdx", "amd.com/sev-snp": "sev-snp"}


def read_config(path: Path) -> tuple[ResourceSpec, ...]:
    """Raises InputError."""
    import yaml  # most agents never need it

    try:
        return convert(yaml.safe_load(path.read_bytes()), DeviceConfig).resources
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
