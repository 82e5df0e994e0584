"""The real controllers, scheduler and quota admission as the judges of rollouts and quotas."""

import contextlib
import json
import time
from collections import Counter

import pytest

from kubestow.manifests import from_objects
from kubestow.planner import Planner
from tests.lab import KUBESTOW, ApiError, ControlPlane, objects, wait_for
from tests.manifests.builders import make
from tests.planning.cases import CASES, GPU

pytestmark = pytest.mark.lab

READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(controllers=["deployment", "replicaset", "statefulset", "daemonset", "resourcequota"]) as plane:
        plane.scheduler()
        yield plane


def namespace(api, name, *quotas):
    api.create(make("Namespace", name))
    for quota in quotas:
        api.create(quota)


def counted(api, namespaces):
    quotas = [each for each in api.list("ResourceQuota") if each["metadata"]["namespace"] in namespaces]
    return all(each["status"].get("used") for each in quotas)


def start_pods(api):
    """Plays the kubelets, and returns each namespace's old pods that run, new ones that run, and new ones that wait."""
    seen = Counter()
    for pod in api.list("Pod"):
        name, space, bound = pod["metadata"]["name"], pod["metadata"]["namespace"], "nodeName" in pod["spec"]
        if bound and pod["status"]["phase"] != "Running":
            with contextlib.suppress(ApiError):
                api.patch("Pod", name, READY, space, subresource="status")
        seen[space, pod["spec"]["containers"][0]["image"], bound] += 1
    return {name: (seen[name, "app:0", True], seen[name, "app:1", True], seen[name, "app:1", False]) for name in CASES}


def settle(api, want):
    """A rollout could pass through the wanted state, so that must also last."""
    deadline, passes = time.monotonic() + 180, 0
    while passes < 12:
        found = start_pods(api)
        passes = passes + 1 if found == want else 0
        assert passes or time.monotonic() < deadline, {name: n for name, n in found.items() if n != want[name]}
        time.sleep(0.1)


def test_rollouts_end_where_the_plan_says(plane):
    api = plane.api
    for name, case in CASES.items():
        namespace(api, name, *case.quotas(name))
        api.create_all(case.machines(name))
    wait_for(lambda: counted(api, CASES), "the quotas' status")
    api.create_all([case.manifest(name, 0) for name, case in CASES.items()])
    settle(api, {name: (case.replicas * (case.gpus[0] <= case.nodes[0]), 0, 0) for name, case in CASES.items()})

    def plan(version):
        manifests = json.dumps([case.manifest(name, version) for name, case in CASES.items()])
        return json.loads(
            plane.run(*KUBESTOW, "plan", "--live", "-", "-o", "json", input=manifests, check=False).stdout
        )

    assert "rollouts" not in plan(0)
    predicted, running = plan(1), start_pods(api)
    ends = {}
    for rollout in predicted["rollouts"]:
        name = rollout["namespace"]
        messages = [pod["message"] or "" for pod in predicted["pods"] if pod["namespace"] == name]
        old = max(0, running[name][0] - len(rollout["deleted"]))
        ends[name] = old, rollout["placed"], sum("nodes are available" in each for each in messages)
    assert ends == {name: case.want for name, case in CASES.items()}

    for name, case in CASES.items():
        api.patch(case.kind, "web", {"spec": case.manifest(name, 1)["spec"]}, name)
    settle(api, ends)


def scoped(name, operator, *values):
    return {"scopeSelector": {"matchExpressions": [{"scopeName": name, "operator": operator, "values": values}]}}


@pytest.mark.modern
def test_quotas_reject_what_the_api_server_rejects(plane):
    small, far = {"cpu": "600m", "memory": "1Gi"}, {"topologyKey": "zone", "namespaceSelector": {}}
    pods = [
        {"limits": small},
        {"limits": small | {GPU: 2, "hugepages-2Mi": "4Mi", "ephemeral-storage": "1Gi"}},
        {},
        {"limits": small, "activeDeadlineSeconds": 5},
        {"limits": small, "priorityClassName": "high"},
        {"limits": small, "initContainers": [objects.container({"cpu": 2}, name="first")]},
        {"resources": {"limits": small}},
        {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [far]}}},
    ]
    none = {"hard": {"pods": "0"}}
    specs = [
        {"hard": {"cpu": "1500m"}},
        {"hard": {"limits.memory": "2Gi", "requests.cpu": "1300m"}},
        {"hard": {f"requests.{GPU}": "1", "count/pods": "5"}},
        {"hard": {"hugepages-2Mi": "2Mi", "limits.ephemeral-storage": "512Mi"}},
        *(none | {"scopes": [each]} for each in ("BestEffort", "NotBestEffort", "Terminating", "NotTerminating")),
        none | {"scopes": ["CrossNamespacePodAffinity"]},
        *(none | scoped("PriorityClass", operator, "high") for operator in ("In", "NotIn")),
        *(none | scoped("PriorityClass", operator) for operator in ("Exists", "DoesNotExist")),
    ]
    api, names = plane.api, [f"quota-{index}" for index in range(len(specs))]
    high = api.create(make("PriorityClass", "high", value=5))
    for name, spec in zip(names, specs, strict=True):
        namespace(api, name, make("ResourceQuota", "team", {"namespace": name}, spec=spec))
    wait_for(lambda: counted(api, names), "the quotas' status")
    gated = {"schedulingGates": [{"name": "example.com/hold"}]}
    manifests = [objects.pod(f"p{i}", namespace=name, **gated, **spec) for name in names for i, spec in enumerate(pods)]
    plan = Planner(from_objects([high, *api.list("ResourceQuota"), *manifests])).plan()

    real = {}
    for pod in manifests:
        try:
            api.create(pod)
        except ApiError as error:
            message = json.loads(str(error)[str(error).index("{") :])["message"]
            real[f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"] = message.partition("is forbidden: ")[2]
    assert len(pods) < len(real) < len(manifests) - len(pods)
    assert {each.pod.key: each.message for each in plan.placements if "quota" in each.message} == real
