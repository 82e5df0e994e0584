"""Messages for objects that cannot be decoded: which object, which field, and what is wrong with it.

They are made from msgspec's error text, which is why pyproject.toml caps its version.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from kubestow.api.kind import Kind
from kubestow.api.meta import Object, decode_hook
from kubestow.api.quantity import quantity
from kubestow.api.rollout import PERCENTAGE
from kubestow.manifests.read.documents import Unreadable

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a fraction",
    "bool": "true or false",
    "object": "a mapping",
    "array": "a list",
}


class MissingName(Exception):
    def __str__(self) -> str:
        return "metadata.name is missing"


def at(place: str, message: str) -> str:
    return f"{place}: {message}" if place else message


def subject(kind: str, data: Raw) -> str:
    """Name an object that may have any shape."""
    with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
        meta = msgspec.json.decode(data)["metadata"]
        if name := meta["name"]:
            return f"{kind} {meta['namespace']}/{name}" if meta.get("namespace") else f"{kind} {name}"
    return kind


def not_an_object(data: Raw, place: str, error: Exception) -> Unreadable:
    text = bytes(data)
    if text.startswith(b"{"):
        return Unreadable(at(place, _plain(str(error)).replace("$.", "")))
    return Unreadable(at(place, f"expected a Kubernetes object, found {text[:60].decode(errors='replace').strip()}"))


def invalid(kind: Kind[Object], data: Raw, place: str, error: Exception, rewritten: Callable[[], Raw]) -> Unreadable:
    cause = str(error)
    if isinstance(error, RecursionError):
        cause = "nested too deeply"
    elif isinstance(error, msgspec.ValidationError):
        # Pods are decoded in parts; only decoding the whole gives the whole path.
        with suppress(msgspec.DecodeError):
            value = msgspec.json.decode(rewritten())
            try:
                msgspec.convert(value, kind.struct, dec_hook=decode_hook)
            except msgspec.ValidationError as whole:
                cause = described(str(whole), value)
    return Unreadable(at(place, f"{subject(kind.name, data)}: {cause}"))


def described(message: str, value: Any) -> str:
    cause, _, path = message.rpartition(" - at `$")
    if not cause:
        return _plain(message)
    path, in_map, _ = path.removesuffix("`").partition("[...]")
    with suppress(LookupError, TypeError, AttributeError):
        for key, index in _STEP.findall(path):
            value = value[key or int(index)]
        if in_map:
            path += "".join(f"[{key}]" for key in list(_invalid_keys(value, cause))[:1])
    hint = "; put it in quotes" if re.match(r"Expected `str[^,]*, got `(int|float|bool)`", cause) else ""
    return f"{path.removeprefix('.')}: {_plain(cause)}{hint}"


def _invalid_keys(mapping: dict[str, object], cause: str) -> Iterator[str]:
    """msgspec does not say which key of a map is at fault."""
    for key, value in mapping.items():
        if cause.startswith("Expected `str`") and not isinstance(value, str):
            yield key
        elif "quantity" in cause:
            try:
                quantity(str(value.get("value") if isinstance(value, dict) else value))
            except ValueError:
                yield key


def _plain(cause: str) -> str:
    cause = re.sub(r"`(\w+)(?: \| null)?`", lambda match: _TYPE_WORDS.get(match[1], match[0]), cause)
    cause = cause.replace(f"text matching regex {PERCENTAGE!r}", "a whole number, or a percentage such as 25%")
    cause = cause.replace("Object missing required field", "needs the field").replace("Invalid enum", "unknown")
    return cause[:1].lower() + cause[1:300]
