"""Unix sockets and files that the kubelet shares with the agent."""

import socket
import struct
from pathlib import Path

KUBELET_DIRECTORY = Path("/var/lib/kubelet")

Stamp = tuple[int, int, int] | None


def stamp(path: Path) -> Stamp:
    """A value that changes when the file is written or replaced; None without the file.

    Comparing a few of these several times a second costs less than a watcher thread, and also works for folders
    that do not exist yet.
    """
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size


def listener(path: Path) -> int | None:
    """The id of the process that listens on a socket: 0 if it cannot be seen from here, None if there is none."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except BlockingIOError:  # alive, with a full queue
            return 0
        except OSError:
            return None
        if not (option := getattr(socket, "SO_PEERCRED", 0)):
            return 0
        return int(struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, option, 12))[0])
