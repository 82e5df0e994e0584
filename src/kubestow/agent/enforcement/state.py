"""The assignments on disk."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from kubestow.agent.enforcement.pools import Assignment
from kubestow.api.errors import InputError
from kubestow.api.meta import Struct

VERSION = 1


class _Versioned(Struct, frozen=True):
    version: int


class _Stored(_Versioned, frozen=True):
    pods: dict[str, Assignment]


class State:
    def __init__(self, folder: Path, descriptor: int) -> None:
        self._file, self._folder = folder / "cpu-assignments.json", descriptor

    def load(self) -> dict[str, Assignment]:
        try:
            text = self._file.read_bytes()
            if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
                raise ValueError(f"it has format version {version}, and this kubestow reads {VERSION}")
            pods = msgspec.json.decode(text, type=_Stored).pods
            held = [cpu for each in pods.values() for cpu in each.cpus]
            if len(held) != len(set(held)):
                raise ValueError("it gives a CPU to two pods")
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise InputError(f"{self._file} cannot be used: {error}. --undo-cpu-policy starts afresh") from None
        return pods

    def save(self, assignments: dict[str, Assignment]) -> None:
        """Whole or not at all, even if the machine loses power. Raises OSError."""
        draft = self._file.with_suffix(".new")
        with draft.open("wb") as output:
            output.write(msgspec.json.encode(_Stored(VERSION, assignments)))
            output.flush()
            os.fsync(output.fileno())
        draft.replace(self._file)
        os.fsync(self._folder)

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[State]:
    """The lock ends with its process."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: another agent is enforcing CPU policies here; stop it first") from None
        yield State(folder, descriptor)
    finally:
        os.close(descriptor)
