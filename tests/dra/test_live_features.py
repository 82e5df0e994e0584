"""The alpha features of Kubernetes 1.34, live: with kube-scheduler as the judge, and with kubestow's scheduler."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.dra import building as b
from tests.dra.test_against_scheduler import both
from tests.lab import ControlPlane, objects, size, wait_for
from tests.scheduler.support import (
    NAME,
    install_roles,
    node_of,
    start_scheduler,
    wait_until_bound,
    wait_until_told,
)

pytestmark = [pytest.mark.lab, pytest.mark.modern]

GATES = b.ALPHA | {"DRAExtendedResource": True, "DRADeviceBindingConditions": True, "DRAConsumableCapacity": False}
GPU = "example.com/gpu"
CONDITIONAL = {"bindsToNode": True, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(feature_gates=GATES, runtime_config={"resource.k8s.io/v1alpha3": True}) as cluster:
        install_roles(cluster)
        yield cluster


def extended_pod(name, *counts, init=(), resource=GPU, **spec):
    pod = objects.pod(name, None, **spec)
    image = pod["spec"]["containers"][0]["image"]
    for key, amounts in ("containers", counts), ("initContainers", init):
        pod["spec"][key] = [
            {"name": f"{key[0]}{n}", "image": image, "resources": {"limits": {resource: str(count)}}}
            for n, count in enumerate(amounts)
        ]
    return pod


def results_of(claim):
    return claim["status"]["allocation"]["devices"]["results"]


def report(plane, claim, condition):
    [device] = results_of(claim)
    true = {"type": condition, "status": "True", "reason": "Test", "message": ""}
    status = {key: device[key] for key in ("driver", "pool", "device")}
    status["conditions"] = [true | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
    plane.api.patch("ResourceClaim", claim["metadata"]["name"], {"status": {"devices": [status]}}, subresource="status")


@pytest.mark.compare
@pytest.mark.parametrize("seed", range(size(1, 5)))
def test_extended_resources_get_the_nodes_requests_and_devices_that_kube_scheduler_gives(plane, seed):
    rng = random.Random(seed)
    taint = [{"key": "lost", "effect": "NoSchedule"}]
    halves = b.gpus(3, consumesCounters=[{"counterSet": "card", "counters": b.counters(memory=1)}])
    items = [b.device_class(resource=GPU), b.node("plugin", {GPU: "3"}), *map(b.node, ["a", "b", "parts", "bare"])]
    items += [b.resource_slice(name, b.gpus(rng.randint(4, 7))) for name in ("plugin", "a")]
    items += [b.resource_slice("b", [b.device("sick", taints=taint), *b.gpus(3)])]
    items += [b.resource_slice("parts", halves, sharedCounters=[{"name": "card", "counters": b.counters(memory=2)}])]
    for n in range(12):
        counts = [rng.randint(1, 2) for _ in range(rng.randint(1, 2))]
        items.append(extended_pod(f"p{n}", *counts, init=[1] * (rng.random() < 0.3)))
    by_dra = refused = 0
    with both(plane, items, GATES) as (oracle, world, pods):
        for name, pod in pods.items():
            answer, ours = oracle.ask(pod), world.explain(name)
            assert (ours.feasible, ours.message) == (answer.feasible, answer.message), name
            if not answer.chosen:
                refused += 1
                continue
            wait_until_bound(plane, name)
            info = world.pod(name)
            claims = world.handle.framework(info).assume(info, answer.chosen, world.snapshot).claims
            status = plane.api.get("Pod", name)["status"].get("extendedResourceClaimStatus")
            theirs = results_of(plane.api.get("ResourceClaim", status["resourceClaimName"])) if status else []
            given = [
                (each.request, each.device) for claim in claims for each in claim.status.allocation.devices.results
            ]
            assert given == [(each["request"], each["device"]) for each in theirs], name
            by_dra += bool(status)
    plane.api.delete("ResourceClaim")
    assert by_dra > 2
    assert refused > 1


@pytest.mark.compare
def test_kube_scheduler_too_tries_pools_with_binding_conditions_last(plane):
    items = [b.node("a"), b.device_class(), b.resource_slice("a", [b.device("fabric", **CONDITIONAL)])]
    items += [b.resource_slice("z", [b.device("local")], nodeName="a")]
    items += b.asking("first", b.subrequest()) + b.asking("second", b.subrequest())
    with both(plane, items, GATES) as (oracle, world, pods), ThreadPoolExecutor() as background:
        oracle.ask(pods["first"])
        asked = background.submit(oracle.ask, pods["second"])
        wait_for(lambda: plane.api.get("ResourceClaim", "second").get("status"), "the allocation")
        for name in pods:
            theirs = [each["device"] for each in results_of(plane.api.get("ResourceClaim", name))]
            assert theirs == world.devices(name) == ["local" if name == "first" else "fabric"]
        assert node_of(plane, "second") is None
        report(plane, plane.api.get("ResourceClaim", "second"), "Attached")
        assert asked.result().chosen == "a"


class TestStandaloneScheduler:
    @pytest.fixture(scope="class")
    @classmethod
    def role(cls, plane, tmp_path_factory):
        path = tmp_path_factory.mktemp("dra") / "config.json"
        hasty = [{"name": "DynamicResources", "args": {"bindingTimeout": "2s"}}]
        profiles = [{"schedulerName": NAME}, {"schedulerName": "hasty", "pluginConfig": hasty}]
        kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        path.write_text(json.dumps(kind | {"profiles": profiles}))
        gates = ",".join(f"{name}={str(on).lower()}" for name, on in GATES.items())
        names = f"--scheduler-name={NAME}", "--scheduler-name=hasty"
        return start_scheduler(plane, f"--feature-gates={gates}", f"--scheduler-config={path}", *names)

    @pytest.fixture
    def offer(self, plane, role):
        def offer(name, devices, **spec):
            """A node, and a class and an extended resource for its devices."""
            driver = f"{name}.example.com"
            served = b.device_class(name, driver, resource=f"example.com/{name}")
            plane.api.create_all([b.node(name), served, b.resource_slice(name, devices, driver=driver, **spec)])

        yield offer
        wait_for(lambda: role.metric("assumed_pods") == 0, "no reservation", timeout=30)

    def ask(self, plane, name, of, *counts, scheduler=NAME, **options):
        plane.api.create(extended_pod(name, *counts, resource=f"example.com/{of}", schedulerName=scheduler, **options))
        return name

    def claims_of(self, plane, name):
        return [each for each in plane.api.list("ResourceClaim") if each["metadata"]["name"].startswith(f"{name}-ext")]

    def test_it_makes_the_claim_for_an_extended_resource(self, plane, offer):
        offer("whole", [b.device("sick", taints=[{"key": "lost", "effect": "NoSchedule"}]), *b.gpus(4)])
        plane.api.create(b.taint_rule("drain", "v1alpha3", driver="whole.example.com", device="gpu-0"))
        wait_until_told(plane, self.ask(plane, "greedy", "whole", 5), "cannot allocate all claims")
        assert wait_until_bound(plane, self.ask(plane, "two", "whole", 2, 1)) == "whole"
        [claim], pod = self.claims_of(plane, "two"), plane.api.get("Pod", "two")
        assert [each["device"] for each in results_of(claim)] == ["gpu-1", "gpu-2", "gpu-3"]
        assert claim["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
        assert claim["status"]["reservedFor"][0]["uid"] == pod["metadata"]["uid"]
        assert pod["status"]["extendedResourceClaimStatus"] == {
            "resourceClaimName": claim["metadata"]["name"],
            "requestMappings": [
                {
                    "containerName": f"c{n}",
                    "resourceName": "example.com/whole",
                    "requestName": f"container-{n}-request-0",
                }
                for n in range(2)
            ],
        }
        wait_until_told(plane, self.ask(plane, "late", "whole", 1), "cannot allocate all claims")
        plane.api.delete("DeviceTaintRule", "drain")
        assert wait_until_bound(plane, "late") == "whole"

    def test_it_gives_out_no_more_partitions_than_the_counters_hold(self, plane, offer):
        halves = b.gpus(4, consumesCounters=[{"counterSet": "card", "counters": b.counters(memory=1)}])
        offer("split", halves, sharedCounters=[{"name": "card", "counters": b.counters(memory=2)}])
        names = [self.ask(plane, f"half{n}", "split", 1) for n in range(3)]
        wait_until_told(plane, names[2], "cannot allocate all claims")
        assert [wait_until_bound(plane, name) for name in names[:2]] == ["split", "split"]

    def test_it_waits_for_binding_conditions_and_starts_again_after_a_failure(self, plane, offer):
        offer("fabric", [b.device("far", **CONDITIONAL)])
        name = self.ask(plane, "patient", "fabric", 1)

        def allocated(but=None):
            found = [
                each for each in self.claims_of(plane, name) if each.get("status") and each["metadata"]["uid"] != but
            ]
            return found and found[0]

        first = wait_for(allocated, "a claim", timeout=45)
        assert results_of(first)[0]["bindingConditions"] == ["Attached"]
        assert first["status"]["allocation"]["allocationTimestamp"]
        report(plane, first, "Broken")
        second = wait_for(lambda: allocated(but=first["metadata"]["uid"]), "a new claim", timeout=45)
        assert node_of(plane, name) is None
        report(plane, second, "Attached")
        assert wait_until_bound(plane, name) == "fabric"

    def test_it_deallocates_a_claim_whose_binding_times_out(self, plane, offer):
        offer("slow", [b.device("far", **CONDITIONAL)])
        plane.api.create_all([b.claim("slow", b.subrequest(of="slow")), b.pod("slow", schedulerName="hasty")])
        stamps = set()

        def allocated_twice():
            allocation = plane.api.get("ResourceClaim", "slow").get("status", {}).get("allocation")
            stamps.update([allocation["allocationTimestamp"]] if allocation else [])
            return len(stamps) > 1

        wait_for(allocated_twice, "a second allocation", timeout=45)
        wait_for(lambda: any("binding timeout" in each.get("message", "") for each in plane.api.list("Event")))
        assert node_of(plane, "slow") is None
        plane.api.delete("Pod", "slow")
