"""What users of kubectl expect of a command line."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from kubestow.cli import COMMANDS, main
from tests.cli.parsing import parsed

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "gpu-cluster")


def run(*arguments, **env):
    return CliRunner().invoke(main, arguments, env=env)


@pytest.mark.parametrize("given", ["-f b", "-fb", "-f=b", "--filename b", "--filename=b"])
def test_a_filename_is_a_path_in_its_place(given):
    assert parsed("plan", "a", *given.split(), "c")["paths"] == ("a", "b", "c")


def test_a_filename_may_look_like_a_flag_but_not_be_missing():
    assert parsed("plan", "-f", "-", "-f", "--live")["paths"] == ("-", "./--live")
    assert parsed("plan", "--context", "-f", "a")["context"] == "-f"
    assert "requires an argument" in run("plan", "-f").stderr


def test_a_mistyped_command_gets_a_suggestion():
    result = run("explian")
    assert (result.exit_code, "'explain'" in result.stderr.partition("Did you mean")[2]) == (2, True)


def test_the_summaries_are_whole():
    summaries = run("--help").stdout.partition("Commands:")[2]
    assert "which nodes to add." in summaries
    assert "..." not in summaries


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_that_parses(name):
    _, *words = shlex.split(run(name, "--help").stdout.partition("Example:")[2])
    context = click.Context(main)
    found, command, arguments = main.resolve_command(context, words)
    assert found == name
    assert command.make_context(name, arguments, context).params


def test_version_names_the_modelled_releases():
    document = json.loads(run("version", "-o", "json").stdout)
    assert {"1.32", "1.37"} <= set(document["kubernetesVersions"])
    assert document["version"] in run("version").stdout


def test_bash_completes_a_flag(tmp_path):
    script = f"""
        PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH
        source <(kubestow completion bash)
        COMP_WORDS=(kubestow plan --max-h); COMP_CWORD=2; _kubestow_completion kubestow; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True) == "--max-hourly-cost\n"


@pytest.mark.parametrize(("flags", "version"), [((), "1.36"), (("--kubernetes-version=1.33",), "1.33")])
def test_the_environment_describes_the_cluster_unless_a_flag_does(flags, version):
    result = run("plan", EXAMPLE, "-o", "json", *flags, KUBESTOW_KUBERNETES_VERSION="1.36")
    assert json.loads(result.stdout)["kubernetesVersion"] == version


def test_a_wrong_variable_is_named():
    result = run("plan", EXAMPLE, KUBESTOW_KUBERNETES_VERSION="new")
    assert (result.exit_code, "KUBESTOW_KUBERNETES_VERSION" in result.stderr) == (2, True)
