"""`make lab`, used as its own message says."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chart.playground import ROOT
from tests.lab import namespaces, size, wait_for

pytestmark = pytest.mark.lab


def playground(home, verb):
    command = [sys.executable, "-m", "tests.chart.playground", verb]
    env = os.environ | {"KUBESTOW_LAB_HOME": str(home)}
    return subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_stopping_clears_what_a_killed_lab_left_and_signals_no_stale_id(tmp_path):
    (home := tmp_path / ".lab").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    (home / "scratch").symlink_to(scratch)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (home / "lock").write_text(str(bystander.pid))
        playground(tmp_path, "down")
        playground(tmp_path, "down")
        assert bystander.poll() is None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(size(True, False), reason="runs under make soak")
def test_the_lab_serves_kubectl_until_it_is_stopped_and_leaves_nothing(tmp_path):
    namespaces.require()
    try:
        welcome = playground(tmp_path, "up")
        assert playground(tmp_path, "up") == welcome
        enter, *commands, _ = re.findall(r"^  (.*)", welcome, re.MULTILINE)

        def shell(command):
            return subprocess.run(f"{enter}; {command}", shell=True, cwd=ROOT, capture_output=True, text=True)

        listed, planned, applied, status, metrics = map(shell, commands)
        assert json.loads(status.stdout)["leader"], status.stderr
        assert "kubestow_scheduler_waiting_pods" in metrics.stdout
        assert shell("curl $AGENT_URL/readyz $EXTENDER_URL/readyz").stdout == "ok\nok\n"
        assert listed.stdout.count("node/gpu-") == 2, listed.stderr
        assert "train" in planned.stdout, planned.stderr
        assert applied.returncode == 0, applied.stderr
        wait_for(lambda: shell("kubectl get pods").stdout.count("Running") == 5, timeout=300, interval=2)
        assert len(shell("kubectl get pods -o name").stdout.split()) == 5
        assert len(shell("kubectl get nodes -l pool=gpu -o name").stdout.split()) == 3
        scratch = (tmp_path / ".lab/scratch").resolve()
    finally:
        playground(tmp_path, "down")
    assert list(tmp_path.iterdir()) == []
    assert not scratch.exists()
    assert not any(str(scratch) in _command(each) for each in Path("/proc").glob("[0-9]*"))


def _command(process):
    try:
        return (process / "cmdline").read_text(errors="replace")
    except OSError:
        return ""
