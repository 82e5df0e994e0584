"""Label selectors as kubectl's `-l` takes them."""

import re

from kubestow.api.errors import InputError
from kubestow.api.selectors import Requirement, Requirements

_NAME = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
_REQUIREMENT = re.compile(
    rf"!\s*(?P<absent>{_KEY})"
    rf"|(?P<key>{_KEY})(?:\s*(?P<sign>==?|!=|<|>)\s*(?P<value>(?:{_NAME})?)|\s+(?P<word>in|notin)\s*\((?P<values>.*)\))?",
    re.ASCII,
)


def parse_selector(text: str) -> Requirements:
    return tuple(_requirement(each.strip()) for each in re.split(r",(?![^()]*\))", text))


def _requirement(text: str) -> Requirement:
    found = _REQUIREMENT.fullmatch(text)
    values = tuple(map(str.strip, (found["values"] or found["value"] or "").split(","))) if found else ()
    if found and all(re.fullmatch(f"({_NAME})?", each, re.ASCII) for each in values):
        match found["sign"] or found["word"]:
            case None if found["absent"]:
                return Requirement(found["absent"], "DoesNotExist")
            case None:
                return Requirement(found["key"], "Exists")
            case "=" | "==" | "in":
                return Requirement(found["key"], "In", values)
            case "!=" | "notin":
                return Requirement(found["key"], "NotIn", values)
            case sign if values[0].isdecimal():
                return Requirement(found["key"], "Gt" if sign == ">" else "Lt", values)
    raise InputError(f"label selector: {text[:80]!r} is none of KEY, !KEY, KEY=VALUE, KEY!=VALUE and KEY in (A,B)")
