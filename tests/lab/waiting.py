"""Waiting for conditions, and the switch between short and full runs."""

import os
import time


def size(short, full):
    """`full` under KUBESTOW_SOAK=1, else `short`."""
    return full if os.environ.get("KUBESTOW_SOAK") == "1" else short


def wait_for(condition, what=None, *, timeout=120, interval=0.05, ignore=()):
    """Call `condition` until its result is true, and return that. Exceptions listed in `ignore` mean "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except ignore as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition.__qualname__}; last saw {last!r}")
        time.sleep(interval)
