"""Cluster Autoscaler's per-group options, which have the same names in annotations and in tags."""

import dataclasses
from collections.abc import Callable
from typing import Any

from kubestow.api.duration import parse_duration
from kubestow.autoscaler.provider import GroupOptions


def group_options(defaults: GroupOptions, read: Callable[[str, Callable[[str], Any]], Any]) -> GroupOptions:
    """`read` takes an option's name and its parser, and returns None if the option is not set."""
    found = {
        "utilization_threshold": read("scaledownutilizationthreshold", _share),
        "gpu_utilization_threshold": read("scaledowngpuutilizationthreshold", _share),
        "unneeded_time": read("scaledownunneededtime", parse_duration),
        "unready_time": read("scaledownunreadytime", parse_duration),
        "provision_time": read("maxnodeprovisiontime", parse_duration),
        "startup_time": read("maxnodestartuptime", parse_duration),
    }
    return dataclasses.replace(defaults, **{name: value for name, value in found.items() if value is not None})


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError(f"{text!r} is not between 0 and 1")
    return float(text)
