"""The autoscaler's process against the stand-in for AWS, with a real kubelet for each instance."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.autoscaler.aws.account import DISCOVERY, NO_CAPACITY, Account, node_config
from tests.autoscaler.cloud import GPU, TAINT
from tests.autoscaler.support import Autoscaler, delete_deployment, deployment, opt_in, running, status_of
from tests.lab import Hardware, Kubelet, pinning, size

pytestmark = pytest.mark.lab
P4D = Hardware.uniform(2, cores=24, threads=2, memory_gib=561)


class AwsCloud:
    """`deleted` tells of each instance that went whether its node was tainted, and which pods were still on it."""

    flags = ["--cloud-provider=aws", f"--node-group-auto-discovery={DISCOVERY}"]

    def __init__(self, cluster, account):
        self.cluster, self.api, self.account, self.deleted = cluster, cluster.api, account, []
        self._stopping, self._pool, self._booted = threading.Event(), ThreadPoolExecutor(8), {}
        account.launched, account.ended, account.ending_seconds = self._launched, self._ended, 1

    def id(self, name):
        return name

    def __enter__(self):
        self._running = self._pool.submit(self._run)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._running.result()
        for each in self._booted.values():
            each.result().close()
        self._pool.shutdown()

    def _run(self):
        while not self._stopping.wait(0.2):
            self.account.step()

    def _launched(self, group, id):
        self._booted[id] = self._pool.submit(self._boot, id, group.instances[id])

    def _boot(self, id, zone):
        labels = {"node.kubernetes.io/instance-type": "p4d.24xlarge", "topology.kubernetes.io/zone": zone}
        machine = Kubelet(self.cluster, id, P4D, pinning(), labels=labels, flags=[f"--provider-id=aws:///{zone}/{id}"])
        machine.kubestow("agent", "--no-devices", "--listen=", "--namespace=kubestow")
        machine.start(wait=False)  # the lab's probe is a pod that fills the node
        machine.process.wait_for(machine.node)
        machine.device_plugin(GPU, {f"gpu{number}": number // 4 for number in range(8)})
        return machine

    def _ended(self, group, id):
        taints = self.api.get("Node", id)["spec"].get("taints", [])
        pods = self.api.list("Pod", "default", fieldSelector=f"spec.nodeName={id}")
        self.deleted.append({"tainted": any(each["key"] == TAINT for each in taints), "pods": pods})
        self._booted.pop(id).result().close()
        self.api.delete("Node", id)

    def pinned_cpus(self):
        """How many CPUs each container has to itself, as the kubelets record it."""
        states = [each.result().checkpoint("cpu") for each in self._booted.values()]
        lists = [cpus for state in states for pod in state.get("entries", {}).values() for cpus in pod.values()]
        spans = ([part.split("-") for part in each.split(",")] for each in lists)
        return [sum(int(span[-1]) - int(span[0]) + 1 for span in each) for each in spans]


def test_from_zero_past_a_group_that_is_out_of_stock_to_pinned_gpu_pods_and_back_to_zero(world):
    # By its totals a node holds three of these pods, and by its NUMA nodes two.
    api, replicas, nodes = world.api, size(3, 5), size(2, 3)
    limits = {"cpu": 28, "memory": "1Gi", GPU: 2}
    work = deployment("train", replicas, limits, schedulerName="kubestow", terminationGracePeriodSeconds=1)
    with Account() as account, AwsCloud(world, account) as cloud:
        cheap = account.add("cheap", account.launch_template("g6.48xlarge", UserData=node_config(pinning())), stock=0)
        launch = account.launch_template("p4d.24xlarge", UserData=node_config(pinning()))
        dear = account.add("dear", launch, tags=account.manage("lab-gpu"), launch_seconds=size(1, 30))
        account.faults["DescribeAutoScalingGroups"] += [None, "throttled", "throttled"]
        account.faults["SetDesiredCapacity"] += ["throttled"]
        account.faults["TerminateInstanceInAutoScalingGroup"] += ["lost"]
        scheduler = world.kubestow("scheduler", "--listen=", "--leader-elect=false", "--missing-topology=wait")
        with scheduler, Autoscaler(cloud) as autoscaler:
            for name in ("cheap", "dear"):
                opt_in(cloud, name)
            autoscaler.wait_for(lambda: {status_of(cloud, name)["state"] for name in ("cheap", "dear")} == {"Ready"})
            api.create(work)
            autoscaler.wait_for(lambda: len(running(api, "train")) == replicas, timeout=400)
            assert len(api.list("Pod", "default")) == replicas, "a kubelet has rejected a pod"
            assert cloud.pinned_cpus() == [28] * replicas
            assert NO_CAPACITY in status_of(cloud, "cheap")["backOff"]["reason"]
            assert (cheap.desired, cheap.made, dear.made) == (0, 0, nodes)
            assert f"group dear from 0 to {nodes}" in autoscaler.process.output(), "the layout was not known from zero"

            api.patch("NodeGroup", "dear", {"spec": {"scaleDown": True}})
            delete_deployment(api, "train")
            autoscaler.wait_for(lambda: (dear.desired, dear.instances) == (0, {}), timeout=400)
            assert cloud.deleted == [{"tainted": True, "pods": []}] * nodes
            assert (dear.made, dear.chosen, account.calls["TerminateInstanceInAutoScalingGroup"]) == (nodes, [], nodes)
            assert not any(account.faults.values())
