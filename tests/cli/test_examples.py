import runpy
from pathlib import Path

import pytest

import kubestow
from kubestow.testing import make_node, make_pod

ROOT = Path(__file__).parents[2]
PRINTS = {
    "plan.py": "add 1 h100-half",
    "what_if.py": "without embed-1: h100-1 {'finetune': [1]}\nas it is: None",
    "own_plugin.py": "['cpu-1', 'cpu-3'] ['node(s) were due for repair']",
}


@pytest.mark.parametrize("example", sorted((ROOT / "examples" / "python").glob("*.py")), ids=lambda path: path.name)
def test_python_example(example, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    runpy.run_path(str(example))
    assert PRINTS[example.name] in capsys.readouterr().out


def test_each_public_name_is_there_and_documented():
    manual = (ROOT / "docs" / "reference" / "python.md").read_text()
    assert dir(kubestow) == sorted(kubestow.__all__)
    assert [name for name in kubestow.__all__ if not getattr(kubestow, name) or f"`{name}" not in manual] == []


@pytest.mark.parametrize("make", [make_node, make_pod])
def test_the_builders_reject_a_field_in_snake_case(make):
    with pytest.raises(TypeError, match="spell node_selector in camel case"):
        make("a", node_selector={"a": "b"})
