"""Gangs and ProvisioningRequests, with kubestow's scheduler and real kubelets in two racks."""

import pytest

from tests.agent.support import documents
from tests.autoscaler.cloud import GPU, Group, GrpcCloud
from tests.autoscaler.provisioning import (
    ATOMIC,
    CHECK,
    CONSUMES,
    deciding_condition,
    pod_template,
    request,
    request_definition,
)
from tests.autoscaler.support import Autoscaler, install, opt_in, status_of
from tests.lab import ControlPlane, Hardware, Kubelet, objects, pinning
from tests.scheduler.gang_support import RACK, join, pod_group
from tests.scheduler.support import NAME

pytestmark = pytest.mark.lab
HALF_A_NODE = {"cpu": 3, "memory": "1Gi", GPU: 2}
SPEC = {"schedulerName": NAME, "terminationGracePeriodSeconds": 1}


@pytest.fixture
def racks():
    """Two groups at size zero. A node has two NUMA nodes, each with two GPUs."""

    def boot(group, name):
        labels, flags = {"pool": group.name, RACK: group.name}, [f"--provider-id=lab://{name}"]
        machine = Kubelet(cluster, name, Hardware.uniform(2, cores=4), pinning(), labels=labels, flags=flags)
        machine.kubestow("agent", "--no-devices", "--listen=", "--namespace=kubestow")
        machine.start(wait=False)
        machine.process.wait_for(machine.node)
        machine.device_plugin(GPU, {"gpu0": 0, "gpu1": 0, "gpu2": 1, "gpu3": 1})
        return machine

    with ControlPlane() as cluster:
        install(cluster)
        for each in [*documents("crds/podgroups*"), request_definition()]:
            cluster.api.create(each)
        cluster.kubestow("scheduler", "--listen=", "--leader-elect=false")
        groups = [Group(name, {"cpu": "7", "memory": "30Gi", GPU: "4"}, most=2) for name in ("r1", "r2")]
        with GrpcCloud(cluster, groups, boot) as cloud:
            for cost, group in enumerate(groups, 1):
                opt_in(cloud, group.name, hourlyCost=cost, nodeSelector={RACK: group.name})
            yield cloud


def nodes_of(api, prefix):
    pods = api.list("Pod", "default", fieldSelector="status.phase=Running")
    running = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return [pod["spec"]["nodeName"] for pod in running if pod["metadata"]["name"].startswith(prefix)]


def test_a_gang_and_a_provisioning_request_each_get_their_nodes_in_one_scale_up(racks):
    cloud, api, steps = racks, racks.api, []
    cloud.after_call = steps.append

    def start_gang(name, count, **spec):
        api.create(pod_group(name, count))
        for index in range(count):
            api.create(join(objects.pod(f"{name}-{index}", HALF_A_NODE, **SPEC, **spec), name, "required"))

    def reaches(name, kind, reason):
        def found():
            return deciding_condition(api.get("ProvisioningRequest", name))

        autoscaler.wait_for(lambda: found()[:2] == (kind, reason), f"{name}: {kind} {reason}", timeout=200)
        return found()[2]

    with Autoscaler(cloud, "--enable-provisioning-requests", "--provisioning-request-booking-time=1h") as autoscaler:
        autoscaler.wait_for(lambda: status_of(cloud, "r2")["state"] == "Ready")
        start_gang("fits", 4)
        autoscaler.wait_for(lambda: len(nodes_of(api, "fits")) == 4, "the gang", timeout=200)
        assert (cloud.sizes(), len(steps)) == ({"r1": (2, 2), "r2": (0, 0)}, 1)

        # Both racks together would hold it, and so would one more node in a rack.
        api.create(
            {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "p"}, "value": 9}
        )
        start_gang("large", 5, priorityClassName="p")
        autoscaler.wait_for(lambda: [state for state, _ in autoscaler.waits()] == ["NoPlace"] * 5)
        autoscaler.let_pass(3)
        assert (len(nodes_of(api, "fits")), len(steps)) == (4, 1)
        for index in range(5):
            api.delete("Pod", f"large-{index}")

        api.create(pod_template("half", HALF_A_NODE, **SPEC))
        api.create(request("check", CHECK, {"half": 1}, noRetry="true"))
        api.create(request("many", ATOMIC, {"half": 5}))
        api.create(request("other", "queued-provisioning.gke.io", {"half": 1}))
        reaches("check", "Failed", "CapacityIsNotFound")
        reaches("many", "Accepted", "CapacityIsNotFound")
        assert len(steps) == 1
        api.delete("ProvisioningRequest", "many")

        api.create(request("job", ATOMIC, {"half": 2}))
        reaches("job", "Accepted", "WaitingForNodes")
        autoscaler.process.restart()
        assert "r2-" in reaches("job", "Provisioned", "CapacityIsFound")
        api.create(request("late", CHECK, {"half": 1}))
        reaches("late", "Accepted", "CapacityIsNotFound")
        for index in range(2):
            pod = objects.pod(f"job-{index}", HALF_A_NODE, **SPEC)
            pod["metadata"]["annotations"] = {CONSUMES: "job"}
            api.create(pod)
        reaches("job", "BookingExpired", "CapacityBookingConsumed")
        autoscaler.wait_for(lambda: len(nodes_of(api, "job")) == 2, "the request's pods")
        assert (cloud.sizes(), len(steps)) == ({"r1": (2, 2), "r2": (1, 1)}, 2)
        assert not api.list("Pod", "default", fieldSelector="status.phase=Failed"), "a kubelet has rejected a pod"

        api.delete("Pod", "job-0")
        reaches("late", "Provisioned", "CapacityIsFound")
        with cloud.lock:
            group = cloud.groups["r2"]
            group.target = 0
            cloud.stop(group, group.machines[0])
        reaches("late", "CapacityRevoked", "NodesDeleted")
        assert "status" not in api.get("ProvisioningRequest", "other")
