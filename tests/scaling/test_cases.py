"""Each file in tests/data/cases gives the answer in its header."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubestow.cli import main

CASES = sorted((Path(__file__).parents[1] / "data" / "cases").glob("*.yaml"))


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_case(case, monkeypatch):
    _, command, answer = case.read_text().splitlines()[:3]
    nodes, left = re.fullmatch(r"# nodes to add: (.*); pods left without a place: (\d+)", answer).groups()
    monkeypatch.chdir(case.parent)
    result = CliRunner().invoke(main, [*command.split()[2:], "-o", "json"])
    plan = json.loads(result.stdout)
    assert {each["group"]: each["count"] for each in plan["scaleUp"]} == json.loads(nodes)
    assert sum(each["node"] is None for each in plan["pods"]) == int(left)
    assert result.exit_code == (1 if int(left) else 0)
