import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.dra import Device
from kubestow.api.meta import convert
from kubestow.engine.dra.cel.errors import SelectorError, Unsupported
from kubestow.engine.dra.cel.program import CompiledSelector
from kubestow.engine.dra.selectors import selects
from tests.dra.building import DRIVER, device
from tests.dra.expressions import CASES, DEVICE, A, C


def verdict(expression, on=DEVICE):
    return selects(expression, DRIVER, convert(on, Device))


@pytest.mark.parametrize(("expression", "want"), CASES.items())
def test_a_selector_gives_the_verdict_or_the_error_of_kubernetes(expression, want):
    if isinstance(want, bool):
        assert verdict(expression) is want
    else:
        with pytest.raises(SelectorError, match=f"^CEL runtime error: .*{want}"):
            verdict(expression)


@pytest.mark.parametrize(
    "expression",
    [
        "",
        "device.driver ==",
        "nope",
        "device.driver == 1",
        f"{C}.memory > quantity('1')",
        "(" * 5000,
        "true" + " " * 11000,
    ],
    ids=lambda each: each[:30],
)
def test_an_expression_that_the_api_server_rejects_is_an_error(expression):
    with pytest.raises(SelectorError) as error:
        verdict(expression)
    assert not isinstance(error.value, Unsupported)


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("sets.contains([1], [1])", "sets"),
        ("url('https://example.com').getHost() == ''", "URL"),
        ("ip('10.0.0.1').family() == 4", "IP"),
        ("'a'.find('a') == 'a'", "regex"),
        ("[1].sum() == 1", "list"),
        ("format.dns1123Label().validate('a').hasValue()", "format"),
        (f"{A}.all(name, value, name != '')", "two-variable"),
    ],
)
def test_a_missing_library_is_named(expression, name):
    with pytest.raises(Unsupported, match=name):
        verdict(expression)


def test_an_expression_that_runs_too_long_is_an_error():
    with pytest.raises(SelectorError, match="actual cost limit exceeded"):
        verdict("cel.bind(l, lists.range(200), l.all(a, l.all(b, l.all(c, true))))")


@pytest.mark.parametrize(
    ("expression", "want"),
    [
        (f"{list(range(105))}.all(x, {list(range(105))}.all(y, x + y >= 0))", True),
        (f"{list(range(105))}.exists(x, {list(range(105))}.exists(y, x + y == 209))", False),
        ("cel.bind(k, 3, lists.range(11000).filter(x, x % k < 1).size() == 3667)", True),
        ("lists.range(11000).exists_one(x, x > 10997)", False),
        ("[0, 1].map(x, lists.range(10500).all(y, x + y > 0)) == [false, true]", True),
    ],
    ids=range(5),
)
def test_loops_may_run_longer_than_the_library_allows(expression, want):
    assert verdict(expression) is want


def test_an_expression_beyond_the_cost_limit_is_refused_without_being_run():
    with pytest.raises(SelectorError, match="too complex, exceeds cost limit"):
        verdict("lists.range(1000).all(a, lists.range(1000).all(b, true))")


def test_a_long_chain_of_comparisons_compiles():
    assert verdict(" || ".join(f"{A}.index == {n}" for n in range(150, 0, -1)))


@pytest.mark.parametrize("attribute", [{"version": "1.2"}, {}])
def test_a_malformed_attribute_is_an_error(attribute):
    with pytest.raises(SelectorError):
        verdict(f"has({A}.bad)", device("a", {"bad": attribute}))


def test_devices_that_differ_in_what_is_not_read_share_one_evaluation(monkeypatch):
    runs, run = [], CompiledSelector.run
    monkeypatch.setattr(CompiledSelector, "run", lambda *arguments: runs.append(1) or run(*arguments))
    devices = [device("a", {"serial": f"s{n}", "bus": n % 2}) for n in range(50)]
    assert sum(verdict(f"{A}.bus == 1", each) for each in devices) == 25
    assert len(runs) == 2
    assert sum(verdict(f"{A}.exists(key, {A}[key] == 's7')", each) for each in devices) == 1


@given(
    st.lists(st.sampled_from([*"()[]{}?:,.!-'\"\\1", "==", "&&", " in ", A, "device", "true", "é", "\0"]), max_size=9)
)
def test_any_text_gives_a_verdict_or_a_selector_error(pieces):
    try:
        assert verdict("".join(pieces)) in (True, False)
    except SelectorError as error:
        assert str(error).startswith("CEL ")


def number(r, names, depth):
    """An integer expression, in CEL and in Python."""
    form = r.choice(["bind", "if", "sum"]) if depth else "leaf"
    if form == "leaf":
        return (r.choice([*names, *names, *"123"]),) * 2
    name = r.choice("abc")
    left, py_left = number(r, names, depth - 1)
    right, py_right = number(r, [*names, name] if form == "bind" else names, depth - 1)
    if form == "bind":
        return f"cel.bind({name}, {left}, {right})", f"(lambda {name}: {py_right})({py_left})"
    if form == "sum":
        return f"({left} + {right})", f"({py_left} + {py_right})"
    (macro, function), relation = r.choice([("exists", "any"), ("all", "all")]), r.choice(["==", "<", "!="])
    probe, py_probe = number(r, [*names, name], depth - 1)
    return (
        f"([1, 2, 3].{macro}({name}, {name} {relation} {probe}) ? {left} : {right})",
        f"({py_left} if {function}({name} {relation} {py_probe} for {name} in (1, 2, 3)) else {py_right})",
    )


def test_nested_bindings_and_loops_keep_their_variables_apart():
    for seed in range(200):
        expression, python = number(random.Random(seed), [], 3)
        assert verdict(f"{expression} == {eval(python)}"), expression


def test_the_engine_loads_without_the_cel_library():
    code = "import sys, kubestow.engine.scheduling.handle; sys.exit('cel_expr_python' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
