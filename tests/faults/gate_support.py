import json
from pathlib import Path

from click.testing import CliRunner

from kubestow.cli import main

DATA = Path(__file__).parent / "data"
EKS = DATA / "eks"
E = EKS / "eks.json.gz"


def run(*arguments, objects=None, text=None):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}) if objects else text
    return CliRunner().invoke(main, [*map(str, arguments), *(["-"] if text else [])], input=text)


def answer(*arguments, **stdin):
    result = run(*arguments, "-o", "json", **stdin)
    assert result.exit_code in (0, 1), result.stderr
    return json.loads(result.stdout)


def words(result):
    return " ".join(result.stdout.split())
