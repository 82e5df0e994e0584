"""Older or irregular wire formats, rewritten in place into the form that the structs expect, and back."""

from typing import Any

JsonObject = dict[str, Any]


def flat_devices(resource_slice: JsonObject) -> None:
    """v1beta1 keeps all of a device but its name under `basic`."""
    for device in objects_at(resource_slice, "spec", "devices"):
        for basic in objects_at(device, "basic"):
            device.update(basic)


def exact_requests(claim: JsonObject) -> None:
    """v1beta1 has the fields of `exactly` in the request itself. A claim template holds its claim under `spec`."""
    for holder in (claim, *objects_at(claim, "spec")):
        for request in objects_at(holder, "spec", "devices", "requests"):
            if not request.get("firstAvailable") and "exactly" not in request:
                request["exactly"] = {key: value for key, value in request.items() if key != "name"}


def map_selector(replication_controller: JsonObject) -> None:
    """The inverse of `label_selector`."""
    spec = replication_controller["spec"]
    spec["selector"] = spec.get("selector", {}).get("matchLabels", {})


def label_selector(replication_controller: JsonObject) -> None:
    """A ReplicationController's selector is a plain map of labels."""
    for spec in objects_at(replication_controller, "spec"):
        if labels := spec.pop("selector", None):
            spec["selector"] = {"matchLabels": labels}


def drop_empty_status(budget: JsonObject) -> None:
    """Drop the all-zero status that `kubectl create --dry-run` writes and no controller has looked at."""
    for status in objects_at(budget, "status"):
        if not status or (status.get("expectedPods") == 0 and not any(status.values())):
            budget.pop("status", None)


def explicit_disruptions_allowed(budget: JsonObject) -> None:
    """Write a zero too, or `drop_empty_status` would drop a real status."""
    if "status" in budget:
        budget["status"].setdefault("disruptionsAllowed", 0)


def objects_at(value: object, *path: str) -> list[JsonObject]:
    """The objects at a path, through any lists. What has the wrong shape is left for the decoder to report."""
    if isinstance(value, list):
        return [found for each in value for found in objects_at(each, *path)]
    if not isinstance(value, dict):
        return []
    return objects_at(value.get(path[0]), *path[1:]) if path else [value]
