"""A document as JSON or YAML, piece by piece, so that a long list is never in memory as text."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

_BATCH = 512


def encoded(document: Mapping[str, Any], form: str) -> Iterator[bytes]:
    """A value may be an iterator, which stands for a list and is used up before the next value is looked at."""
    return _json(document) if form == "json" else _yaml(document)


def _json(document: Mapping[str, Any]) -> Iterator[bytes]:
    for index, (key, value) in enumerate(document.items()):
        yield b",\n" if index else b"{\n"
        opening, closing, begun = _member(key, []).removesuffix(b"]"), b"\n  ]", False
        for batch in _batches(value):
            yield b"," if begun else opening
            yield _member(key, batch, len(opening), len(closing))
            begun = True
        yield closing if begun else _member(key, [] if isinstance(value, Iterator) else value)
    yield b"\n}\n"


def _member(key: str, value: Any, skip: int = 0, skip_last: int = 0) -> bytes:
    """The lines of one member of the document."""
    return msgspec.json.format(msgspec.json.encode({key: value}), indent=2)[2 + skip : -2 - skip_last]


def _yaml(document: Mapping[str, Any]) -> Iterator[bytes]:
    import yaml

    def dump(value: Any) -> bytes:
        # The round trip unshares the lists that replicas have in common, which would come out as anchors.
        plain = msgspec.json.decode(msgspec.json.encode(value))
        return yaml.dump(plain, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False, encoding="utf-8")

    for key, value in document.items():
        begun = False
        for batch in _batches(value):
            yield dump(batch if begun else {key: batch})
            begun = True
        if not begun:
            yield dump({key: [] if isinstance(value, Iterator) else value})


def _batches(value: Any) -> Iterable[list[Any]]:
    """None unless it is a list with items. Those of an iterator may be large, and go one by one."""
    if not isinstance(value, list | Iterator):
        return ()
    items, size = iter(value), _BATCH if isinstance(value, list) else 1
    return iter(lambda: list(islice(items, size)), [])
