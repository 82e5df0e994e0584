"""A claim's file for the container runtime, by the Container Device Interface's SPEC.md."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec

from kubestow.agent.devices.dra_names import DRIVER
from kubestow.agent.devices.plugin import Allocation

_KIND = f"{DRIVER}/claim"
_VERSION = "0.5.0"  # the first with hostPath; a later one would only shut out older runtimes


class CdiFiles:
    """A file follows from its claim alone, so writing it again does no harm, and there is no other state."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, uid: str, requests: Mapping[str, Sequence[Allocation]]) -> dict[str, list[str]]:
        """Returns the ids of each request's CDI devices. Raises OSError."""
        devices = [{"name": f"{uid}-{name}", "containerEdits": _edits(parts)} for name, parts in requests.items()]
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._file(uid).with_suffix(".new")  # which the runtime does not read
        draft.write_bytes(msgspec.json.encode({"cdiVersion": _VERSION, "kind": _KIND, "devices": devices}))
        draft.replace(self._file(uid))
        return {
            name: [f"{_KIND}={uid}-{name}", *(known for part in parts for known in part.cdi)]
            for name, parts in requests.items()
        }

    def remove(self, uid: str) -> None:
        self._file(uid).unlink(missing_ok=True)

    def _file(self, uid: str) -> Path:
        return self._folder / f"{DRIVER}-claim_{quote(uid, safe='')}.json"


def _edits(parts: Sequence[Allocation]) -> dict[str, object]:
    return {
        "env": [f"{name}={value}" for part in parts for name, value in part.env.items()],
        "deviceNodes": [
            # Runtimes follow a symbolic link for a device plugin, but not for CDI.
            {"path": node.container_path, "hostPath": os.path.realpath(node.host_path), "permissions": node.permissions}
            for part in parts
            for node in part.nodes
        ],
        "mounts": [
            {
                "hostPath": mount.host_path,
                "containerPath": mount.container_path or mount.host_path,
                "options": ["rbind", "rprivate", "ro" if mount.read_only else "rw"],
            }
            for part in parts
            for mount in part.mounts
        ],
    }
