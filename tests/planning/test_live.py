"""The commands against a real API server."""

import gzip
import json
import stat
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kubestow.cli import main
from kubestow.kube.client import PAGE_SIZE
from tests import objects as built
from tests.lab import ControlPlane, free_port, objects
from tests.manifests.builders import make, workload

pytestmark = pytest.mark.lab

CRDS = Path(__file__).parents[2] / "deploy/crds"
SECRET = "hunter2"
NOTED = {"annotations": {"note": SECRET, "kubectl.kubernetes.io/last-applied-configuration": SECRET}}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
PINNED = {"cpu": 2, "memory": "1Gi"}


def secretive(limits):
    fields = {"env": [{"name": "A", "value": SECRET}], "command": [SECRET], "args": [SECRET]}
    scratch = {"name": "v", "ephemeral": {"volumeClaimTemplate": {"metadata": NOTED, "spec": CLAIM}}}
    return {"containers": [objects.container(limits, **fields)], "volumes": [scratch]}


def state():
    """Something of every shape that is not stored in a snapshot as it came."""
    noted = workload("StatefulSet", "db", NOTED, replicas=0, pods=secretive(PINNED))
    noted["spec"]["template"]["metadata"] |= NOTED
    noted["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"} | NOTED, "spec": CLAIM}]
    held = objects.pod("held", nodeName="b", **secretive({"cpu": "500m"}))
    held["metadata"]["annotations"] = NOTED["annotations"] | {"karpenter.sh/do-not-disrupt": "true"}
    disk = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "gcePersistentDisk": {"pdName": SECRET}}
    budget = {"selector": {"matchLabels": {"app": "guarded"}}, "minAvailable": 0}
    return [
        objects.node("a", {"cpu": "64", built.GPU: "8"}),
        objects.node("b"),
        built.topology("a", free=((32, 3), (32, 3))),
        held,
        objects.pod("guarded", labels={"app": "guarded"}, nodeName="b") | {"status": {"phase": "Running"}},
        objects.pod("fits", PINNED | {built.GPU: 2}),
        objects.pod("too-wide", PINNED | {built.GPU: 5}),
        objects.pod("overflows", {"memory": "1Ei"}),
        noted,
        workload("ReplicationController", "old"),
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"a": SECRET}},
        make("PersistentVolume", "disk", spec=disk),
        make("PodDisruptionBudget", "guard", spec=budget, status={"observedGeneration": 1, "disruptionsAllowed": 0}),
        make("Namespace", "team"),
        make("ResourceQuota", "q", {"namespace": "team"}, spec={"hard": {"pods": "1"}}),
    ]


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        plane.api.create(yaml.safe_load((CRDS / "noderesourcetopologies.topology.node.k8s.io.yaml").read_text()))
        for each in state():
            plane.api.create(each)
        plane.api.create_all([make("PriorityClass", f"c{index:03}", value=index) for index in range(PAGE_SIZE + 1)])
        yield plane


def run(plane, *arguments, manifests=None):
    arguments = [*map(str, arguments), *(["-"] if manifests else [])]
    runner = CliRunner(env={"KUBECONFIG": str(plane.kubeconfig)})
    return runner.invoke(main, arguments, json.dumps(manifests), catch_exceptions=False)


@pytest.fixture(scope="module")
def saved(plane):
    file = plane.scratch("cluster.json.gz")
    assert run(plane, "snapshot", file).exit_code == 0
    return file


@pytest.mark.parametrize(
    ("question", "status", "shows"),
    [
        (["plan"], 1, "on one NUMA node"),
        (["explain"], 1, "TopologyAffinityError"),
        (["capacity", "--pod", "fits"], 0, '"count": 2'),
        (["drain", "--node", "b"], 1, "do-not-disrupt"),
    ],
)
def test_a_live_answer_equals_the_answer_on_the_snapshot(plane, saved, question, status, shows):
    live, stored = (run(plane, *question, *path, "-o", "json") for path in ([], [saved]))
    assert (live.exit_code, live.stdout, live.stderr) == (stored.exit_code, stored.stdout, stored.stderr)
    assert live.exit_code == status and shows in live.stdout
    for warning in ("nodegroups.kubestow.io: not installed", "Pod default/overflows", "in-tree gcePersistentDisk"):
        assert live.stderr.count(warning) == 1


def test_a_snapshot_is_private_whole_and_holds_no_secrets(saved):
    text = gzip.decompress(saved.read_bytes()).decode()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert SECRET not in text and f'"c{PAGE_SIZE}"' in text
    assert {"StatefulSet", "Pod", "NodeResourceTopology"} <= {item["kind"] for item in json.loads(text)["items"]}


def test_further_annotations_are_kept_on_request(plane):
    header, *items = json.loads(run(plane, "snapshot", "--keep-annotation", "note").stdout)["items"]
    (held,) = (item for item in items if item["metadata"]["name"] == "held")
    assert held["metadata"]["annotations"] == {"note": SECRET, "karpenter.sh/do-not-disrupt": "true"}
    assert {"note", "karpenter.sh/do-not-disrupt"} <= set(header["keptAnnotations"])


def test_only_the_pods_of_the_files_count_for_the_exit_status(plane, saved):
    fitting = run(plane, "plan", "--live", manifests=[workload("Deployment", replicas=2)])
    assert fitting.exit_code == 0 and "too-wide" in fitting.stdout and "files' pods, 2 of 2" in fitting.stdout
    over = [workload("Deployment", replicas=2)]
    live = run(plane, "plan", "--live", "-n", "team", "-o", "json", manifests=over)
    assert live.exit_code == 1 and "exceeded quota: q" in live.stdout
    assert run(plane, "plan", saved, "-n", "team", "-o", "json", manifests=over).stdout == live.stdout


def test_a_pod_that_names_its_node_must_fit_there(plane):
    result = run(plane, "plan", "--live", manifests=[objects.pod("pinned", {"cpu": 999}, nodeName="b")])
    assert result.exit_code == 1 and "files' pods, 0 of 1" in result.stdout


def test_the_context_gives_the_namespace(plane):
    config = yaml.safe_load(Path(plane.kubeconfig).read_text())
    config["contexts"].append({"name": "team", "context": config["contexts"][0]["context"] | {"namespace": "team"}})
    (file := plane.scratch("contexts")).write_text(json.dumps(config))
    result = run(plane, "explain", "--live", "--kubeconfig", file, "--context", "team", manifests=[workload("Job")])
    assert result.exit_code == 0 and "team/web-0 fits" in result.stdout


def test_the_printed_role_is_enough(plane, saved):
    role = yaml.safe_load(run(plane, "snapshot", "--print-rbac").stdout)
    plane.api.create(role)
    result = run(plane, "plan", "--kubeconfig", plane.kubeconfig_for("planner", rules=role["rules"]))
    assert result.output == run(plane, "plan", saved).output


def lister(plane, name, *resources):
    return plane.kubeconfig_for(name, rules=[{"apiGroups": [""], "resources": resources, "verbs": ["list"]}])


def test_a_forbidden_kind_gives_a_warning_that_says_what_is_lacking(plane):
    result = run(plane, "plan", "--kubeconfig", lister(plane, "narrow", "nodes", "pods"))
    assert result.exit_code == 0 and "unverified" in result.stdout
    assert "resourcequotas: listing is forbidden, so quotas are not checked" in result.stderr
    assert "topology.node.k8s.io: listing is forbidden, so placements are judged by node totals" in result.stderr


def test_without_the_pods_there_is_no_answer_and_the_old_snapshot_stays(plane, tmp_path):
    (file := tmp_path / "cluster.json").write_text("old")
    result = run(plane, "snapshot", file, "--kubeconfig", lister(plane, "blind", "nodes"))
    assert result.exit_code == 3 and "pods is forbidden" in result.stderr
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_cluster_that_cannot_be_reached_or_rejects_the_login_is_status_3(plane):
    (file := plane.scratch("down")).write_text(
        Path(plane.kubeconfig).read_text().replace(f":{plane.port}", f":{free_port()}")
    )
    for kubeconfig, cause in ((file, "connection refused"), (plane.write_kubeconfig({"token": "x"}), "credentials")):
        result = run(plane, "plan", "--kubeconfig", kubeconfig)
        assert (result.exit_code, result.stdout) == (3, "") and cause in result.stderr
