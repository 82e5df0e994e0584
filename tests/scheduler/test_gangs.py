"""Gangs under the standalone scheduler, against a real API server. test_kubelets.py has them before real kubelets."""

from contextlib import contextmanager

import pytest

from tests.agent.support import documents
from tests.lab import ApiError, objects, wait_for
from tests.scheduler.gang_support import GROUP, POD_GROUP, RACK, gang, gpu_node, gpu_pod
from tests.scheduler.support import NAME, Pool, start_scheduler, wait_until_bound, wait_until_told
from tests.scheduler.test_standalone import DRA, DRIVER, events, make

ADMISSION = "admissionregistration.k8s.io/v1"
FLAGS = ("--leader-elect=false", "--gang-release-after=3s", "--gang-reserve-after=2s")


@pytest.fixture(scope="module")
def role(shared_cluster):
    shared_cluster.api.create(*documents("crds/podgroups*"))
    return start_scheduler(shared_cluster, *FLAGS)


class GangPool(Pool):
    def nodes(self, gpus, *racks):
        for index, rack in enumerate(racks):
            self.api.create(gpu_node(f"{self.name}-{rack}{index}", gpus, rack, pool=self.name))

    def gang(self, suffix, size, gpus=1, **options):
        """The group comes last, so that the scheduler sees all pods at once."""
        group, *pods = gang(name := f"{self.name}-{suffix}", size, gpus, nodeSelector={"pool": self.name}, **options)
        self.api.create_all(pods)
        self.api.create(group)
        return name

    def single(self, suffix, gpus, **spec):
        body = gpu_pod(f"{self.name}-{suffix}", gpus, nodeSelector={"pool": self.name}, **spec)
        return self.api.create(body)["metadata"]["name"]

    def members(self, group):
        return self.api.list("Pod", labelSelector=f"{GROUP}={group}")

    def bound(self, group):
        return [pod["spec"]["nodeName"] for pod in self.members(group) if "nodeName" in pod["spec"]]

    def wait_for_phase(self, group, phase):
        wait_for(lambda: self.api.get(POD_GROUP, group).get("status", {}).get("phase") == phase, f"{group} {phase}")

    @contextmanager
    def denying(self, pod, subresource, operation):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [subresource]}
        check = {"expression": f"!request.name.startsWith('{pod}')", "message": "not this one"}
        policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
        make(self, ADMISSION, "ValidatingAdmissionPolicy", self.name, spec=policy)
        binding = {"policyName": self.name, "validationActions": ["Deny"]}
        make(self, ADMISSION, "ValidatingAdmissionPolicyBinding", self.name, spec=binding)
        self.api.create(objects.pod(probe := f"{pod}-probe"))

        def is_enforced():
            path = self.api.path("Pod", probe, subresource=subresource.partition("/")[2])
            try:
                if operation == "CREATE":
                    self.api.request("POST", path, {"metadata": {"name": probe}, "target": {"name": "x"}}, dryRun="All")
                else:
                    self.api.request("PATCH", path, {}, "application/merge-patch+json", dryRun="All")
            except ApiError as error:
                return "not this one" in str(error)

        wait_for(is_enforced, "the policy")
        yield
        self.api.delete("ValidatingAdmissionPolicyBinding", self.name)


@pytest.fixture
def pool(shared_cluster, role, request):
    yield GangPool(shared_cluster, f"g{request.function.__code__.co_firstlineno}", NAME)
    assert "Traceback" not in role.output()
    assert "Cannot write a group" not in role.output()


def test_one_of_two_gangs_starts_and_the_other_is_told_the_numbers(pool):
    pool.nodes(4, "a", "a")
    one = pool.gang("one", 6)
    pool.wait_for_phase(one, "Scheduling")
    two = pool.gang("two", 6)
    assert wait_until_told(pool.cluster, f"{two}-0", "has room for 2")["reason"] == "Unschedulable"
    pool.wait_for_phase(two, "Pending")
    assert (len(pool.bound(one)), pool.bound(two)) == (6, [])
    wait_for(lambda: (events(pool, one), events(pool, two)) == ({"Scheduled"}, {"FailedScheduling"}))
    for phase, shown in (("Running", "Running"), ("Succeeded", "Finished")):
        for index in range(6):
            pool.api.patch("Pod", f"{one}-{index}", {"status": {"phase": phase}}, subresource="status")
        pool.wait_for_phase(one, shown)
    wait_for(lambda: len(pool.bound(two)) == 6)


def test_a_gang_preempts_a_whole_gang_in_one_rack_and_one_that_cannot_fit_preempts_nobody(pool):
    pool.nodes(2, "a", "a", "b")
    low = pool.gang("low", 4, rack="required")
    wait_for(lambda: len(pool.bound(low)) == 4)
    huge = pool.gang("huge", 5, rack="required", **pool.priority(100))
    wait_until_told(pool.cluster, f"{huge}-0", "needs room for 5 pods in one rack")
    assert pool.leaving() == set()
    high = pool.gang("high", 3, rack="required", **pool.priority(100))
    wait_for(
        lambda: len(pool.leaving()) == 4 and all(each["status"].get("nominatedNodeName") for each in pool.members(high))
    )
    rival = pool.gang("rival", 4)
    for name in pool.leaving():
        pool.api.delete("Pod", name)
    wait_for(lambda: len(pool.bound(high)) == 3)
    assert {pool.api.get("Node", node)["metadata"]["labels"][RACK] for node in pool.bound(high)} == {"a"}
    assert pool.bound(rival) == pool.bound(huge) == []


def test_a_gang_that_has_waited_keeps_later_pods_off_its_nodes(pool):
    pool.nodes(2, "a")
    wait_until_bound(pool.cluster, first := pool.single("first", 1))
    big = pool.gang("big", 2)
    wait_until_told(pool.cluster, f"{big}-0", "It has reserved")
    wait_until_told(pool.cluster, pool.single("later", 1), f"Reserved for the gang PodGroup default/{big}: 1 node")
    pool.api.delete("Pod", first)
    wait_for(lambda: len(pool.bound(big)) == 2)


def test_no_member_is_bound_if_one_cannot_be_prepared(pool):
    pool.nodes(2, "a")
    with pool.denying(f"{pool.name}-g-1", "pods/status", "UPDATE"):
        name = pool.gang("g", 2)
        wait_until_told(pool.cluster, f"{name}-0", "no pod of the gang was bound")
        assert pool.bound(name) == []
    wait_for(lambda: len(pool.bound(name)) == 2)


def test_after_a_failed_bind_the_room_is_kept_and_a_gang_that_stays_incomplete_is_released(pool, role):
    pool.nodes(3, "a")
    with pool.denying(f"{pool.name}-g-2", "pods/binding", "CREATE"):
        name = pool.gang("g", 3)
        wait_until_told(pool.cluster, f"{name}-2", "not this one")
        wait_until_told(pool.cluster, pool.single("rival", 1), "Reserved for the gang")
        wait_for(lambda: any("GangIncomplete" in str(pod["status"]) for pod in pool.members(name)))
        role.restart()
        wait_for(lambda: pool.leaving() == {f"{name}-0", f"{name}-1"})
    assert pool.api.get("Pod", f"{name}-1")["status"]["conditions"][0]["type"] == "DisruptionTarget"


@pytest.mark.modern
def test_a_gang_gets_its_dra_devices_all_or_none(pool):
    pool.nodes(1, "a")
    make(pool, DRA, "DeviceClass", pool.name, spec={})
    devices = [{"name": f"gpu-{n}"} for n in range(3)]
    where = {"nodeName": f"{pool.name}-a0", "pool": {"name": pool.name, "generation": 1, "resourceSliceCount": 1}}
    make(pool, DRA, "ResourceSlice", pool.name, spec={"driver": DRIVER, "devices": devices} | where)
    request = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": pool.name}}]}}
    make(pool, DRA, "ResourceClaimTemplate", pool.name, spec={"spec": request})
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": pool.name}]}
    one = pool.gang("one", 2, 0, **claims)
    wait_for(lambda: len(pool.bound(one)) == 2, timeout=45)
    two = pool.gang("two", 2, 0, **claims)
    wait_until_told(pool.cluster, f"{two}-0", "It has reserved")
    assert sum("allocation" in each.get("status", {}) for each in pool.api.list("ResourceClaim")) == 2

    # As a scheduler leaves it that has ended before the first bind.
    pod = pool.api.get("Pod", f"{two}-0")
    claim = pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    spare = next(each["name"] for each in devices if f"'{each['name']}'" not in str(pool.api.list("ResourceClaim")))
    device = {"request": "gpu", "driver": DRIVER, "pool": pool.name, "device": spare}
    consumer = {"resource": "pods", "name": f"{two}-0", "uid": pod["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [device]}}, "reservedFor": [consumer]}
    pool.api.patch("ResourceClaim", claim, {"status": status}, subresource="status")
    wait_for(lambda: "allocation" not in pool.api.get("ResourceClaim", claim).get("status", {}), timeout=45)


def test_a_gang_that_loses_a_node_is_released_though_its_pod_there_is_still_stored(pool):
    pool.nodes(1, "a", "a")
    name = pool.gang("g", 2)
    wait_for(lambda: len(pool.bound(name)) == 2)
    pool.api.delete("Node", pool.api.get("Pod", f"{name}-0")["spec"]["nodeName"])
    wait_for(lambda: pool.leaving() == {f"{name}-1"})
