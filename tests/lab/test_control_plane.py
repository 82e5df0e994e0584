import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import KUBESTOW, ApiError, Sandbox, namespaces, objects, wait_for

pytestmark = pytest.mark.lab


def test_the_real_scheduler_binds_a_pod(shared_cluster):
    api = shared_cluster.api
    api.create_all([objects.node("small", {"cpu": "1"}), objects.node("large"), objects.pod("web", {"cpu": 2})])
    with shared_cluster.scheduler() as scheduler:
        assert wait_for(lambda: api.get("Pod", "web")["spec"].get("nodeName")) == "large"
        assert scheduler.metrics()["scheduler_scheduling_algorithm_duration_seconds_count"] >= 1


def test_objects_are_created_with_their_status(shared_cluster):
    shared_cluster.api.create(objects.pod("done") | {"status": {"phase": "Succeeded"}})
    listed = json.loads(shared_cluster.kubectl("get", "pod", "done", "-o", "json").stdout)
    assert listed["status"]["phase"] == "Succeeded"
    shared_cluster.api.delete("Pod", "done")
    assert shared_cluster.api.get("Pod", "done") is None


def test_a_service_account_may_do_only_what_it_was_granted(shared_cluster):
    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    reader = shared_cluster.client(shared_cluster.token_for("reader", rules=rules))
    assert reader.list("Node") == shared_cluster.api.list("Node")
    with pytest.raises(ApiError, match="403"):
        reader.list("Secret")


def test_commands_run_in_a_network_of_their_own():
    machine = Path("/proc/thread-self/ns/net").readlink()
    with Sandbox() as sandbox:
        assert "kubestow" in sandbox.run(*KUBESTOW, "--version").stdout
        assert sandbox.run("readlink", "/proc/self/ns/net").stdout.strip() != f"net:[{machine_network()}]"
    assert Path("/proc/thread-self/ns/net").readlink() == machine


def machine_network():
    return os.fstat(namespaces.networks()[0]).st_ino


def test_processes_end_when_their_owner_is_killed(tmp_path):
    namespaces.require()
    script = "from tests.lab import Sandbox; print(Sandbox().spawn('sleep', 600).pid, flush=True); input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": tmp_path}, **options) as owner:
        program = Path(f"/proc/{int(owner.stdout.readline())}/exe")
        wait_for(lambda: program.resolve().name == "sleep")
        owner.kill()
    wait_for(lambda: not program.exists(), "the process to end")
