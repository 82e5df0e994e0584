"""Label selectors and node selectors."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from kubestow.api.meta import Struct

_NAME = "metadata.name"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Struct, frozen=True, order=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value will do; None stands for a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


Requirements = tuple[Requirement, ...]


def equal_to(labels: Mapping[str, str]) -> Requirements:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def satisfies(labels: Mapping[str, str], requirements: Iterable[Requirement]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in requirements)


class LabelSelector(Struct, frozen=True):
    """An empty selector matches everything; where a field holds None instead, nothing matches."""

    match_labels: dict[str, str] = {}
    match_expressions: Requirements = ()

    @property
    def requirements(self) -> Requirements:
        return equal_to(self.match_labels) + self.match_expressions

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and satisfies(labels, self.match_expressions)


class NodeSelectorTerm(Struct, frozen=True):
    """All requirements must hold; a term with none matches no node."""

    match_expressions: Requirements = ()
    match_fields: Requirements = ()

    def __post_init__(self) -> None:
        for field in self.match_fields:
            if field.key != _NAME:
                raise ValueError(f"matchFields can only have the key {_NAME}, not {field.key[:80]!r}")

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and satisfies(labels, self.match_expressions)
            and all(field.accepts(name) for field in self.match_fields)
        )


class NodeSelector(Struct, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


def only_node(name: str) -> NodeSelector:
    return NodeSelector((NodeSelectorTerm(match_fields=(Requirement(_NAME, "In", (name,)),)),))
