import functools
import json
import subprocess
import tomllib

import pytest
import yaml
from click.testing import CliRunner

from kubestow.agent.devices import CONFIDENTIAL_COMPUTING
from kubestow.cli import main
from tests.agent.support import DEPLOY, documents
from tests.chart.values import EVERYTHING
from tests.lab import chart, program

pytestmark = pytest.mark.lab
AWS = {
    "enabled": True,
    "cloudProvider": "aws",
    "aws": {"clusterName": "prod", "region": "us-east-1", "roleArn": "arn:aws:iam::111122223333:role/kubestow"},
}


def helm(*arguments, values=None):
    command = [program("helm"), *arguments, chart.CHART, "--values=-"]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


def render(values=None, version="1.34.3"):
    result = helm("template", "any", "--namespace=elsewhere", f"--kube-version={version}", values=values)
    assert result.returncode == 0, result.stderr
    found = filter(None, yaml.load_all(result.stdout, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


everything = functools.cache(lambda: render(EVERYTHING))


def pods(objects):
    return {
        name: each["spec"]["template"]["spec"]
        for (_, name), each in objects.items()
        if "template" in each.get("spec", {})
    }


def test_the_pod_group_crd_comes_only_on_request():
    crd = "CustomResourceDefinition", "podgroups.scheduling.x-k8s.io"
    assert crd not in render({"scheduler": {"enabled": True}})
    assert crd in render({"scheduler": {"enabled": True, "podGroups": True}})


def test_by_default_there_is_only_an_unprivileged_exporter_that_never_surges():
    objects = render()
    assert {name for _, name in objects} == {"kubestow-agent", "noderesourcetopologies.topology.node.k8s.io"}
    assert objects["DaemonSet", "kubestow-agent"]["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0
    [pod] = pods(objects).values()
    [container] = pod["containers"]
    assert "--no-devices" in container["args"]
    assert (pod["hostPID"], container["securityContext"]["capabilities"]) == (False, {"drop": ["ALL"]})
    assert all(each["readOnly"] for each in container["volumeMounts"])


@pytest.mark.parametrize(
    ("version", "given", "want"),
    [("1.32.3-eks-1", None, True), ("1.32.3", False, False), ("1.33.0-gke.1", None, False), ("1.34.3", True, True)],
)
def test_the_agent_sees_the_hosts_processes_only_where_it_must(version, given, want):
    assert pods(render({"kubelet": {"hostPID": given}}, version))["kubestow-agent"]["hostPID"] is want


def test_an_agent_that_only_offers_devices_gets_no_token_and_no_rights():
    objects = render({"agent": {"topology": False, "devices": True}})
    assert list(objects) == [("DaemonSet", "kubestow-agent")]
    assert pods(objects)["kubestow-agent"]["automountServiceAccountToken"] is False


@pytest.mark.parametrize(("args", "count"), [([], 4), (["--no-cc-devices"], 1)])
def test_each_resource_that_is_offered_by_dra_has_a_class(args, count):
    objects = render({"agent": EVERYTHING["agent"] | {"dra": True, "args": args}})
    names = {each["spec"]["extendedResourceName"] for (kind, _), each in objects.items() if kind == "DeviceClass"}
    assert len(names) == count
    assert "example.com/zero" in names <= {"example.com/zero", *(each.name for each in CONFIDENTIAL_COMPUTING)}


def test_every_role_takes_its_arguments_and_has_probes_and_requests():
    containers = [each for pod in pods(everything()).values() for each in pod["containers"]]
    assert len(containers) == 6
    for each in containers:
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= each.keys()
        assert each["resources"]["requests"].keys() == {"cpu", "memory"}
        if "command" not in each:
            role, command, flags = main.resolve_command(None, each["args"])
            command.make_context(role, flags)


def test_the_rights_are_those_of_the_plain_manifests_in_the_releases_namespace():
    objects = render(EVERYTHING | {"agent": EVERYTHING["agent"] | {"dra": True}})
    for plain in documents("*/rbac*.yaml"):
        if plain["kind"] != "Namespace":
            assert objects[plain["kind"], plain["metadata"]["name"]].get("rules") == plain.get("rules")
    places = [place for each in objects.values() for place in (each["metadata"], *each.get("subjects", ()))]
    assert {place.get("namespace") for place in places} == {None, "elsewhere"}
    assert {each["kind"] for one in objects.values() for each in one.get("subjects", ())} == {"ServiceAccount"}


def test_a_dry_run_gets_no_right_to_write():
    objects = render({"agent": {"topology": False}, "autoscaler": EVERYTHING["autoscaler"] | {"dryRun": True}})
    verbs = {verb for each in objects.values() for rule in each.get("rules", ()) for verb in rule["verbs"]}
    assert verbs == {"get", "list", "watch"}
    assert "--dry-run=true" in pods(objects)["kubestow-autoscaler"]["containers"][0]["args"]


def test_aws_gets_its_region_its_role_and_the_clusters_tags():
    objects = render({"autoscaler": AWS})
    [container] = pods(objects)["kubestow-autoscaler"]["containers"]
    tags = "k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod"
    assert f"--node-group-auto-discovery=asg:tag={tags}" in container["args"]
    assert container["env"] == [{"name": "AWS_REGION", "value": "us-east-1"}]
    account = objects["ServiceAccount", "kubestow-autoscaler"]
    assert account["metadata"]["annotations"] == {"eks.amazonaws.com/role-arn": AWS["aws"]["roleArn"]}


@pytest.mark.parametrize(("dry_run", "statements"), [(False, 3), (True, 2)])
def test_the_notes_have_the_clusters_iam_policy(dry_run, statements):
    result = helm("install", "any", "--dry-run=client", values={"autoscaler": AWS | {"dryRun": dry_run}})
    assert result.returncode == 0, result.stderr
    shipped = json.loads((DEPLOY / "aws/iam-policy.json").read_text().replace("CLUSTER", "prod"))["Statement"]
    shown = json.loads(result.stdout.partition("needs this policy:")[2])["Statement"]
    assert (shown, "SetDesiredCapacity" in str(shown)) == (shipped[:statements], not dry_run)


@pytest.mark.parametrize("args", [[], ["--strategy=pack"]])
def test_kube_scheduler_is_configured_as_the_extender_asks(args):
    asked = yaml.safe_load(CliRunner().invoke(main, ["extender", "--print-config", *args]).stdout)
    rendered = helm("template", "any", values={"extender": EVERYTHING["extender"] | {"args": args}}).stdout
    (config,) = [each for each in yaml.safe_load_all(rendered) if each and each["kind"] == "ConfigMap"]
    given = yaml.safe_load(config["data"]["config.yaml"])
    assert {key: given[key] for key in asked} == asked


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"scheduler": {"enable": True}}, "enable"),
        ({"agent": {"publish": ["nfd"]}}, "publish"),
        ({"agent": {"publish": ["crane"], "topology": False}}, "agent.publish needs agent.topology"),
        ({"agent": {"devices": True, "deviceConfig": [{"name": "a.b/c", "devices": [{"slot": 1}]}]}}, "slot"),
        ({"agent": EVERYTHING["agent"] | {"devices": False}}, "agent.deviceConfig needs agent.devices"),
        ({"agent": {"dra": True}}, "agent.dra needs agent.devices"),
        ({"image": {"repository": ""}}, "image.repository is needed"),
        ({"autoscaler": {"enabled": True}}, "autoscaler.cloudProvider is needed"),
        ({"autoscaler": {"enabled": True, "cloudProvider": "externalgrpc"}}, "needs autoscaler.cloudSecret"),
        ({"autoscaler": AWS | {"aws": {"clusterName": "prod"}}}, "needs autoscaler.aws.region"),
        ({"autoscaler": AWS | {"aws": {"region": "us-east-1"}}}, "needs autoscaler.aws.clusterName"),
        ({"extender": {"enabled": True}}, "extender.kubeScheduler.image is needed"),
    ],
)
def test_bad_values_are_rejected_by_name(values, words):
    result = helm("template", "any", values=values)
    assert result.returncode and words in result.stderr.partition("Error")[2]


def test_the_chart_passes_lint_and_has_the_packages_version():
    assert helm("lint", "--strict", values=EVERYTHING).returncode == 0
    version = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["version"]
    described = yaml.safe_load((chart.CHART / "Chart.yaml").read_text())
    assert described["version"] == described["appVersion"] == version
