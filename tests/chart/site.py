"""A small cluster with every role installed from the chart, and a cloud that sells GPU machines."""

import json
from contextlib import contextmanager

from tests.agent.support import GPU, GUARDED, add_confidential_devices
from tests.autoscaler.cloud import CAPI_KINDS, CapiCloud, Group, definition
from tests.autoscaler.support import opt_in
from tests.lab import Hardware, Kubelet, chart, pinning, wait_for

SYSTEM = "system"
GROUP = "gpu"
ROLES = ["agent", "autoscaler", "extender", "scheduler"]


def machine(cluster, name, hardware, configuration, **options):
    """One that runs the chart's containers: as processes on made-up `hardware`, or without that from the image."""
    made = Kubelet(cluster, name, hardware, GUARDED | configuration, containerd=not hardware, **options)
    if hardware:
        chart.Containers(made)
    else:
        add_confidential_devices(made)
        chart.load_images(made)
    made.start(wait=False)  # the lab's probe is a pod that fills the node, for which another would be bought
    made.process.wait_for(made.node)
    return made


def _values(cloud, patience):
    place = {"nodeSelector": {"kubernetes.io/hostname": SYSTEM}}
    binding = place | {"enabled": True, "args": ["--missing-topology=wait"]}
    waits = [f"--scale-down-unneeded-time={patience}", f"--scale-down-delay-after-add={patience}"]
    waits += ["--scan-interval=1s", "--learn-after=1s", "--node-delete-delay-after-taint=1s"]
    return {
        "image": chart.IMAGE,
        "scheduler": binding,
        "extender": binding | {"kubeScheduler": {"image": chart.SCHEDULER_IMAGE}},
        "autoscaler": place | {"enabled": True, "args": waits, "cloudProvider": cloud.name} | _secret(cloud),
    }


def _secret(cloud):
    if isinstance(cloud, CapiCloud):
        return {}
    metadata = {"name": "cloud", "namespace": chart.NAMESPACE}
    content = {"config": json.dumps(cloud.config)}
    cloud.api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": content})
    return {"cloudSecret": "cloud"}


def ready_pods(cluster):
    """The role and node of each of the chart's pods that passes its probes. None may have been restarted."""
    pods = cluster.api.list("Pod", chart.NAMESPACE)
    for pod in pods:
        for each in pod["status"].get("containerStatuses", ()):
            if each["restartCount"]:
                logs = ["logs", f"-n={chart.NAMESPACE}", pod["metadata"]["name"], each["name"], "--previous"]
                raise RuntimeError(f"{each['name']} has failed:\n{cluster.kubectl(*logs, check=False).stdout}")
    return sorted(
        (pod["metadata"]["labels"]["app.kubernetes.io/component"], pod["spec"]["nodeName"])
        for pod in pods
        if any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", ()))
    )


@contextmanager
def site(cluster, *, least, patience, front=CapiCloud, from_image=False):
    """Yields the cloud, with `least` GPU machines: 2 NUMA nodes of 8 CPUs and 2 GPUs. `cluster` needs controllers.

    The cloud's `system` is the machine of the other roles. With `from_image`, it runs them under containerd.
    """

    def boot(group, name):
        identity = {"labels": {"pool": GROUP}, "flags": [f"--provider-id=lab://{name}"]}
        made = machine(cluster, name, Hardware.uniform(2, cores=8), pinning(), **identity)
        made.device_plugin(GPU, {f"gpu{n}": n // 2 for n in range(4)})
        return made

    cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": chart.NAMESPACE}})
    for kind in CAPI_KINDS:
        cluster.api.create(definition(kind))
    cluster.scheduler()
    system = machine(cluster, SYSTEM, None if from_image else Hardware.uniform(1, cores=4), {})
    group = Group(GROUP, {"cpu": "15", "memory": "30Gi", GPU: "4"}, least=least, most=4, target=least)
    with front(cluster, [group], boot) as cloud:
        cloud.system = system
        chart.install(cluster, _values(cloud, patience))
        opt_in(cloud, GROUP, scaleDown=True, hourlyCost=12)

        def complete():
            gpus = sum(int(node["status"]["allocatable"].get(GPU, 0)) for node in cluster.api.list("Node"))
            return len(ready_pods(cluster)) == 4 + least and gpus == 4 * least

        wait_for(complete, "the chart's pods and the machines to be ready", timeout=240, interval=0.5)
        yield cloud
