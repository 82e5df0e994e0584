"""Moves the calling thread between Linux namespaces."""

import ctypes
import functools
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

CLONE_NEWNET = 0x40000000
_visits = threading.local()


class Unavailable(Exception):
    """This machine cannot run the lab, or a part of it."""


@functools.cache
def require():
    """Raise Unavailable, with the reason, unless namespaces can be made here."""
    if sys.platform != "linux":
        raise Unavailable("the lab needs Linux")
    if os.geteuid():
        raise Unavailable("the lab needs root")
    probe = "unshare --net --mount --uts --pid --fork --mount-proc true"
    result = subprocess.run(probe, shell=True, capture_output=True, text=True)
    if result.returncode:
        raise Unavailable(f"the lab needs namespaces: {result.stderr.strip()}")


def _call(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def join(descriptor):
    _call("setns", descriptor, 0)


def current(kind):
    return os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY)


@contextmanager
def joined(kind, descriptor):
    before = current(kind)
    try:
        join(descriptor)
        yield
    finally:
        join(before)
        os.close(before)


@functools.cache
def networks():
    """Descriptors of the machine's network and of this process's lab network, which is made on first use."""
    machine = current("net")
    with joined("net", machine):
        _call("unshare", CLONE_NEWNET)
        return machine, current("net")


def inside():
    """Put the calling thread in the lab's network for a while. Threads and processes that it starts stay there."""
    return joined("net", networks()[1])


@contextmanager
def visit():
    """Like `inside`, for stays that overlap and end in any order, as those of fixtures do."""
    if not getattr(_visits, "count", 0):
        _visits.count, _visits.origin = 0, current("net")
        join(networks()[1])
    _visits.count += 1
    try:
        yield
    finally:
        _visits.count -= 1
        if not _visits.count:
            join(_visits.origin)
            os.close(_visits.origin)


@contextmanager
def outside():
    """Put the calling thread in the machine's network for a while, as a download needs."""
    if networks.cache_info().currsize:
        with joined("net", networks()[0]):
            yield
    else:
        yield
