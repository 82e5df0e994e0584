"""Workload kinds that the user declares."""

import json

import pytest
import yaml

from tests.faults.gate_support import answer, run
from tests.gangs.builders import racks
from tests.operators.builders import custom, member, template

DECLARATION = {
    "apiVersion": "ml.example.com/v1",
    "kind": "Trainer",
    "podSetLabel": "ml.example.com/role",
    "podSets": [{"forEach": "spec.roles", "template": "template", "count": "replicas"}],
}


def trainer(**roles):
    roles = [{"name": name, "replicas": count, "template": template()} for name, count in roles.items()]
    return custom("ml.example.com/v1", "Trainer", roles=roles)


@pytest.fixture
def declared(tmp_path):
    def flags(text=None, **changes):
        (file := tmp_path / "kinds.yaml").write_text(yaml.safe_dump(DECLARATION | changes) if text is None else text)
        return "--workload-kinds", file

    return flags


def test_a_declared_kind_becomes_its_missing_pods(declared):
    running = member("p", "Trainer.ml.example.com/w", {"ml.example.com/role": "worker"}, nodeName="r1-0")
    objects = [*racks(r1=3), trainer(chief=1, worker=2), running]
    assert answer("plan", objects=objects)["ignored"][0]["makesPods"]
    plan = answer("plan", *declared(), objects=objects)
    assert [(each["name"], each["workload"]) for each in plan["pods"]] == [
        ("w-chief-0", "Trainer/w"),
        ("w-worker-0", "Trainer/w"),
    ]
    assert not plan["ignored"]


@pytest.mark.parametrize(("gang", "placed"), [(False, 2), (True, 0)])
def test_a_declared_gang_starts_whole(declared, gang, placed):
    plan = answer("plan", *declared(gang=gang), objects=[*racks(r1=2), trainer(worker=3)])
    assert plan["workloads"][0]["placed"] == placed


def test_a_declaration_takes_the_place_of_a_shipped_one(declared):
    header = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Alertmanager"}
    flags = declared(**header, podSets=[{"containers": [{"name": "main"}], "count": 2}])
    assert len(answer("plan", *flags, objects=[custom(*header.values(), replicas=5)])["pods"]) == 2


def test_the_planners_role_lists_a_declared_kind(declared):
    rules = yaml.safe_load(run("snapshot", "--print-rbac", *declared()).stdout)["rules"]
    assert {"apiGroups": ["ml.example.com"], "resources": ["trainers"], "verbs": ["list"]} in rules


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "kinds.yaml: declares no kind"),
        (json.dumps(DECLARATION | {"podSet": []}), "podSet"),
        (json.dumps(DECLARATION | {"podSets": [{"count": 1}]}), "needs template"),
        (json.dumps(DECLARATION | {"podSets": [{"template": "spec.pod"}]}), "Trainer w: spec.pod: is missing"),
        (json.dumps(DECLARATION | {"podSets": [{"forEach": "spec.role", "template": "t"}]}), "spec.role: is missing"),
    ],
)
def test_a_bad_declaration_is_an_error(declared, text, cause):
    result = run("plan", *declared(text), objects=[trainer(worker=1)])
    assert result.exit_code == 2 and cause in result.stderr
