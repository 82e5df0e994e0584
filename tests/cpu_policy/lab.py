"""The roles as they are deployed, with no rights but the shipped ones."""

import json

from kubestow.api import crane
from tests.agent import support as agent
from tests.cpu_policy.support import annotations, configuration
from tests.lab import BUSYBOX, objects
from tests.scheduler.support import install_roles


def install(cluster):
    """The cluster also gets `plugin`, the flag that switches the plugin on, and the login `enforcer`."""
    agent.install(cluster)
    install_roles(cluster)
    for each in agent.documents("enforcer/rbac.yaml"):
        cluster.api.create(each)
    cluster.logins["enforcer"] = cluster.kubeconfig_for("kubestow-enforcer", agent.NAMESPACE)
    (file := cluster.scratch("plugin.json")).write_text(json.dumps(configuration()))
    cluster.plugin = f"--scheduler-config={file}"
    return cluster


def annotated(name, cpus, policy=None, *, command=None, **spec):
    """It has no memory limit, so it is not Guaranteed: a policy must not need that."""
    container = objects.container({"cpu": cpus}, image=BUSYBOX, command=command)
    pod = objects.pod(name, containers=[container], hostNetwork=True, **spec)
    pod["metadata"]["annotations"] = annotations(policy)
    return pod


def result_of(cluster, name):
    return cluster.api.get("Pod", name)["metadata"].get("annotations", {}).get(crane.RESULT)


def events(cluster, name):
    """The messages about a pod, by reason."""
    return {
        each["reason"]: each["message"] for each in cluster.api.list("Event") if each["involvedObject"]["name"] == name
    }
