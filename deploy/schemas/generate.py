"""Writes the JSON Schemas from the structs that read those files, and the chart's from its values: `make schemas`."""

import json
from pathlib import Path

import msgspec
import yaml

from kubestow.agent.devices.config import DeviceConfig
from kubestow.api.meta import ObjectMeta
from kubestow.api.node_group import NodeGroupSpec
from kubestow.api.quantity import Quantity

DEPLOY = Path(__file__).parents[1]
DIALECT = {"$schema": "http://json-schema.org/draft-07/schema#"}
TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
# Values that go into a pod as they are, and that the API server checks.
PASSED_ON = {"resources", "nodeSelector"}


def _custom(kind):
    if kind is not Quantity:
        raise NotImplementedError(kind)
    return {"type": ["string", "number"]}


def _components(*kinds):
    return msgspec.json.schema_components(kinds, schema_hook=_custom, ref_template="#/definitions/{name}")


def _closed(properties, **more):
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


def node_group():
    (metadata, spec), definitions = _components(ObjectMeta, NodeGroupSpec)
    # The other structs are Kubernetes' own types, of which they hold only the fields that are read.
    for ours in ("NodeGroupSpec", "NodeTemplate"):
        definitions[ours]["additionalProperties"] = False
    properties = {
        "apiVersion": {"const": "kubestow.io/v1alpha1"},
        "kind": {"const": "NodeGroup"},
        "metadata": metadata,
        "spec": spec,
        "status": {"type": "object"},
    }
    required = ["apiVersion", "kind", "metadata", "spec"]
    return DIALECT | _closed(properties, title="NodeGroup", required=required, definitions=definitions)


def device_config():
    _, definitions = _components(DeviceConfig)
    return DIALECT | definitions.pop("DeviceConfig") | {"definitions": definitions}


def _like(value, name=""):
    if isinstance(value, dict) and value and name not in PASSED_ON:
        return _closed({key: _like(each, key) for key, each in value.items()})
    if name == "args":
        return {"type": "array", "items": {"type": "string"}}
    return {"type": ["boolean", "null"] if value is None else TYPES[type(value)]}


def chart_values():
    schema, devices = _like(yaml.safe_load((DEPLOY / "chart/values.yaml").read_text())), device_config()
    schema["properties"]["global"] = {"type": "object"}  # a parent chart adds it
    agent = schema["properties"]["agent"]["properties"]
    agent["deviceConfig"] = devices["properties"]["resources"]
    agent["publish"] |= {"items": {"enum": ["katalyst", "crane"]}, "uniqueItems": True}
    return DIALECT | schema | {"definitions": devices["definitions"]}


def files():
    schemas = {
        "schemas/nodegroup.json": node_group(),
        "schemas/deviceconfig.json": device_config(),
        "chart/values.schema.json": chart_values(),
    }
    return {DEPLOY / name: json.dumps(schema, indent=2, sort_keys=True) + "\n" for name, schema in schemas.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
