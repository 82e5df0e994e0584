"""The nodes that a question is about, by name or by label."""

from collections.abc import Mapping, Sequence

from kubestow.api.errors import InputError
from kubestow.api.node import Node
from kubestow.api.selector_text import parse_selector
from kubestow.api.selectors import satisfies
from kubestow.api.text import some


def select_nodes(nodes: Mapping[str, Node], names: Sequence[str] = (), selector: str | None = None) -> list[str]:
    """Those that are named and those that match. A selector that matches none is a mistake."""
    if unknown := [name for name in names if name not in nodes]:
        raise InputError(f"there is no node {unknown[0]} in the input")
    if selector is None:
        return list(dict.fromkeys(names))
    requirements = parse_selector(selector)
    if not (matching := sorted(name for name, node in nodes.items() if satisfies(node.labels, requirements))):
        key = requirements[0].key
        values = sorted({node.labels[key] for node in nodes.values() if key in node.labels})
        hint = f"; {key} is {some(values, 5)}" if values else ""
        raise InputError(f"no node in the input matches {selector}{hint}")
    return list(dict.fromkeys([*names, *matching]))
