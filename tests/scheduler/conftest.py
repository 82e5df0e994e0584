import pytest

from tests.lab import ControlPlane
from tests.scheduler.support import install_roles, install_topologies


@pytest.fixture(scope="module")
def shared_cluster():
    """No kubelets: the tests write the nodes and their reports."""
    with ControlPlane(controllers=["persistentvolume-binder", "resource-claim-controller"]) as cluster:
        install_topologies(cluster)
        install_roles(cluster)
        yield cluster
