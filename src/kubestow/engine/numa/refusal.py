"""A refusal in words: the numbers behind it."""

from typing import NamedTuple

from kubestow.engine.numa.admission import admit
from kubestow.engine.numa.demand import Demand
from kubestow.engine.numa.machine import Machine


class Refusal(NamedTuple):
    reason: str
    detail: str
    advice: list[str]


def explain_refusal(machine: Machine, demand: Demand) -> Refusal:
    reason = admit(machine, demand).reason or ""
    return Refusal(reason, reason, [])
