"""What follows from the registry of kinds: for a new workload kind, for a plugin's kind, and for RBAC."""

from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kubestow.api.errors import InputError
from kubestow.api.kind import Kind, ReadBy
from kubestow.api.meta import Object
from kubestow.cli import main
from kubestow.kube.login import log_in
from kubestow.live.list_once import list_cluster
from kubestow.manifests import from_objects, load, registry
from kubestow.scheduler.extender import server
from tests.manifests.builders import names, owned_by, pod_spec, running, workload
from tests.manifests.troupe import TroupeAdapter

DEPLOY = Path(__file__).parents[2] / "deploy"
TROUPE, ROLE = "Troupe.example.com", TroupeAdapter.pod_set_label
LICENCE = Kind("example.com", "Licence", "licences", Object)


@pytest.fixture
def troupes(monkeypatch):
    monkeypatch.setattr(registry, "ADAPTERS", (*registry.ADAPTERS, TroupeAdapter()))


def troupe(name="t", meta=None, pods=None, **replicas):
    template = {"metadata": {"annotations": {"note": "hunter2"}}, "spec": pods or pod_spec()}
    roles = {role: {"replicas": count, "template": template} for role, count in replicas.items()}
    meta = {"name": name, **(meta or {})}
    return {"apiVersion": "example.com/v1", "kind": "Troupe", "metadata": meta, "spec": {"roles": roles}}


def snapshot(*arguments):
    return CliRunner().invoke(main, ["snapshot", *map(str, arguments)], catch_exceptions=False).stdout


def granted(documents, verb):
    rules = [rule for each in documents if each["kind"] == "ClusterRole" for rule in each["rules"]]
    return {
        (group, resource)
        for rule in rules
        if verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def test_a_new_kind_becomes_its_missing_pods(troupes):
    cluster = from_objects([troupe(lead=1, chorus=3), running("c", f"{TROUPE}/t", {ROLE: "chorus"})])
    assert names(cluster.pending) == ["t-lead-0", "t-chorus-0", "t-chorus-1"] and not cluster.warnings
    assert [pod.labels[ROLE] for pod in cluster.pending.values()] == ["lead", "chorus", "chorus"]
    assert {cluster.workload_of(pod) for pod in (cluster.pending | cluster.bound).values()} == {(TROUPE, "default/t")}
    assert TROUPE in cluster.replicating_kinds and f"{TROUPE}/default/t" in cluster.controllers


def test_pods_count_through_any_depth_of_owners(troupes):
    """Troupe > Deployment > ReplicaSet > Pod > StatefulSet > Pod."""
    stored = {"uid": "u"}
    deployment = workload("Deployment", meta=stored | owned_by(TROUPE, "t"), replicas=2)
    replica_set = workload("ReplicaSet", "web-abc", stored | owned_by("Deployment.apps", "web"), replicas=2)
    workers = workload("StatefulSet", "w", stored | owned_by("Pod", "leader"), replicas=2)
    pods = [running("leader", "ReplicaSet.apps/web-abc"), running("w-0", "StatefulSet.apps/w")]
    cluster = from_objects([troupe(main=5), deployment, replica_set, workers, *pods])
    assert names(cluster.pending) == ["t-0", "web-0", "w-1"]
    assert {cluster.workload_of(pod) for pod in (cluster.pending | cluster.bound).values()} == {(TROUPE, "default/t")}


def test_owners_that_own_each_other_end(troupes):
    cluster = from_objects([troupe("a", owned_by(TROUPE, "b"), main=1), troupe("b", owned_by(TROUPE, "a"), main=1)])
    assert [cluster.workload_of(pod) for pod in cluster.pending.values()] == [(TROUPE, "default/b")]


def test_warnings_and_errors_name_the_new_kinds_fields(troupes):
    typo, stray = from_objects([troupe(lead=1, pods=pod_spec(nodeSelectr={})), running("x", f"{TROUPE}/t")]).warnings
    assert "unknown field spec.roles.lead.template.spec.nodeSelectr" in typo and "none of its templates" in stray
    with pytest.raises(InputError, match=r"Troupe default/t: spec.roles.lead.template.spec.containers: a pod needs"):
        from_objects([troupe(lead=1, pods={"containers": []})])


def test_the_planners_role_lists_the_new_kind(troupes):
    role = yaml.safe_load(snapshot("--print-rbac"))
    assert role["metadata"]["name"] == "kubestow-planner"
    assert {("example.com", "troupes"), ("", "pods")} <= granted([role], "list") and not granted([role], "watch")


@pytest.mark.lab
def test_new_kinds_are_listed_and_saved(troupes, shared_cluster, tmp_path):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in (TroupeAdapter.kind, LICENCE):
        spec = {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        shared_cluster.api.create(header | {"metadata": {"name": f"{kind.plural}.{kind.group}"}, "spec": spec})
    shared_cluster.api.create(troupe(lead=2))
    shared_cluster.api.create({"apiVersion": "example.com/v1", "kind": "Licence", "metadata": {"name": "cad"}})
    (file := tmp_path / "saved.json").write_text(snapshot("--kubeconfig", shared_cluster.kubeconfig))
    live = load([], over=list_cluster(log_in(str(shared_cluster.kubeconfig), None), kinds=[LICENCE]))
    assert names(load(file).pending) == names(live.pending) == ["t-lead-0", "t-lead-1"]
    assert "hunter2" not in file.read_text() and list(live.objects(LICENCE)) == ["cad"]


@pytest.mark.parametrize(("owner", "missing"), [("Job.batch.volcano.sh", 1), ("Job.batch", 0), ("Job", 0)])
def test_owners_are_matched_with_their_api_group(owner, missing):
    cluster = from_objects([running("p", f"{owner}/j"), workload("Job", "j", owned_by("CronJob.batch", "c"))])
    assert len(cluster.pending) == missing and not cluster.warnings
    top = (owner, "default/j") if missing else ("CronJob", "default/c")
    assert cluster.workload_of(cluster.bound["default/p"]) == top
    cluster.applied = {("Job", "default/j")}
    assert cluster.is_applied(cluster.bound["default/p"]) is not bool(missing)


def test_a_deployment_does_not_manage_the_replica_set_of_another_kind_with_its_name():
    replica_set = workload("ReplicaSet", "other", {"uid": "u"} | owned_by("Rollout.argoproj.io", "web"))
    assert names(from_objects([workload("Deployment"), replica_set]).pending) == ["web-0", "other-0"]


def test_a_users_plugin_gets_the_objects_of_its_kinds():
    licence = {"apiVersion": "example.com/v1", "kind": "Licence", "metadata": {"name": "cad"}}
    assert list(from_objects(licence, kinds=[LICENCE]).objects(LICENCE)) == ["cad"]
    assert not from_objects(licence).custom
    with pytest.raises(InputError, match="declared twice"):
        from_objects(licence, kinds=[Kind("", "Pod", "pods", Object)])


@pytest.mark.parametrize(
    ("role", "kinds"),
    [
        ("scheduler", registry.read_by(ReadBy.SCHEDULER)),
        ("autoscaler", registry.read_by(ReadBy.AUTOSCALER)),
        ("extender", server.KINDS + server.DEVICE_KINDS),
    ],
)
def test_the_shipped_roles_watch_exactly_what_is_read(role, kinds):
    documents = list(yaml.safe_load_all((DEPLOY / role / "rbac.yaml").read_text()))
    read = {(kind.group, kind.plural) for kind in (*kinds, *registry.Registry().plugin_kinds)}
    assert granted(documents, "watch") == read <= granted(documents, "list")
