import re
import runpy

import pytest
import yaml
from jsonschema import Draft7Validator

from tests.agent.support import DEPLOY, documents

GENERATOR = runpy.run_path(DEPLOY / "schemas/generate.py")
SCHEMAS = {"NodeGroup": GENERATOR["node_group"](), "DeviceConfig": GENERATOR["device_config"]()}


def faults(document):
    return [each.message for each in Draft7Validator(SCHEMAS[document["kind"]]).iter_errors(document)]


def test_the_committed_schemas_are_current():
    stale = [path.name for path, text in GENERATOR["files"]().items() if path.read_text() != text]
    assert stale == [], "run `make schemas`"


@pytest.mark.parametrize("kind", SCHEMAS)
def test_the_examples_and_the_manual_pass(kind):
    Draft7Validator.check_schema(SCHEMAS[kind])
    texts = [path.read_text() for path in DEPLOY.parent.glob("examples/*/*.yaml")]
    for page in DEPLOY.parent.glob("docs/**/*.md"):
        texts += re.findall(r"```yaml\n( *apiVersion: kubestow.*?)```", page.read_text(), re.DOTALL)
    found = [each for text in texts for each in yaml.safe_load_all(text) if each and each.get("kind") == kind]
    assert found
    assert [fault for each in found for fault in faults(each)] == []


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("{kind: NodeGroup, metadata: {name: a}, spec: {maxsize: 1}}", "maxsize"),
        ("{kind: NodeGroup, metadata: {name: a}, spec: {minSize: -1}}", "minimum"),
        ("{kind: NodeGroup, metadata: {name: a}, spec: {template: {nodes: {}}}}", "nodes"),
        ("{kind: DeviceConfig, resources: [{name: a.b/c, devices: [{group: [dev/a]}]}]}", "dev/a"),
        ("{kind: DeviceConfig, resources: [{name: a.b/c, devices: [{each: /dev/a, slot: 2}]}]}", "slot"),
    ],
)
def test_mistakes_are_named(text, word):
    [fault] = faults(yaml.safe_load(text) | {"apiVersion": "kubestow.io/v1alpha1"})
    assert word in fault


def test_the_crd_and_the_struct_have_the_same_fields():
    [crd] = documents("crds/nodegroups*")
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    definitions = SCHEMAS["NodeGroup"]["definitions"]
    assert spec.keys() == definitions["NodeGroupSpec"]["properties"].keys()
    assert spec["template"]["properties"].keys() == definitions["NodeTemplate"]["properties"].keys()
