"""Kubernetes' quantity and semver types, and their functions.

The library has no opaque values, so each is a map with one entry, from its type's name to its canonical text. Such
maps are equal when the values are, and like the real types they have no `<` and no `+`.

Mirrors quantity.go and semverlib.go in k8s.io/apiserver/pkg/cel/library.
"""

import re
from collections.abc import Callable
from typing import Any

from cel_expr_python import cel

from kubestow.api.quantity import quantity

Boxed = dict[str, str]

BOXED = cel.Type.Map(cel.Type.STRING, cel.Type.STRING)
QUANTITY, SEMVER = "kubernetes.Quantity", "kubernetes.Semver"

_NANO = 10**9
_NUMBER = r"(?:0|[1-9][0-9]*)"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"({_NUMBER}(?:\.{_NUMBER}){{2}}(?:-{_LABEL}(?:\.{_LABEL})*)?)(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


def boxed_quantity(nano: int) -> Boxed:
    return {QUANTITY: str(nano)}


def boxed_version(text: str, normalize: bool = False) -> Boxed:
    """Build metadata does not affect any comparison, and is dropped."""
    if not (match := _VERSION.fullmatch(_normalized(text) if normalize else text)):
        raise ValueError(f"{text[:64]!r} is not a semantic version")
    return {SEMVER: match[1]}


def _normalized(text: str) -> str:
    """Without a leading `v` or leading zeros, and with the minor and patch numbers filled in."""
    parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    if len(parts) < 3 and re.search("[+-]", parts[-1]):
        raise ValueError("short version cannot contain PreRelease/Build meta data")
    return ".".join([*parts, "0", "0"][:3])


def _parse_quantity(text: str) -> Boxed:
    if text != text.strip():
        raise ValueError(f"{text[:40]!r} is not a quantity")
    return boxed_quantity(quantity(text).nano)


def _unboxed(value: Boxed, kind: str) -> str:
    if kind not in value:
        raise ValueError("no such overload")
    return value[kind]


def _nano(value: Boxed | int) -> int:
    return value * _NANO if isinstance(value, int) else int(_unboxed(value, QUANTITY))


def _precedence(value: Boxed) -> tuple[Any, ...]:
    """A pre-release comes before its release, and its numeric labels before the others."""
    numbers, _, labels = _unboxed(value, SEMVER).partition("-")
    ranks = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in labels.split(".")]
    return *map(int, numbers.split(".")), not labels, ranks


def _compare(left: Boxed, right: Boxed) -> int:
    rank: Callable[[Boxed], Any] = _nano if QUANTITY in left else _precedence
    return int(rank(left) > rank(right)) - int(rank(left) < rank(right))


def _is_integer(value: Boxed) -> bool:
    whole, rest = divmod(_nano(value), _NANO)
    return not rest and -(2**63) <= whole < 2**63


def _as_integer(value: Boxed) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _nano(value) // _NANO


def _includes(attribute: object, wanted: object) -> bool:
    """Lets one selector serve both an attribute that is a list and one that is not."""
    elements = attribute if isinstance(attribute, list) else [attribute]
    return any(each == wanted and isinstance(each, bool) == isinstance(wanted, bool) for each in elements)


def _accepts(parse: Callable[..., Boxed]) -> Callable[..., bool]:
    def accepts(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return accepts


def extension() -> cel.CelExtension:
    text, whole, truth = cel.Type.STRING, cel.Type.INT, cel.Type.BOOL
    one, two, amounts = [[BOXED]], [[BOXED, BOXED]], [[BOXED, BOXED], [BOXED, whole]]
    # A leading dot marks a method.
    functions: dict[str, tuple[list[list[cel.Type]], cel.Type, Callable[..., Any]]] = {
        "quantity": ([[text]], BOXED, _parse_quantity),
        "isQuantity": ([[text]], truth, _accepts(_parse_quantity)),
        "sign": (one, whole, lambda value: _compare(boxed_quantity(_nano(value)), boxed_quantity(0))),
        ".add": (amounts, BOXED, lambda left, right: boxed_quantity(_nano(left) + _nano(right))),
        ".sub": (amounts, BOXED, lambda left, right: boxed_quantity(_nano(left) - _nano(right))),
        ".isInteger": (one, truth, _is_integer),
        ".asInteger": (one, whole, _as_integer),
        ".asApproximateFloat": (one, cel.Type.DOUBLE, lambda value: _nano(value) / _NANO),
        "semver": ([[text], [text, truth]], BOXED, boxed_version),
        "isSemver": ([[text], [text, truth]], truth, _accepts(boxed_version)),
        ".major": (one, whole, lambda value: _precedence(value)[0]),
        ".minor": (one, whole, lambda value: _precedence(value)[1]),
        ".patch": (one, whole, lambda value: _precedence(value)[2]),
        ".includes": ([[cel.Type.DYN, cel.Type.DYN]], truth, _includes),
        ".compareTo": (two, whole, _compare),
        ".isGreaterThan": (two, truth, lambda left, right: _compare(left, right) > 0),
        ".isLessThan": (two, truth, lambda left, right: _compare(left, right) < 0),
    }
    declarations = [
        cel.FunctionDecl(
            name.lstrip("."),
            [cel.Overload(f"k8s{name}{n}", result, each, name[0] == ".", run) for n, each in enumerate(forms)],
        )
        for name, (forms, result, run) in functions.items()
    ]
    return cel.CelExtension("kubernetes", declarations)
