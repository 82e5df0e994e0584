"""Pods that start only once others of their workload have completed."""

from collections.abc import Iterable
from typing import NamedTuple


class Stage(NamedTuple):
    """One replicated job of a JobSet that waits for others. The pods that can start now are in no Stage."""

    workload: tuple[str, str]
    """Its qualified kind and key."""
    number: int
    """From 1. Those with the same number start together."""
    pods: tuple[str, ...]
    after: tuple[str, ...]
    """The pods that have completed by then, and so need no room."""


def stage_numbers(stages: Iterable[Stage]) -> dict[str, int]:
    """By the key of each pod that waits."""
    return {key: stage.number for stage in stages for key in stage.pods}
