"""The time and peak memory of a whole process."""

import json
import subprocess
import sys
from typing import NamedTuple

# Linux counts a parent's memory in its child's peak, so the parent has to be small.
PARENT = """
import os, sys, time
output = (os.POSIX_SPAWN_OPEN, 1, sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ, file_actions=[output]), 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - began, usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
"""


class Run(NamedTuple):
    status: int
    seconds: float
    peak_bytes: int
    cpu_seconds: float


def measure(command, output) -> Run:
    """Run a command with its standard output in the file `output`."""
    parent = [sys.executable, "-S", "-c", PARENT, output, *command]
    status, seconds, kib, cpu = subprocess.run(parent, stdout=subprocess.PIPE, check=True).stdout.split()
    return Run(int(status), float(seconds), 1024 * int(kib), float(cpu))


def write_list(items, path):
    """As a JSON List, without holding it in memory."""
    with path.open("w") as file:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [')
        file.writelines(("," if index else "") + json.dumps(item) for index, item in enumerate(items))
        file.write("]}")
