"""Both roles before real kubelets, with the agent and kube-controller-manager. `-s` prints the counts."""

from collections import Counter
from contextlib import ExitStack

import pytest

from tests.agent.support import wait_until_ready
from tests.lab import ControlPlane, size, wait_for
from tests.scheduler.rig import PODS, Rig
from tests.scheduler.support import NAME, start_extender, start_scheduler

pytestmark = pytest.mark.lab
STOCK = "default-scheduler"
long = pytest.mark.skipif(size(True, False), reason="runs under make soak")


@pytest.fixture(scope="module")
def rig():
    with ControlPlane(controllers=True) as cluster:
        yield Rig(cluster)


class Standalone:
    name = NAME

    def __init__(self, rig, stack, *flags):
        cluster = rig.cluster
        self._start = lambda *more: stack.enter_context(start_scheduler(cluster, *flags, *more))
        self.role = self._start()
        self.wait_until_working()
        rig.supervise = self._supervise
        stack.callback(setattr, rig, "supervise", lambda: None)

    def _supervise(self):
        """As its Deployment would: a leader that cannot renew its Lease ends, in an outage or on a busy machine."""
        if self.role.popen.poll() == 1:
            assert "could not renew the lease" in self.role.output().splitlines()[-1]
            self.role.start()

    def wait_until_working(self):
        self.role.wait_for(lambda: '"In sync"' in self.role.output(), "the lead")

    def kill(self):
        """Its Lease must run out before the next process can lead."""
        self.role.kill()
        self.role = self._start()
        self.wait_until_working()

    def change_leader(self):
        leader, self.role = self.role, self._start()
        assert '"Leading"' not in self.role.output()
        leader.stop()
        self.wait_until_working()

    def stop(self):
        self.role.kill()


class Extended:
    name = STOCK

    def __init__(self, rig, stack, *flags):
        cluster = rig.cluster
        self.role = stack.enter_context(start_extender(cluster, *flags))
        self._start = lambda: stack.enter_context(cluster.scheduler(self.role.configuration))
        self._stock = self._start()

    def kill(self):
        self.role.restart()
        wait_until_ready(self.role)

    def change_leader(self):
        self._stock.kill()
        self._stock = self._start()

    def stop(self):
        self._stock.kill()


@pytest.fixture
def stack(rig):
    with ExitStack() as stack:
        yield stack
    rig.api.delete("Lease", "kubestow-scheduler", "kube-system")


def report(rig, what, rejected):
    print(f"\n{what}: {PODS} pods, {len(rig.bound)} bound, rejected: {rejected}")


def conclude(rig, mode, what):
    rig.wait_until_full(mode.role)
    rejected, binds = rig.rejected(), rig.binds_by_pod()
    report(rig, f"{what}, {type(mode).__name__}", len(rejected))
    assert [(pod["metadata"]["name"], pod["spec"]["nodeName"], pod["status"]["reason"]) for pod in rejected] == []
    assert max(binds.values()) == 1
    assert mode.role.metric("kubelet_refusals_total") == 0
    mode.stop()
    assert rig.pending_shapes_that_a_kubelet_admits(mode.name) == []


@long
@pytest.mark.parametrize("Mode", [Standalone, Extended])
def test_no_kubelet_rejects_a_pod_and_none_that_would_fit_is_left(rig, stack, Mode):
    rig.reset()
    mode = Mode(rig, stack)
    rig.burst_and_churn([mode.name])
    conclude(rig, mode, "calm")


@pytest.mark.parametrize("Mode", [Standalone, Extended])
def test_that_holds_with_a_kill_a_new_leader_an_outage_and_a_slow_agent(rig, stack, Mode):
    rig.reset(delay=size(0.5, 30))
    mode = Mode(rig, stack)

    if size(True, False):  # no time to wait for a Lease to run out, or for kubelets to reconnect
        rig.burst_and_churn([mode.name], in_burst=mode.change_leader if Mode is Standalone else mode.kill)
    else:
        rig.burst_and_churn(
            [mode.name], in_burst=mode.kill, in_churn=[mode.change_leader, rig.cluster.restart_apiserver]
        )
    conclude(rig, mode, "disturbed")


@long
@pytest.mark.parametrize("Mode", [Standalone, Extended])
def test_that_holds_with_an_exporter_that_gives_only_a_fingerprint(rig, stack, Mode):
    rig.reset(delay=3, bare=True)
    mode = Mode(rig, stack, "--report-timeout=20")
    rig.burst_and_churn([mode.name])
    conclude(rig, mode, "fingerprints")


@long
def test_the_stock_scheduler_alone_has_pods_rejected(rig, stack):
    rig.reset()
    stack.enter_context(rig.cluster.scheduler())
    rig.burst_and_churn([STOCK])
    rig.wait_until_full()
    report(rig, "stock", len(rig.rejected()))
    assert rig.rejected()


@long
def test_the_standalone_scheduler_recovers_from_a_race_with_the_stock_one(rig, stack):
    rig.reset()
    mode = Standalone(rig, stack, "--report-timeout=10")
    with rig.cluster.scheduler():
        rig.burst_and_churn([NAME, STOCK])
    rig.wait_until_full(mode.role, ignoring=[STOCK])
    rejected = [pod["spec"]["schedulerName"] for pod in rig.rejected()]
    report(rig, "race", dict(Counter(rejected)))
    assert STOCK in rejected
    wait_for(lambda: mode.role.metric("kubelet_refusals_total") >= len(rejected))
    mode.stop()
    assert rig.pending_shapes_that_a_kubelet_admits(NAME) == []
