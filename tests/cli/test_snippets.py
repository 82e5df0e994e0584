"""The code and configuration in the manual run as they are printed."""

import re
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

import kubestow
from kubestow.cli import main
from tests.lab import Hardware, Kubelet, objects, pinning, wait_for

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?) *```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [dedent(each) for each in found]


def test_the_python_api_plans_the_example(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    [code] = blocks("reference/python.md", "python")
    exec(code, {})
    assert "ml/chat-0 h100-2 {'chat': [1]} exact" in capsys.readouterr().out


@pytest.mark.parametrize(("page", "count"), [("tasks/plan.md", 4), ("tasks/plan-nodes.md", 3)])
def test_the_planning_commands_succeed(page, count, monkeypatch):
    monkeypatch.chdir(ROOT)
    commands = blocks(page, "sh")
    assert [CliRunner().invoke(main, line.split()[1:]).exit_code for line in commands] == [0] * count


@pytest.mark.parametrize(
    "page", ["reference/kube-scheduler.md", "concepts/live-scheduling.md", "tasks/enforce-cpu-policies.md"]
)
def test_a_scheduler_configuration_is_whole(page, tmp_path):
    [text] = [each for each in blocks(page, "yaml") if "profiles:" in each]
    (file := tmp_path / "scheduler.yaml").write_text(text)
    assert kubestow.load_scheduler_config(str(file)).profiles


@pytest.mark.parametrize("code", blocks("lab.md", "python"), ids=["control plane", "kubelet"])
def test_the_labs_sample_tests_pass(cluster, code):
    exec(code, names := {})
    [test] = [value for name, value in names.items() if name.startswith("test_")]
    test(cluster)


def test_the_device_plugin_and_the_adapter_run_on_a_node(cluster):
    machine = Kubelet(cluster, "a", Hardware.uniform(2, cores=4), pinning()).start()
    _, adapter = (
        machine.spawn(sys.executable, "-uc", code, name=name)
        for name, code in zip(("plugin", "adapter"), blocks("reference/agent-library.md", "python"), strict=True)
    )
    wait_for(lambda: cluster.api.get("Node", "a")["status"]["allocatable"].get("example.com/licence") == "2")
    machine.verdict(objects.pod("licensed", {"example.com/licence": 1}))
    assert cluster.api.get("Pod", "licensed")["status"]["containerStatuses"]
    adapter.wait_for(lambda: "Topology(" in adapter.output(), "the first picture")
    assert re.search(r"^1 \[.*'cpu'", adapter.output(), re.MULTILINE)
