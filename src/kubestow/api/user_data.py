"""The kubelet's settings in a machine's user data: nodeadm's NodeConfig, Bottlerocket's TOML, or flags in a script."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from kubestow.api.conversion import JsonObject, objects_at

_MAPS = {
    "kube-reserved": "kubeReserved",
    "system-reserved": "systemReserved",
    "eviction-hard": "evictionHard",
    "topology-manager-policy-options": "topologyManagerPolicyOptions",
    "cpu-manager-policy-options": "cpuManagerPolicyOptions",
}
_FIELDS = _MAPS | {
    "max-pods": "maxPods",
    "pods-per-core": "podsPerCore",
    "reserved-cpus": "reservedSystemCPUs",
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
    "cpu-manager-policy": "cpuManagerPolicy",
    "memory-manager-policy": "memoryManagerPolicy",
}
_VALUE = r"""(?:=| +)\\?["']?([^\s"'\\]+)"""
_FLAG = re.compile(f"--({'|'.join(_FIELDS)}){_VALUE}")
_JSON_FIELD = re.compile(r"""((?:topology|cpu|memory)Manager(?:Policy|Scope))\\?"? *[:=] *\\?["']?([-\w]+)""")
"""As a script writes it into the kubelet's file, with jq or sed."""
_PARTS = re.compile(r"^(?:--\S*|Content-Type:.*|MIME-Version:.*)[ \r]*$", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


def kubelet_settings(user_data: str) -> JsonObject:
    """As fields of a KubeletConfiguration."""
    text = _COMMENT.sub("", user_data)
    settings: JsonObject = dict(_JSON_FIELD.findall(text))
    for part in _PARTS.split(text):
        if "NodeConfig" in part:
            for config in objects_at(list(_yaml(part)), "spec", "kubelet", "config"):
                settings |= config
    if "settings" in text:
        import tomllib

        with contextlib.suppress(tomllib.TOMLDecodeError, RecursionError):
            settings |= bottlerocket_settings(tomllib.loads(text).get("settings"))
    for flag, value in _FLAG.findall(text):
        pairs = (re.split("[=<]", each, maxsplit=1) for each in value.split(","))
        number = int(value) if re.fullmatch("[0-9]{1,9}", value) else value
        settings[_FIELDS[flag]] = {pair[0]: pair[-1] for pair in pairs} if flag in _MAPS else number
    return settings


def flag_entries(user_data: str, flag: str) -> list[str]:
    """Of a kubelet's flag that takes a list."""
    values = re.findall(f"--{flag}{_VALUE}", _COMMENT.sub("", user_data))
    return [entry for value in values for entry in value.split(",")]


def bottlerocket_settings(settings: object) -> JsonObject:
    found: JsonObject = {}
    for each in objects_at(settings, "kubernetes"):
        found = {field: each[name] for name, field in _FIELDS.items() if name in each}
        if isinstance(options := found.get("cpuManagerPolicyOptions"), list):
            found["cpuManagerPolicyOptions"] = dict.fromkeys(map(str, options), "true")
        for reserved in objects_at(each, "memory-manager-reserved-memory"):
            found["reservedMemory"] = [
                {"numaNode": int(node), "limits": {"memory": limits.get("memory", 0)}}
                for node, limits in reserved.items()
                if node.isdecimal() and isinstance(limits, dict) and limits.get("enabled", True)
            ]
    return found


def _yaml(text: str) -> Iterator[Any]:
    """A part that is no YAML is a script."""
    import yaml

    with contextlib.suppress(yaml.YAMLError, RecursionError, ValueError):
        # Aliases could expand without bound when the settings are written as JSON.
        if not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            yield from yaml.safe_load_all(text)
