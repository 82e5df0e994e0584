"""Resource quantities such as `500m` and `8Gi`, with the API server's rounding."""

import re
from functools import lru_cache, total_ordering

_NANO = 10**9
_LARGEST = (2**63 - 1) * _NANO
_BINARY = {suffix: 1024**power for power, suffix in enumerate(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_GRAMMAR = re.compile(r"(?=.)([+-]?)([0-9]{0,100})(?:\.([0-9]{0,100}))?(?:[eE]([+-]?[0-9]{1,9})|([a-zA-Z]*))")


@total_ordering
class Quantity:
    """An exact amount. `value` and `milli` are rounded away from zero, as Kubernetes rounds them."""

    __slots__ = ("milli", "nano", "text", "value")

    def __init__(self, nano: int, text: str) -> None:
        self.nano = nano
        self.text = text
        self.milli = _round_up(nano, 10**6)
        self.value = _round_up(nano, _NANO)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantity) and self.nano == other.nano

    def __lt__(self, other: "Quantity") -> bool:
        return self.nano < other.nano

    def __hash__(self) -> int:
        return hash(self.nano)

    def __bool__(self) -> bool:
        return self.nano != 0

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"quantity({self.text!r})"


@lru_cache(maxsize=1 << 16, typed=True)
def quantity(written: str | int | float) -> Quantity:
    """Read a quantity as it stands in JSON, or raise ValueError. As in Kubernetes, no digits mean zero."""
    text = str(written).strip()
    match = _GRAMMAR.fullmatch(text)
    sign, whole, fraction, exponent, suffix = match.groups("") if match else ("", "", "", "", "?")
    if suffix not in _BINARY and suffix not in _DECIMAL:
        raise ValueError(f"{text[:40]!r} is not a quantity{_hint(sign + whole, fraction, suffix)}")
    power = 9 + (int(exponent) if exponent else _DECIMAL.get(suffix, 0)) - len(fraction)
    power = max(-300, min(300, power))  # beyond these the result is the same, and the arithmetic is not free
    digits = int(whole + fraction or "0") * _BINARY.get(suffix, 1)
    nano = min(_LARGEST, digits * 10**power if power >= 0 else _round_up(digits, 10**-power))
    return Quantity(-nano if sign == "-" else nano, text)


def _round_up(amount: int, unit: int) -> int:
    return -(-amount // unit) if amount >= 0 else amount // unit


def _hint(whole: str, fraction: str, suffix: str) -> str:
    number = f"{whole}.{fraction}" if fraction else whole
    letter = suffix[:1].upper()
    if number and f"{letter}i" in _BINARY:
        return f"; write {number}{letter}i or {number}{letter.replace('K', 'k')}"
    return "; write a number with an optional suffix, such as 500m, 2 or 8Gi"
