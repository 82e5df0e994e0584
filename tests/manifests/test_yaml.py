import json
import subprocess

import pytest

from kubestow.manifests.read.documents import Unreadable
from kubestow.manifests.read.yaml_reader import read_yaml
from tests.lab import program

# fmt: off
VALUES = {
    "y": True, "Yes": True, "ON": True, "n": False, "No": False, "off": False, "yEs": "yEs", "'yes'": "yes",
    "~": None, "Null": None, "": None, "nil": "nil", "=": "=", "<<": "<<",
    "0777": 511, "0o17": 15, "0x1F": 31, "-0x1f": -31, "0b101": 5, "-0b11": -3, "089": 89, "00": 0, "+5": 5,
    "1_000": 1000, "1__0": 10, "_1": "_1", "0x": "0x", "1:30": "1:30", "1,000": "1,000", "-.": "-.",
    "1e3": 1000, "1E-3": 0.001, ".5": 0.5, "-.5": -0.5, "2.": 2, "2.0": 2, "1_0.5": 10.5, ".5_0": 0.5, "1.2.3": "1.2.3",
    "1e999": "1e999", "12e03": 12000, "8Gi": "8Gi", "100m": "100m", "1e": "1e", "100000000000000000000000": 1e23,
    "2026-01-01": "2026-01-01", "2026-01-01T12:00:00Z": "2026-01-01T12:00:00Z",
    "!!str 5": "5", "!!int '5'": 5, "!!float 5": 5, "!other 5": "5", "!!binary aGk=": "hi",
    "{1: a, yes: b, 1.5: c, 0x10: d}": {"1": "a", "true": "b", "1.5": "c", "16": "d"},
    "{a: 1, a: 2}": {"a": 2},
    "[&x 5, *x]": [5, 5],
    "{<<: {a: 1, b: 1}, b: 2}": {"a": 1, "b": 2},
    "{b: 2, <<: {a: 1, b: 1}}": {"a": 1, "b": 1},
    "{<<: [{a: 1}, {a: 2, b: 2}]}": {"a": 1, "b": 2},
    "{'<<': {a: 1}}": {"<<": {"a": 1}},
}
# fmt: on
HEAD = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a}\nvalues:\n"


def values(*written):
    ((data, _, _),) = read_yaml(iter([(HEAD + "".join(f"- {each}\n" for each in written)).encode()]))
    return json.loads(bytes(data))["values"]


def typed(found):
    return {written: (value, type(value)) for written, value in zip(VALUES, found, strict=True)}


def test_scalars_keys_and_merges():
    assert typed(values(*VALUES)) == typed(VALUES.values())


@pytest.mark.lab
def test_kubectl_reads_them_the_same_way():
    command = [program("kubectl"), "label", "--local", "-f", "-", "-o", "json", "a=b"]
    text = HEAD + "".join(f"- {each}\n" for each in VALUES)
    printed = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    assert typed(values(*VALUES)) == typed(json.loads(printed)["values"])


@pytest.mark.parametrize("written", [".inf", ".NaN", "{~: 1}", "{[a]: 1}", "{<<: 1}", "*nowhere"])
def test_what_has_no_json_form_is_rejected_with_its_line(written):
    with pytest.raises(Unreadable, match="line 5"):
        values(written)
