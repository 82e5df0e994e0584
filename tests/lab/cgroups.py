"""Gives a machine cgroups of its own, since namespaces alone would leave its containers among the real machine's."""

from contextlib import contextmanager, suppress
from pathlib import Path

from tests.lab.waiting import wait_for

# The real hierarchy is unmounted, not covered, because runc goes by the first mount that it finds.
_REPLACE = 'mount --bind "$1" "$2"; umount --lazy "$3"; mount --move "$2" "$3"'


@contextmanager
def private(machine):
    """In each hierarchy, the machine sees only a cgroup that is named as its scratch directory."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = {Path(path) for _, path, kind, *_ in mounts if kind in ("cgroup", "cgroup2")}
    own = [root / machine.directory.name for root in roots if root.is_relative_to("/sys/fs/cgroup")]
    try:
        for cgroup in own:
            cgroup.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (cgroup.parent / name).exists():  # Under cgroup v1 they start out empty.
                    (cgroup / name).write_text((cgroup.parent / name).read_text())
            (aside := machine.scratch("cgroup")).mkdir()
            machine.run("sh", "-ec", _REPLACE, "sh", cgroup, aside, cgroup.parent)
        yield
    finally:
        wait_for(lambda: all(map(_removed, own)), "the machine's cgroups to be empty")


def _removed(cgroup):
    for each in [*sorted(cgroup.rglob("*/"), reverse=True), cgroup]:
        with suppress(OSError):
            each.rmdir()
    return not cgroup.exists()
