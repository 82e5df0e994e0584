"""Boolean flags and durations are spelled alike in every command."""

import re
from datetime import timedelta

import click
import pytest
from click.testing import CliRunner

from kubestow.cli import COMMANDS, main
from kubestow.cli.flags import Duration, Seconds
from tests.cli.parsing import parsed

OPTIONS = [(name, option) for name in COMMANDS for option in main.get_command(None, name).params]
BOOLEANS = [(name, option) for name, option in OPTIONS if option.type.name == "boolean"]
TIMES = [
    (name, option)
    for name, option in OPTIONS
    if re.search(r"time|delay|interval|duration|-after|-sec$", option.opts[-1].replace("runtime", ""))
]


def each_of(options):
    assert options
    return pytest.mark.parametrize(("command", "option"), options, ids=[f"{name} {o.opts[-1]}" for name, o in options])


@each_of(BOOLEANS)
def test_a_boolean_flag_has_every_spelling_and_the_last_one_wins(command, option):
    flag, negated = option.opts[0], f"--no-{option.opts[0][2:]}"
    on = [[flag], [f"{flag}=true"], [f"{flag}=1"], [negated, f"{flag}=True"]]
    off = [[negated], [f"{flag}=false"], [f"{flag}=0"], [flag, f"{flag}=false"]]
    assert [parsed(command, *each)[option.name] for each in on + off] == [True] * 4 + [False] * 4
    with pytest.raises(click.BadParameter, match="'maybe' is neither true nor false"):
        parsed(command, f"{flag}=maybe")


@each_of([(name, option) for name, option in BOOLEANS if "paths" in parsed(name)])
def test_a_path_after_a_boolean_flag_stays_a_path(command, option):
    flag = option.opts[0]
    for path in ["cluster.yaml", "-", *([] if flag.startswith("--skip-nodes-with-") else ["false"])]:
        values = parsed(command, flag, path)
        assert (values[option.name], values["paths"]) == (True, (path,))
    assert parsed(command, f"{flag}=true", "false")["paths"] == ("false",)


def test_what_only_looks_like_a_boolean_flag_is_left_alone():
    values = parsed("plan", "--context", "--strict=false", "--", "--live=true")
    assert (values["context"], values["paths"], values["live"]) == ("--strict=false", ("--live=true",), False)


def test_a_bad_boolean_names_its_flag():
    result = CliRunner().invoke(main, ["plan", "--strict=maybe"])
    assert result.exit_code == 2 and "'--strict': 'maybe' is neither" in result.stderr


@each_of(TIMES)
def test_a_time_flag_takes_a_go_duration(command, option):
    assert parsed(command, option.opts[0], "1m30s")[option.name] in (90, timedelta(seconds=90))
    for wrong in ("soon", "-5s", "-5", ""):
        with pytest.raises(click.BadParameter):
            parsed(command, f"{option.opts[0]}={wrong}")


def test_no_time_flag_is_missed():
    assert [(name, option) for name, option in OPTIONS if isinstance(option.type, Duration | Seconds)] == TIMES


def test_seconds_are_positive_and_rounded_up():
    assert [Seconds()(text) for text in ("90", "1500ms", "1ms")] == [90, 2, 1]
    for text in ("0", "0s"):
        with pytest.raises(click.BadParameter, match="at least 1s"):
            Seconds()(text)
