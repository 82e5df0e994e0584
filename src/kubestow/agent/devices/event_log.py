"""The copy of the boot event log that containers read."""

import os
from pathlib import Path

from kubestow.agent.devices.config import EventLog
from kubestow.agent.devices.plugin import Mount


def refresh_copy(log: EventLog) -> Mount | None:
    """Bring the copy up to date and return its mount; None on a machine without the log. Raises OSError."""
    source, copy = Path(log.source), Path(log.copy)
    try:
        modified = source.stat().st_mtime_ns
    except FileNotFoundError:
        return None
    if not copy.exists() or copy.stat().st_mtime_ns != modified:
        if not copy.parent.exists():
            copy.parent.mkdir(parents=True)
            copy.parent.chmod(0o755)
        # Containers mount the folder, so a rename shows them the old log or the new one and never a part.
        draft = copy.with_name(f".{copy.name}.new")
        draft.unlink(missing_ok=True)
        draft.write_bytes(source.read_bytes())
        draft.chmod(0o444)
        os.utime(draft, ns=(modified, modified))
        draft.replace(copy)
    return Mount(str(copy.parent))
