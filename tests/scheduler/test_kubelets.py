"""Both roles before real kubelets, with the agent and kube-controller-manager. `-s` prints the counts."""

import sys
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.agent.support import documents, wait_until_ready
from tests.lab import ControlPlane, size, wait_for
from tests.scheduler.gang_churn import GangChurn
from tests.scheduler.rig import PODS, Rig
from tests.scheduler.support import NAME, start_extender, start_scheduler

pytestmark = pytest.mark.lab
STOCK = "default-scheduler"
long = pytest.mark.skipif(size(True, False), reason="runs under make soak")
# The scheduler, but it ends without notice once it has bound one pod of a gang.
DYING_SCHEDULER = """
import asyncio, os
from kubestow.cli import main
from kubestow.scheduler.standalone import binding

bind, one_at_a_time = binding.bind, asyncio.Lock()
async def bind_and_die(cluster, pod, node):
    async with one_at_a_time:
        await bind(cluster, pod, node)
        group = pod.labels.get("scheduling.x-k8s.io/pod-group")
        members = [each for each in cluster.pods.values() if group in each.labels.values()]
        if members and not any(each.spec.node_name for each in members if each.key != pod.key):
            os._exit(9)
binding.bind = bind_and_die
main()
"""


@pytest.fixture(scope="module")
def rig():
    with ControlPlane(controllers=True) as cluster:
        cluster.api.create(*documents("crds/podgroups*"))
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
    # Such a report may lack the CPUs that init containers keep, so no pod is bound to the last few beside them.
    rig.delete_shape("init")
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


@long
def test_gangs_come_and_go_among_single_pods(rig, stack):
    rig.reset()
    Standalone(rig, stack, "--gang-reserve-after=5s")
    GangChurn(rig).run()


def test_that_holds_with_a_kill_between_two_binds_a_new_leader_and_an_outage(rig, stack):
    rig.reset(delay=0.5)
    churn, flags = GangChurn(rig, seed=1), ["--gang-reserve-after=5s"]
    command = [sys.executable, "-c", DYING_SCHEDULER, "scheduler", "--listen=", "--leader-elect=false", *flags]

    def kill_between_two_binds():
        with rig.cluster.spawn(*command, env={"KUBECONFIG": rig.cluster.logins["scheduler"]}, name="dying") as dying:
            churn.until(lambda: dying.popen.poll() is not None)
            assert dying.popen.poll() == 9
        assert churn.incomplete()

    def kill_again():
        mode.role.stop()
        kill_between_two_binds()
        mode.role.start()

    kill_between_two_binds()
    mode = Standalone(rig, stack, *flags)
    churn.run(size([], [kill_again, mode.change_leader, rig.cluster.restart_apiserver, kill_again]))
