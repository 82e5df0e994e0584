"""The queue, the command line and NUMA scoring. None of these needs a cluster."""

import json
from datetime import UTC, datetime

import pytest
import yaml
from click.testing import CliRunner

from kubestow.api.meta import ObjectMeta
from kubestow.api.pod import Pod, PodSpec
from kubestow.cli import main
from kubestow.live.scheduler_cache import ClusterEvent
from kubestow.manifests import from_objects
from kubestow.planner import Planner
from kubestow.scheduler.config import SchedulerFlags, extender_handle, standalone_handle
from kubestow.scheduler.standalone.queue import MAX_BACKOFF, MAX_UNSCHEDULABLE_SECONDS, SchedulingQueue
from tests.agent.support import GPU
from tests.lab import objects
from tests.scheduler.support import pinned, topology

CONFIGURATION = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def queued(*pods):
    queue = SchedulingQueue()
    for name, priority, created in pods:
        meta = ObjectMeta(name, uid=name, creation_timestamp=datetime.fromtimestamp(created, UTC))
        queue.add(Pod(meta, PodSpec(priority=priority)))
    return queue


def test_pods_are_taken_by_priority_and_then_by_age():
    queue = queued(("young", 0, 9), ("old", 0, 1), ("gone", 9, 1), ("urgent", 5, 20))
    queue.remove("gone")
    assert [entry.key for entry in iter(lambda: queue.pop(0), None)] == ["urgent", "old", "young"]


def test_an_unschedulable_pod_is_requeued_only_on_its_events_and_after_its_growing_back_off():
    queue, now, waits = queued(("a", 0, 0)), 0, []
    entry = queue.pop(now)
    for _ in range(7):
        queue.add_unschedulable(entry, ClusterEvent.NODE_RESOURCES | ClusterEvent.STORAGE, now)
        queue.requeue(ClusterEvent.DEVICES)
        assert queue.pop(now + MAX_UNSCHEDULABLE_SECONDS - 1) is None
        queue.requeue(ClusterEvent.STORAGE)
        waits.append(queue.next_due - now)
        assert queue.pop(now) is None
        assert queue.pop(now + waits[-1]) is entry
        now += waits[-1] + MAX_UNSCHEDULABLE_SECONDS
        assert queue.pop(now) is None
    assert waits == [0.25, 0.5, 1, 2, 4, MAX_BACKOFF, MAX_BACKOFF]
    queue.add_unschedulable(entry, ClusterEvent.NODE_RESOURCES, now)
    assert queue.pop(now + MAX_UNSCHEDULABLE_SECONDS) is entry


def machines():
    """A 4-CPU pod would be split on `split`, and would fill its zone to 1/2, 1 and 3/4 on the others."""
    free = {"split": [2, 2], "empty": [8, 8], "tight": [4, 8], "even": [6, 8]}
    for name, cpus in free.items():
        report = topology(name, cpus, policy="best-effort")
        for zone in report["zones"]:
            left = "1" if name == "even" else "4"
            zone["resources"].append({"name": GPU, "capacity": "4", "allocatable": "4", "available": left})
        yield from (objects.node(name, {"cpu": "16", GPU: "8"}), report)


@pytest.mark.parametrize(
    ("choice", "scores"),
    [
        (None, {"split": 50, "empty": 100, "tight": 100, "even": 100}),
        ("least-allocated", {"split": 0, "empty": 50, "tight": 0, "even": 25}),
        ("most-allocated", {"split": 100, "empty": 50, "tight": 100, "even": 75}),
        ("balanced", {"split": 50, "empty": 75, "tight": 50, "even": 100}),
        ("none", {}),
    ],
)
def test_numa_scoring(choice, scores):
    cluster = from_objects([*machines(), pinned("p", 4)])
    for handle in (
        standalone_handle(SchedulerFlags(numa_scoring=choice), ["default-scheduler"]),
        extender_handle(SchedulerFlags(numa_scoring=choice)),
    ):
        (found,) = Planner(cluster, handle).explain().result
        assert {
            node: each["NUMAScoring"] // 2 for node, each in found.scores.items() if "NUMAScoring" in each
        } == scores


def test_the_planner_scores_by_numa_when_its_configuration_says_so(tmp_path):
    profile = {
        "plugins": {"score": {"enabled": [{"name": "NUMAScoring", "weight": 5}]}},
        "pluginConfig": [{"name": "NUMAScoring", "args": {"strategy": "BalancedAllocation"}}],
    }
    (config := tmp_path / "config.json").write_text(json.dumps(CONFIGURATION | {"profiles": [profile]}))
    (cluster := tmp_path / "cluster.json").write_text(json.dumps([*machines(), pinned("p", 4)]))
    result = CliRunner().invoke(main, ["plan", str(cluster), f"--scheduler-config={config}", "-o", "json"])
    assert json.loads(result.stdout)["pods"][0]["node"] == "even"


def test_a_plan_places_the_standalone_schedulers_pods_as_it_would():
    cluster = from_objects([*machines(), pinned("p", 4, schedulerName="kubestow")])
    predicted, real = (
        Planner(cluster).explain(),
        Planner(cluster, standalone_handle(SchedulerFlags(), ["kubestow"])).explain(),
    )
    assert (predicted.result[0].scores, predicted.warnings) == (real.result[0].scores, [])


def test_the_extender_runs_none_of_kube_schedulers_own_plugins():
    (framework,) = extender_handle(SchedulerFlags()).frameworks.values()
    assert {plugin.name for plugins in framework.points.values() for plugin in plugins} == {
        "KubeletAdmission",
        "NUMAScoring",
    }


def test_the_printed_configuration_follows_the_flags():
    flags = ["--address=[::1]:9", "--tls-cert-file=a", "--tls-key-file=b", "--client-ca-file=c"]
    printed = yaml.safe_load(CliRunner().invoke(main, ["extender", *flags, "--print-config"]).stdout)
    (extender,) = printed["extenders"]
    assert (extender["urlPrefix"], extender["enableHTTPS"], extender["ignorable"]) == ("https://[::1]:9", True, False)
    assert printed["percentageOfNodesToScore"] == 100


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["extender", "--address=:8888"], "loopback"),
        (["extender", "--address=192.0.2.1:8888", "--tls-cert-file=a", "--tls-key-file=b"], "--client-ca-file"),
        (["extender", "--address="], "cannot be empty"),
        (["extender", "--tls-cert-file=a", "--tls-key-file=b", "--client-ca-file=c"], "a and b: not a certificate"),
        (["extender", "--feature-gates=Yes"], "NAME=true"),
        (["scheduler", "--scheduler-name=No/Good"], "cannot be a schedulerName"),
        (["scheduler", "--scheduler-config=absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_flags_are_rejected_before_anything_is_reached(arguments, words, tmp_path):
    result = CliRunner().invoke(main, [*arguments, "--listen=", f"--kubeconfig={tmp_path}/none"])
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
