"""Installs the real programs, once for each user, outside the checkout."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.lab import debian
from tests.lab.namespaces import Unavailable, outside

MODELLED = "1.34.3"
VERSION = os.environ.get("KUBESTOW_LAB_VERSION") or MODELLED
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubestow-lab"
DEBIAN_PACKAGES = {
    "chromium": "chromium",
    "buildah": "buildah",
    "mmdebstrap": "mmdebstrap",
    "runc": "runc",
    "ip": "iproute2",
}
# Debian 12's containerd has no NRI, and starts a container without its CDI devices.
DEBIAN_13_PROGRAMS = {
    "containerd": ("containerd", "usr/bin"),
    "ctr": ("containerd", "usr/bin"),
    "ptp": ("containernetworking-plugins", "usr/lib/cni"),
    "promtool": ("promtool", "usr/bin"),
}

# A process of its own keeps rattler's threads, and its event loop, away from the caller's.
INSTALLER = """
import asyncio, pathlib, rattler, sys

async def install(prefix, cache, *specs):
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=pathlib.Path(cache), show_progress=False)
    pathlib.Path(prefix, ".complete").touch()

asyncio.run(install(*sys.argv[1:]))
"""


@contextmanager
def installing(what):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{what}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _from_conda_forge(name, specs):
    prefix = CACHE / name
    done = prefix / ".complete"
    with installing(name):
        if not done.exists():
            print(f"Installing {', '.join(specs)} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            with outside():
                command = [sys.executable, "-c", INSTALLER, prefix, CACHE / "packages", *specs]
                result = subprocess.run(command, capture_output=True, text=True)
            if not done.exists():
                raise Unavailable(f"cannot install {', '.join(specs)} from conda-forge: {result.stderr[-500:]}")
    return prefix / "bin"


def _from_debian_13(package):
    prefix = CACHE / f"debian-13-{package}"
    with installing(prefix.name):
        if not (done := prefix / ".complete").exists():
            _from_debian("debian-archive-keyring", lambda: debian.KEYRING.exists() and debian.KEYRING)
            print(f"Installing {package} of Debian 13 into {prefix}", file=sys.stderr)
            debian.unpack(package, prefix)
            done.touch()
    return prefix


@functools.cache
def program(name, version=VERSION):
    """The path of a program, which is installed first if need be."""
    if name in DEBIAN_PACKAGES:
        return _from_debian(DEBIAN_PACKAGES[name], lambda: _which(name))
    if name in DEBIAN_13_PROGRAMS:
        package, folder = DEBIAN_13_PROGRAMS[name]
        return _from_debian_13(package) / folder / name
    if name == "busybox":
        return _from_debian("busybox-static", _static_busybox)
    if name.startswith("kube"):
        # The package `kubernetes`, which joins these three, exists for fewer versions.
        specs = [f"kubernetes-{part}={version}" for part in ("server", "node", "client")]
        return _from_conda_forge(f"kubernetes-{version}", specs) / name
    return _from_conda_forge("tools", ["etcd", "kubernetes-helm", "openssl"]) / name


def _which(name):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"]))


def _static_busybox():
    path = _which("busybox")
    return path if path and subprocess.run(["ldd", path], capture_output=True).returncode else None


def _from_debian(package, find):
    with installing("apt"):
        if not find():
            if os.geteuid() or not shutil.which("apt-get"):
                raise Unavailable(f"{package} is not installed, and installing it takes root and apt-get")
            print(f"Installing {package} with apt-get", file=sys.stderr)
            apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
            env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            with outside():
                subprocess.run([*apt, "update"], env=env, capture_output=True)
                install = [*apt, "install", "-y", "--no-install-recommends", package]
                result = subprocess.run(install, env=env, capture_output=True, text=True)
            if result.returncode:
                raise Unavailable(f"cannot install {package}: {result.stderr.strip()}")
    return Path(find())
