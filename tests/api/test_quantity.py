import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.quantity import quantity

SCALES = {"n": Fraction(1, 10**9), "m": Fraction(1, 1000), "": 1, "k": 1000, "G": 10**9, "Ki": 1024, "Gi": 2**30}
SCALES |= {"e2": 100, "E-2": Fraction(1, 100)}


@pytest.mark.parametrize(
    ("written", "milli"),
    [
        ("500m", 500),
        (0.1, 100),
        (2, 2000),
        (1e-7, 1),
        (" 1. ", 1000),
        ("+.5k", 500_000),
        ("1.5Ki", 1_536_000),
        ("1E", 10**21),
        ("1E3", 10**6),
        ("-100u", -1),
        ("Gi", 0),
        ("9Ei", (2**63 - 1) * 1000),
        ("1e999999999", (2**63 - 1) * 1000),
        ("1e-999999999", 1),
    ],
)
def test_amounts(written, milli):
    assert quantity(written).milli == milli


@pytest.mark.parametrize(
    ("written", "hint"),
    [("8GB", "write 8Gi or 8G"), ("1.5K", "write 1.5Ki or 1.5k"), ("512mb", "write 512Mi or 512M")]
    + [(text, "such as 500m") for text in ("", "many", "1 Gi", "1,5", "1e1.5", "0x10", "1Ki2", "٣", True, math.inf)],
)
def test_what_is_not_a_quantity_is_rejected_with_a_hint(written, hint):
    with pytest.raises(ValueError, match=f"is not a quantity.*{hint}"):
        quantity(written)


@given(st.integers(0, 10**8), st.text("0123456789", max_size=12), st.sampled_from(sorted(SCALES)))
def test_rounding_is_exact_and_away_from_zero(whole, fraction, suffix):
    exact = Fraction(f"{whole}.{fraction}0") * SCALES[suffix]
    for sign in (1, -1):
        found = quantity(f"{'-' if sign < 0 else ''}{whole}.{fraction}{suffix}")
        assert (found.value, found.milli) == (sign * math.ceil(exact), sign * math.ceil(exact * 1000))


def test_quantities_compare_by_amount_and_print_as_written():
    assert {quantity("1Ki"), quantity(1024), quantity("1.024k")} == {quantity("1024000m")}
    assert quantity("1G") < quantity("1Gi") and not quantity("0Gi")
    assert str(quantity("1000m")) == "1000m"
