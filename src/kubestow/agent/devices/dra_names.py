"""What the device plugin and the DRA driver know of each other, so that no device is offered both ways."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kubestow.agent.topology.pod_resources import PodResources, Unavailable

DRIVER = "devices.kubestow.io"
REGISTRY = "plugins_registry"


def device_name(resource: str, plugin_id: str) -> str:
    """A DNS label for the slot that has this id under the device plugin: `google-com-cc-02714aa1-0`."""
    digest, _, slot = plugin_id.partition("-")
    return f"{_label(resource)}-{digest[:8]}-{slot or 0}"


@contextmanager
def offering(kubelet: Path, resource: str) -> Iterator[None]:
    """Shows that the driver has the resource, by a lock that ends with its process. Raises OSError."""
    with _lock_file(kubelet, resource).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


async def use_by_driver(kubelet: Path, resource: str, pod_resources: PodResources) -> str | None:
    """Why a device plugin must not offer the resource now, if the driver is the reason."""
    try:
        with _lock_file(kubelet, resource).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return None  # The driver has never offered it here.
    except BlockingIOError:
        return f"the DRA driver {DRIVER} offers it"
    try:
        claimed = await pod_resources.claimed_devices(DRIVER)
    except Unavailable as error:
        return f"it is unknown whether pods still hold it by DRA: {error}"
    if any(name.rsplit("-", 2)[0] == _label(resource) for name in claimed):
        return "pods still hold it by DRA"
    return None


def _label(resource: str) -> str:
    return re.sub("[^a-z0-9]", "-", resource.lower())[-48:].lstrip("-")


def _lock_file(kubelet: Path, resource: str) -> Path:
    return kubelet / REGISTRY / f".{DRIVER}-{resource.replace('/', '_')[-200:]}.lock"
