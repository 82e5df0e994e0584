import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement, only_node, satisfies

LABELS = st.dictionaries(st.sampled_from("abc"), st.sampled_from(["", "1", "2"]))
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"])
REQUIREMENTS = st.builds(Requirement, st.sampled_from("abc"), OPERATORS, st.tuples(st.sampled_from(["", "1"])))


@pytest.mark.parametrize(
    ("operator", "values", "accepted"),
    [
        ("In", ("5", ""), ["", "5"]),
        ("NotIn", ("5",), [None, "", "-7", "10", "x"]),
        ("Exists", (), ["", "-7", "5", "10", "x"]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("5",), ["10"]),
        ("Lt", ("5",), ["-7"]),
        ("Gt", ("x",), []),
        ("Gt", ("1", "2"), []),
    ],
)
def test_operators(operator, values, accepted):
    assert list(filter(Requirement("k", operator, values).accepts, [None, "", "-7", "5", "10", "x"])) == accepted


def test_an_empty_label_selector_matches_all_but_an_empty_node_term_none():
    assert LabelSelector().matches({})
    assert not NodeSelector().matches("a", {}) and not NodeSelector((NodeSelectorTerm(),)).matches("a", {})


def test_a_node_needs_all_of_any_one_term():
    gpu = (Requirement("gpu", "Exists"),)
    named = only_node("a").node_selector_terms[0]
    both, either = NodeSelector((named.replace(match_expressions=gpu),)), NodeSelector((named, NodeSelectorTerm(gpu)))
    nodes = [("a", {"gpu": ""}), ("a", {}), ("b", {"gpu": ""}), ("b", {})]
    assert [both.matches(*node) for node in nodes] == [True, False, False, False]
    assert [either.matches(*node) for node in nodes] == [True, True, True, False]


@given(LABELS, st.lists(REQUIREMENTS, max_size=2).map(tuple), LABELS)
def test_a_selector_and_its_requirements_agree(match_labels, expressions, labels):
    selector = LabelSelector(match_labels, expressions)
    assert selector.matches(labels) == satisfies(labels, selector.requirements)
