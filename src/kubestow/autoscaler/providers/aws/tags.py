"""What Cluster Autoscaler's tags and flag say of an Auto Scaling group."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from kubestow.api.errors import InputError
from kubestow.api.meta import convert
from kubestow.api.quantity import quantity
from kubestow.api.resources import Amounts, amounts
from kubestow.api.taints import Taint
from kubestow.api.text import printable
from kubestow.autoscaler.provider import GroupOptions
from kubestow.autoscaler.providers.options import group_options
from kubestow.manifests.apiserver.validation import InvalidObject, check_amounts

T = TypeVar("T")

USUAL_DISCOVERY = "asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/CLUSTER"
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"


def discovery_filters(text: str) -> list[dict[str, Any]]:
    """One --node-group-auto-discovery, as filters of DescribeAutoScalingGroups. A group must pass them all."""
    tags = [each.strip().partition("=") for each in text.removeprefix("asg:tag=").split(",")]
    if not (text.startswith("asg:tag=") and all(key for key, _, _ in tags)):
        raise InputError(printable(f"--node-group-auto-discovery={text}: write asg:tag=KEY,KEY=VALUE"))
    return [
        {"Name": f"tag:{key}", "Values": [value]} if value else {"Name": "tag-key", "Values": [key]}
        for key, _, value in tags
    ]


class TemplateTags:
    """Raises ValueError, which names the tag: without its taint a template would attract pods that the nodes reject."""

    def __init__(self, tags: Mapping[str, str], defaults: GroupOptions) -> None:
        self._tags = tags
        self.labels = self._under("label/", lambda _, value: value)
        self.taints = tuple(self._under("taint/", _taint).values())
        self.resources: Amounts = self._under("resources/", _amount)
        self.options = group_options(defaults, lambda name, parse: self._read(f"autoscaling-options/{name}", parse))

    def _read(self, name: str, parse: Callable[[str], T]) -> T | None:
        key = _TEMPLATE + name
        try:
            return parse(self._tags[key]) if key in self._tags else None
        except (ValueError, InvalidObject) as error:
            raise ValueError(printable(f"tag {key}: {error}")) from None

    def _under(self, part: str, parse: Callable[[str, str], T]) -> dict[str, T]:
        names = sorted(key.removeprefix(_TEMPLATE + part) for key in self._tags if key.startswith(_TEMPLATE + part))
        found = {name: self._read(part + name, partial(parse, name)) for name in names if name}
        return {name: value for name, value in found.items() if value is not None}


def _taint(key: str, text: str) -> Taint:
    value, _, effect = text.rpartition(":")
    if effect not in EFFECTS:
        raise ValueError("write VALUE:EFFECT, such as true:NoSchedule")
    return convert({"key": key, "value": value, "effect": effect}, Taint)


def _amount(name: str, text: str) -> int:
    written = {name: quantity(text)}
    check_amounts(written, "resources")
    return amounts(written)[name]
