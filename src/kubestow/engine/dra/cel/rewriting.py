"""Where the library's CEL differs from Kubernetes', the expression's text is changed to make up for it."""

import re

from kubestow.engine.dra.cel.values import QUANTITY, SEMVER

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')
    | [bB]?(?:\"\"\"(?:\\.|[^\\])*?\"\"\"|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    | `[^`]*` | [0-9]*\.[0-9]+(?:[eE][+-]?[0-9]+)? | [0-9]+[eE][+-]?[0-9]+
    | \w+ | [=!<>]= | && | \|\| | \.\s*\? | \S""",
    re.VERBOSE | re.DOTALL,
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_RELATIONS = {"==", "!=", "<", "<=", ">", ">=", "in"}
_LOOSER = {"&&", "||", "?", ":", ","}
_DOMAIN_MAPS = ("attributes", "capacity")

# A quantity or version on the left of `==` is an error, and not just unequal, when the right is of another type.
_EQUALITY = (
    "[{left}].map(_l, [{right}].map(_r, type(_l) == map && ["
    + f'"{QUANTITY}", "{SEMVER}"'
    + "].exists(_t, _t in dyn(_l) && !(type(_r) == map && _t in dyn(_r))) ? dyn(_l) < dyn(_r) : _l == _r)[0])[0]"
)
# A loop that ends early leaves its variable behind, and the library's next `cel.bind` takes that for its own value.
# A loop that runs to its end clears it.
_BINDING = "([true].map(_c, _c)[0] ? cel.bind{arguments} : dyn(null))"


def tokens(expression: str) -> list[str]:
    return [each for each in _TOKEN.findall(expression) if not each.startswith("//")]


def rewritten(expression: str) -> str:
    """The expression must be well-formed."""
    words = tokens(expression)
    aliases = {
        words[at + 2]
        for at in range(len(words))
        if words[at : at + 2] == ["bind", "("] and words[at + 6 : at + 8] in ([name, ","] for name in _DOMAIN_MAPS)
    }
    levels: list[list[str]] = [[]]
    for word in words:
        if word in _CLOSING:
            levels.append([word])
        elif word in _CLOSING.values():
            opening, *inside = levels.pop()
            group, before = f"{opening}{_with_strict_equality(inside)}{word}", ["", "", *levels[-1][-2:]]
            if opening == "[" and before[-1] in (_DOMAIN_MAPS if before[-2] == "." else aliases):
                # An unknown domain is an empty map.
                group = (
                    f"{group}.or(optional.of(dyn({{}})))" if inside[0] == "?" else f"[?{group[1:]}.orValue(dyn({{}}))"
                )
            elif levels[-1][-3:] == ["cel", ".", "bind"]:
                del levels[-1][-3:]
                group = _BINDING.format(arguments=group)
            levels[-1].append(group)
        else:
            levels[-1].append(word)
    return _with_strict_equality(levels[0])


def _with_strict_equality(words: list[str]) -> str:
    """Rewrites each `==` among the tokens of one bracket level."""
    done: list[str] = []
    left, relation, right = "", "", []
    for word in [*words, ","]:
        if word not in _RELATIONS and word not in _LOOSER:
            right.append(word)
            continue
        operand = " ".join(right)
        left = _EQUALITY.format(left=left, right=operand) if relation == "==" else f"{left} {relation} {operand}"
        relation, right = word, []
        if word in _LOOSER:
            done += left, word
            left = relation = ""
    return " ".join(done[:-1])


def names_read(expression: str) -> set[str] | None:
    """The attributes and capacities that the expression can see, without domains. None if that may be any."""
    words = tokens(expression)
    names = set()
    for at in (at for at, word in enumerate(words) if word == "device"):
        match words[at + 1 : at + 9]:
            case [".", "driver" | "allowMultipleAllocations", *_]:
                pass
            case [".", "attributes" | "capacity", "[", _, "]", "." | ".?", name, *after] if (
                after != ["("] and name.isidentifier()
            ):
                names.add(name)
            case _:
                return None
    return names
