"""Installs the Helm chart, and runs its containers from the image or, which is quicker, as processes."""

import ipaddress
import itertools
import json
import shlex
import threading
from datetime import UTC, datetime
from pathlib import Path

from tests.lab import image
from tests.lab.programs import program
from tests.lab.sandbox import KUBESTOW
from tests.lab.stand_in_runtime import CONTAINER, RUNNING

CHART = Path(__file__).parents[2] / "deploy/chart"
NAMESPACE = "kubestow"
SCHEDULER_IMAGE = "lab.invalid/kube-scheduler:lab"
IMAGE = {"repository": image.REPOSITORY, "tag": image.TAG, "pullPolicy": "Never"}
# A machine's own folders. A container sees no more of them than it mounts.
_PRIVATE = ("/var/lib/", "/var/run/", "/run/")
_addresses = itertools.count(int(ipaddress.ip_address("127.1.0.1")))


def install(cluster, values=None, *flags, namespace=NAMESPACE):
    """Install the release, or give it these values."""
    command = ["upgrade", "--install", "kubestow", CHART, f"--namespace={namespace}", "--create-namespace"]
    return cluster.run(program("helm"), *command, "--values=-", *flags, input=json.dumps(values or {}), timeout=300)


def load_images(machine):
    """Lets a machine with containerd run the chart's pods, given the values `{"image": IMAGE}`."""
    machine.runtime.add_pod_network()
    machine.runtime.load(image.archive())
    machine.runtime.load_program(SCHEDULER_IMAGE, image.base(), machine.cluster.program("kube-scheduler"))


class Containers:
    """Runs the chart's containers on a machine whose kubelet has not started yet.

    Each has the pod's arguments, capabilities and `hostPID`, and the kubelet's environment and mounts, the token
    among them. The kubelet probes it. Its user, seccomp profile, root file system and limits are not applied.
    """

    def __init__(self, machine):
        self._machine, self._closing, self._threads = machine, threading.Event(), []
        machine.runtime.pod_address = lambda: str(ipaddress.ip_address(next(_addresses)))
        machine.runtime.on_start = self._start
        machine.cleanup.callback(self._close)

    def _start(self, container, pod):
        if pod.get("metadata", {}).get("labels", {}).get("app.kubernetes.io/name") != "kubestow":
            return
        [spec] = [each for each in pod["spec"]["containers"] if each["name"] == container.config.labels[CONTAINER]]
        # All pods share one network, so each must keep to its own address.
        address, cluster = self._machine.runtime.address_of(container), self._machine.cluster
        if spec["image"] == SCHEDULER_IMAGE:
            command = [cluster.program(*spec["command"]), *spec["args"], f"--bind-address={address}"]
        else:
            command = [*KUBESTOW, *spec["args"], f"--listen={address}:8080"]
        env = {"KUBECONFIG": None, "NODE_NAME": None, "HOME": "/nonexistent"}
        env |= {each.key: each.value for each in container.config.envs}
        env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": cluster.port}
        own_pids = [] if pod["spec"].get("hostPID") else ["--pid", "--mount-proc"]
        process = self._machine.spawn(
            *["unshare", "--mount", *own_pids, "--kill-child=TERM"],
            *["sh", "-ec", self._mounting(container.config.mounts), "sh"],
            *_confining(spec["securityContext"]),
            *command,
            env=env,
            name=f"{pod['metadata']['name']}-{spec['name']}",
        )
        self._threads.append(thread := threading.Thread(target=self._follow, args=(container, process), daemon=True))
        thread.start()

    def _mounting(self, mounts):
        """A script. The sources are set aside first, since they are in the folders that get covered."""
        aside, placed = [], []
        for mount in sorted(mounts, key=lambda each: each.container_path):
            if mount.container_path.startswith(_PRIVATE) and self._machine.path(mount.host_path).is_dir():
                (stage := self._machine.scratch("mount")).mkdir()
                aside.append(["mount", "--rbind", mount.host_path, str(stage)])
                placed += [["mkdir", "-p", mount.container_path], ["mount", "--move", str(stage), mount.container_path]]
                placed += [["mount", "-o", "remount,bind,ro", mount.container_path]] * mount.readonly
        covered = [["mount", "-t", "tmpfs", "tmpfs", path] for path in ("/var/lib", "/run")]
        return "\n".join([*map(shlex.join, aside + covered + placed), 'exec "$@"'])

    def _follow(self, container, process):
        """Copy its output to where `kubectl logs` reads, and end the process and the container together."""
        with process.log.open() as output, self._machine.path(container.status.log_path).open("a", buffering=1) as log:
            while not self._closing.wait(0.2):
                over = not process.running or container.status.state != RUNNING
                for line in output.readlines():
                    log.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ} stdout F {line.rstrip()}\n")
                if over:
                    process.kill()
                    container.exit(process.popen.returncode)
                    return

    def _close(self):
        self._closing.set()
        for thread in self._threads:
            thread.join()


def _confining(security):
    if security.get("privileged"):
        return []
    kept = [each.lower() for each in security["capabilities"].get("add", ())]
    kept += ["dac_read_search"] * bool(security["runAsUser"])  # it stays root, and the token is that user's
    added = "".join(f",+{each}" for each in kept)
    return ["setpriv", "--pdeathsig=keep", "--no-new-privs", "--inh-caps=-all", f"--bounding-set=-all{added}"]
