import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kubestow.cli import main
from tests.manifests.builders import make, workload
from tests.objects import node, pod, pods, topology

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "examples" / "gpu-cluster")


def run(*arguments, objects=None):
    stdin = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}) if objects else None
    return CliRunner().invoke(main, [*arguments, *(["-"] if objects else [])], input=stdin, catch_exceptions=False)


def test_the_demo_shows_a_pod_that_only_the_kubelet_rejects_and_what_to_add():
    result = run("plan", EXAMPLE)
    words = " ".join(result.stdout.split())
    assert "needs 4 nvidia.com/gpu on one NUMA node; NUMA node 0 has 3 free, NUMA node 1 has 3" in words
    assert "ask for 3 nvidia.com/gpu instead of 4" in words
    assert "6 of 6 pods placed, with 1 new node at 30.00 an hour." in words
    assert (result.exit_code, result.stderr) == (0, "")


def test_plan_gives_the_fixed_keys():
    plan = json.loads(run("plan", EXAMPLE, "-o", "json").stdout)
    fixed = {"namespace": "ml", "name": "finetune-0", "node": "h100-half-new-1", "group": "h100-half"}
    fixed |= {"numa": {"finetune": [0]}, "certainty": "exact", "message": None}
    assert plan["pods"][0].items() >= fixed.items()
    assert ([(each["group"], each["count"]) for each in plan["scaleUp"]], plan["warnings"]) == ([("h100-half", 1)], [])


def test_explain_gives_the_fixed_keys():
    objects = [node("big", cpu=64, gpus=8), topology("big"), node("small", cpu=1), pod("p", 2)]
    (answer,) = json.loads(run("explain", "-o", "json", objects=objects).stdout)["pods"]
    fixed = {"feasible": ["big"], "numa": {"big": {"main": [0]}}, "rejected": {"small": ["Insufficient cpu"]}}
    assert answer.items() >= (fixed | {"namespace": "default", "name": "p", "message": None}).items()
    assert answer["scores"]["big"]["TaintToleration"] == 300


COMMANDS = [
    (["plan", "--repack", "--scale-down"], 0, "Repack h100-1 for ml/finetune-0"),
    (["explain"], 1, "ml/finetune-0 fits no node"),
    (["explain", "-n", "ml", "--pod", "embed-0"], 0, "ml/embed-0 fits 2 nodes"),
    (["capacity", "--pod", "ml/embed"], 0, "Room for 8 more of ml/embed-"),
    (["capacity", "--pod", "ml/finetune"], 1, "TopologyAffinityError"),
    (["drain", "--node", "cpu-1,cpu-2"], 0, "2 nodes can go, saving 1.40 an hour"),
    (["drain", "--node", "h100-3"], 1, "has nowhere to go"),
]


@pytest.mark.parametrize(("arguments", "status", "words"), COMMANDS)
def test_each_command_answers_in_each_form(arguments, status, words):
    results = {form: run(*arguments, EXAMPLE, "-o", form) for form in ("table", "wide", "json", "yaml")}
    assert {each.exit_code for each in results.values()} == {status}
    assert words in results["table"].stdout and words in results["wide"].stdout
    assert json.loads(results["json"].stdout) == yaml.safe_load(results["yaml"].stdout)


def test_what_is_unverified_is_said_once_and_fails_only_under_strict():
    objects = [node("a", gpus=4), node("b", gpus=4), *pods("ml", 4, gpus=1)]
    result = run("plan", objects=objects)
    assert (result.exit_code, result.stderr.count("warning:")) == (0, 1)
    assert "4 pods" in result.stderr and "kubestow plan --help" in result.stderr
    assert "kubestow agent" in " ".join(run("plan", "--help").stdout.split())
    assert run("plan", "--strict", objects=objects).exit_code == 1
    assert run("explain", "--strict", objects=objects).exit_code == 1
    assert run("plan", "--strict", objects=[node("a"), pod("web")]).exit_code == 0


def test_the_scheduler_configuration_is_used(tmp_path):
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    config["profiles"] = [
        {"plugins": {"multiPoint": {"enabled": [{"name": "Gang"}], "disabled": [{"name": "NodeResourcesFit"}]}}}
    ]
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    result = run("plan", "--scheduler-config", str(path), objects=[node("a"), pod("huge", "999500m")])
    assert result.exit_code == 0
    assert "Gang" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["plan", "nowhere.yaml"], "nowhere.yaml: No such file"),
        (["plan", EXAMPLE, "--now", "2026-01-01T12:00:00"], "time zone"),
        (["plan", EXAMPLE, "--now", "noon"], "2026-01-01T12:00:00Z"),
        (["plan", EXAMPLE, "--cores-total", "9:3"], "MIN:MAX"),
        (["plan", EXAMPLE, "--gpu-total", "0:8"], "TYPE:MIN:MAX"),
        (["plan", EXAMPLE, "--max-node-provision-time", "15"], "15m"),
        (["plan", EXAMPLE, "--feature-gates", "DRADeviceTaints"], "NAME=true"),
        (["explain", EXAMPLE, "--pod", "ml/finetun-0"], "did you mean ml/finetune-0"),
        (["explain", EXAMPLE, "--pod", "chat"], "did you mean ml/chat?"),
        (["plan", EXAMPLE, "-"], "standard input: is empty"),
        (["plan", ""], "a path is empty"),
        (["plan", EXAMPLE, "--scheduler-config", ""], "a path is empty"),
        (["plan", "-", "--scheduler-config", "-"], "only once"),
        (["plan", EXAMPLE, "-n", "Team"], "lower-case"),
        (["drain", EXAMPLE, "--node", "h200-1"], "no node h200-1"),
    ],
)
def test_bad_input_exits_with_2(arguments, words):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_name_that_two_workloads_have_is_not_guessed_at():
    result = run("explain", "--pod", "web", objects=[node("a"), workload("Deployment"), workload("Job")])
    assert result.exit_code == 2 and "default/web-0 (Deployment) or default/web-1 (Job)" in result.stderr


@pytest.mark.parametrize(
    ("machines", "warning"), [([], "has no nodes"), ([make("Node", "a", {"uid": "a"})], "has no running pods")]
)
def test_what_the_files_lack_of_a_cluster_is_said(machines, warning):
    assert warning in run("plan", objects=[*machines, pod("p")]).stderr


@pytest.mark.parametrize("form", ["table", "html"])
def test_pods_of_one_workload_that_fail_for_different_reasons_show_both(form):
    web = workload("Deployment", replicas=4, pods={"requests": {"cpu": 5}})
    result = run("plan", "-o", form, objects=[node("a"), web, make("ResourceQuota", "q", spec={"hard": {"pods": 2}})])
    assert "Insufficient cpu" in result.stdout and "For 2 of them: exceeded quota" in result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "status", "error"),
    [
        ("", 141, ""),
        (">/dev/full", 2, "Error: standard output: No space left on device\n"),
        (">&-", 2, "Error: standard output is closed\n"),
        ("- <&-", 2, "Error: standard input: it is closed\n"),
    ],
    ids=["nobody reads", "full disk", "no output", "no input"],
)
def test_a_broken_stream_does_not_pass_for_an_answer(redirection, status, error):
    unread, pipe = os.pipe()
    os.close(unread)
    command = ["sh", "-c", f'exec "$0" -m kubestow plan "$1" {redirection}', sys.executable, EXAMPLE]
    result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    os.close(pipe)
    assert (result.returncode, result.stderr) == (status, error)


def test_limits_are_read_from_the_flags():
    assert run("plan", EXAMPLE, "--gpu-total", "H100:0:27").exit_code == 1
    assert run("plan", EXAMPLE, "--gpu-total", "H100:0:28", "--max-nodes-total", "0").exit_code == 0


@pytest.mark.parametrize("command", ["plan", "explain"])
def test_names_cannot_drive_the_terminal(command):
    evil = "\x1b]0;x\x07[red]"
    result = run(command, objects=[node(f"n{evil}"), pod(f"p{evil}", 1), pod(f"q{evil}", 99)])
    assert "\x1b" not in result.output and "\x07" not in result.output
    assert "[red]" in result.stdout


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(no_color, coloured):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "kubestow", "capacity", EXAMPLE, "--pod", "ml/chat"]
    subprocess.run(command, stdout=theirs, env=os.environ | {"NO_COLOR": no_color}, check=True)
    assert (b"\x1b[" in os.read(ours, 1 << 16)) == coloured


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kubestow", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "click" in loaded and "plan" in result.stdout
    assert not loaded & {"numpy", "grpc", "cel_expr_python", "highspy", "aiohttp"}
