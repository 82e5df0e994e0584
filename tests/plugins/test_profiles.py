import json
import re

import pytest
import yaml

from kubestow.api.errors import InputError
from kubestow.engine.scheduling.handle import Handle
from kubestow.manifests.scheduler_config import load_scheduler_config
from tests.compare.dice import GPU, ZONE, thing
from tests.plugins.configurations import ACCEPTED, HEADER, REJECTED, arguments, plugins
from tests.plugins.support import REQUIRED, Planner, node, pod

PACKING = arguments("NodeResourcesFit", scoringStrategy={"type": "MostAllocated"})
TEXT = yaml.safe_dump(HEADER | PACKING)
CONFIG_MAP = thing("v1", "ConfigMap", "scheduler", data={"notes": "{{ no YAML", "config.yaml": TEXT})


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "config").write_text(content if isinstance(content, str) else json.dumps(HEADER | content))
        return load_scheduler_config(tmp_path / "config")

    return load


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        yaml.safe_dump(CONFIG_MAP),
        yaml.safe_dump_all([pod("p"), HEADER | PACKING, node("a")]),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [pod("p"), CONFIG_MAP]}),
    ],
    ids=["alone", "in a ConfigMap", "among other documents", "in a list"],
)
def test_a_configuration_is_found(load, text):
    assert load(text).profiles[0].plugin_config[0].args == {"scoringStrategy": {"type": "MostAllocated"}}


@pytest.mark.parametrize(("content", "fault"), REJECTED.values(), ids=REJECTED)
def test_what_kube_scheduler_rejects_is_rejected(load, content, fault):
    with pytest.raises(InputError, match=f"config: .*{re.escape(fault)}"):
        load(content)


@pytest.mark.parametrize("content", ACCEPTED.values(), ids=ACCEPTED)
def test_what_kube_scheduler_accepts_is_accepted(load, content):
    assert Handle(load(content)).warnings == []


@pytest.mark.parametrize(
    ("text", "fault"),
    [("", "found none"), (f"{TEXT}---\n{TEXT}", "found 2"), ("a: [", "not valid YAML"), ('{"kind": ', "line 1")],
)
def test_a_file_needs_exactly_one_configuration(load, text, fault):
    with pytest.raises(InputError, match=f"config: .*{fault}"):
        load(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        load_scheduler_config(tmp_path / "absent")


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (plugins(multiPoint={"enabled": [{"name": "Coscheduling"}]}), "plugin Coscheduling is not modelled"),
        (
            {"extenders": [{"urlPrefix": "http://gpu.example", "filterVerb": "filter"}]},
            "http://gpu.example is not asked",
        ),
        (plugins(preScore={"disabled": [{"name": "NodeAffinity"}]}), "preScore is off but score is on"),
    ],
)
def test_what_is_not_modelled_gets_a_warning(load, content, warning):
    assert [warning in each for each in Handle(load(content)).warnings] == [True]


def off(*names):
    return {"disabled": [{"name": name} for name in names]}


WEST = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["west"]}]}]}
ON_B = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}]}
TWO_PROFILES = {"profiles": [{}, PACKING["profiles"][0] | {"schedulerName": "packing"}]}
CASES = {
    "the default spreads": ({}, {}, "a"),
    "MostAllocated packs": (PACKING, {}, "b"),
    "a pod picks its profile by name": (TWO_PROFILES, {"schedulerName": "packing"}, "b"),
    "other pods keep the default profile": (TWO_PROFILES, {}, "a"),
    "added affinity binds every pod": (arguments("NodeAffinity", addedAffinity={REQUIRED: WEST}), {}, "b"),
    "a filter that is off rejects nothing": (plugins(filter=off("NodeAffinity")), {"nodeSelector": {"x": "y"}}, "a"),
    "its preFilter still narrows the nodes": (
        plugins(filter=off("NodeAffinity")),
        {"affinity": {"nodeAffinity": {REQUIRED: ON_B}}},
        "b",
    ),
    "an extender's resource is checked": (
        {"extenders": [{"managedResources": [{"name": GPU}]}]},
        {"asks": {GPU: 1}},
        None,
    ),
    "unless the scheduler is to ignore it": (
        {"extenders": [{"managedResources": [{"name": GPU, "ignoredByScheduler": True}]}]},
        {"asks": {GPU: 1}},
        "a",
    ),
    "preemption is on": ({}, {"cpu": 4, "priority": 1, "nodeSelector": {ZONE: "west"}}, "b"),
    "preemption can be off": (
        plugins(postFilter=off("*")),
        {"cpu": 4, "priority": 1, "nodeSelector": {ZONE: "west"}},
        None,
    ),
}


@pytest.mark.parametrize(("config", "fields", "want"), CASES.values(), ids=CASES)
def test_a_profile_decides_where_a_pod_goes(config, fields, want):
    cluster = node("a", "east"), node("b", "west"), pod("other", nodeName="b")
    assert Planner(*cluster, pod("p", **fields), config=config).nodes() == {"p": want}


def test_a_pod_of_an_unknown_scheduler_gets_the_default_profile_and_a_warning():
    planner = Planner(node("a"), pod("p", schedulerName="volcano"))
    assert planner.nodes() == {"p": "a"}
    assert [each.endswith(": volcano") for each in planner.snapshot.warnings] == [True]
