import asyncio
import sys
import threading

from kubestow.scheduler.lock import CacheLock
from tests.lab import Client, free_port, wait_for
from tests.scheduler.support import NAME, Pool, wait_until_bound

# The scheduler, but judging a pod keeps a processor busy for as long as a file exists.
SLOW_SCHEDULER = """
import os, sys
from kubestow.cli import main
from kubestow.engine.framework.runtime import Framework

brake, judge = sys.argv.pop(1), Framework.filter
def slowly(*arguments):
    print("judging", flush=True)
    while os.path.exists(brake):
        sum(range(100_000))
    return judge(*arguments)
Framework.filter = slowly
main()
"""


def test_the_lease_and_the_probes_outlast_a_long_decision(shared_cluster, tmp_path):
    (brake := tmp_path / "brake").touch()
    pool, address = Pool(shared_cluster, "slow", NAME), f"127.0.0.1:{free_port()}"
    pool.node("a")
    name, renewals = pool.pod("p"), set()

    def renewed_twice():
        renewals.add(pool.api.get("Lease", "kubestow-scheduler", "kube-system")["spec"]["renewTime"])
        return len(renewals) > 2

    command = [sys.executable, "-c", SLOW_SCHEDULER, brake, "scheduler", "-n", "kube-system", f"--listen={address}"]
    with shared_cluster.spawn(*command, env={"KUBECONFIG": shared_cluster.logins["scheduler"]}) as role:
        role.wait_for(lambda: "judging" in role.output())
        wait_for(renewed_twice, "the Lease to be renewed", interval=0.5, timeout=30)
        assert Client(f"http://{address}").request("GET", "/readyz") == "ok\n"
        brake.unlink()
        wait_until_bound(shared_cluster, name)


def test_cancelled_work_keeps_its_turn_until_its_thread_ends():
    writer, began, go_on, steps = CacheLock(), threading.Event(), threading.Event(), []

    def work():
        began.set()
        go_on.wait(30)
        steps.append("first")
        writer.defer(steps.append, "an effect of cancelled work")

    async def cancel_and_go_on():
        first = asyncio.create_task(writer.run(work))
        await asyncio.to_thread(began.wait)
        first.cancel()
        second = asyncio.create_task(writer.run(steps.append, "second"))
        await asyncio.wait([second], timeout=0.05)
        go_on.set()
        await second

    asyncio.run(cancel_and_go_on())
    assert steps == ["first", "second"]
