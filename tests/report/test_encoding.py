import json

import msgspec
import pytest
import yaml

from kubestow.report.encoding import encoded

SHARED = ["a: b", "long " * 40]
DOCUMENT = {
    "first": "1.34",
    "many": [{"name": f"é{index}\n", "shared": SHARED, "none": []} for index in range(1100)],
    "one": [[1]],
    "empty": [],
    "map": {"list": [None]},
}


@pytest.mark.parametrize("listed", [list, iter])
def test_the_pieces_add_up_to_the_text_of_the_whole(listed):
    def text(form):
        document = {key: listed(value) if isinstance(value, list) else value for key, value in DOCUMENT.items()}
        return b"".join(encoded(document, form))

    assert text("json") == msgspec.json.format(msgspec.json.encode(DOCUMENT), indent=2) + b"\n"
    unshared = json.loads(json.dumps(DOCUMENT))
    assert text("yaml") == yaml.dump(unshared, Dumper=yaml.CSafeDumper, sort_keys=False, encoding="utf-8")


def test_an_item_is_written_before_the_next_is_made():
    written, seen = [], []

    def items():
        for name in "ab":
            seen.append(b"".join(written))
            yield name

    for piece in encoded({"items": items()}, "json"):
        written.append(piece)
    assert b'"a"' in seen[1]
