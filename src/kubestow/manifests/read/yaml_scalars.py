"""What an unquoted YAML scalar means to kubectl, which follows neither YAML 1.1 nor 1.2 to the letter."""

import binascii
import math
import re
from functools import lru_cache

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: meaning
    for meaning, words in (
        (True, ["y", "yes", "true", "on"]),
        (False, ["n", "no", "false", "off"]),
        (None, ["", "~", "null"]),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,99}|0[bB][01]{1,99}|0[oO][0-7]{1,99}|(0[0-7]{0,99})|[1-9][0-9]{0,20})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


@lru_cache(maxsize=1 << 14)
def resolve(text: str) -> Scalar:
    """The value of a plain scalar. Timestamps and sexagesimals stay text; infinities raise ValueError."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} has no JSON form; put it in quotes")
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])", "", text) if text[0] == "." else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if match[2] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # On its way through JSON, 2.0 becomes 2 and is then good for `replicas`.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def resolve_tagged(text: str, tag: str) -> Scalar:
    name = tag.removeprefix("tag:yaml.org,2002:")
    if name == "binary":
        return binascii.a2b_base64(text).decode(errors="replace")
    return resolve(text) if name in ("int", "float", "bool", "null") else text


def as_key(value: Scalar) -> str:
    if value is None:
        raise ValueError("a key is empty or null")
    return str(value).lower() if isinstance(value, bool) else str(value)
