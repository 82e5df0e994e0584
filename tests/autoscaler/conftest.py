import pytest

from tests.autoscaler.support import CONTROLLERS, clear, install
from tests.lab import ControlPlane


@pytest.fixture(scope="package")
def plane():
    with ControlPlane(controllers=CONTROLLERS) as cluster:
        install(cluster).scheduler({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1})
        yield cluster


@pytest.fixture
def world(plane):
    """A control plane with a scheduler, the workload controllers and the autoscaler's manifests, and no nodes."""
    yield plane
    clear(plane)
