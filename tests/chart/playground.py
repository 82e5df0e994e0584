"""`make lab` and `make lab-down`: the chart's cluster, left running for a person to try."""

import fcntl
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from tests.chart.site import ROLES, site
from tests.lab import ControlPlane, Unavailable, chart, namespaces, program, wait_for
from tests.lab.relay import relaying

ROOT = Path(__file__).parents[2]
HOME = Path(os.environ.get("KUBESTOW_LAB_HOME") or ROOT).absolute() / ".lab"
LOCK, LOG, ENV, SCRATCH = (HOME / name for name in ("lock", "log", "env", "scratch"))
WELCOME = f"""\
The lab is running. Try:

  . {shlex.quote(os.path.relpath(ENV))}
  kubectl get nodes,nodegroups,noderesourcetopologies
  kubectl stow plan --live examples/lab/train.yaml
  kubectl apply -f examples/lab/train.yaml
  curl $AUTOSCALER_URL/status
  curl $SCHEDULER_URL/metrics
  kubectl get pods -o wide --watch

`make lab-down` stops it and cleans up."""


def _owner():
    """The id of the process that runs the lab. Its lock ends with it, so a stale id is never believed."""
    with suppress(FileNotFoundError), LOCK.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(wait_for(LOCK.read_text))
    return None


def up():
    if _owner():
        wait_for(lambda: ENV.exists() or not _owner(), "the lab that is starting", timeout=600, interval=0.5)
    if not _owner():
        _start()
    print(WELCOME)


def _start():
    namespaces.require()
    for name in ("kubectl", "helm", "ip"):
        program(name)
    down()
    HOME.mkdir(mode=0o700)
    print("Starting a control plane, three machines and the chart's roles", file=sys.stderr)
    with LOG.open("w") as log, LOCK.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [sys.executable, "-m", __spec__.name, "serve"]
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "pass_fds": [lock.fileno()]}
        server = subprocess.Popen(command, cwd=ROOT, start_new_session=True, **streams)
        lock.write(str(server.pid))
    try:
        wait_for(lambda: ENV.exists() or server.poll() is not None, "the lab", timeout=600, interval=0.2)
    except BaseException:
        down()
        raise
    if server.poll() is not None:
        sys.exit(f"{LOG.read_text()[-3000:]}\nThe lab did not start. `make lab-down` cleans up.")


def down():
    if owner := _owner():
        os.kill(owner, signal.SIGTERM)
        try:
            wait_for(lambda: not _owner(), "the lab to stop", timeout=60)
        except TimeoutError:
            os.kill(owner, signal.SIGKILL)
            wait_for(lambda: not _owner(), "the lab to be killed")
    for folder in (SCRATCH.resolve(), HOME):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)


def serve():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # One folder for all, which `down` finds even after a kill. Not in the checkout, whose path may not fit a socket's.
    tempfile.tempdir = tempfile.mkdtemp(prefix="kubestow-lab-")
    SCRATCH.symlink_to(tempfile.tempdir)
    with ExitStack() as stack:
        # Made before the lab is entered, so they are in the machine's network.
        doors = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in ("api", *ROLES)}
        cluster = stack.enter_context(ControlPlane(controllers=True))
        stack.enter_context(site(cluster, least=2, patience="30s"))
        stack.enter_context(relaying(doors["api"], lambda: ("127.0.0.1", cluster.port)))
        for role in ROLES:
            stack.enter_context(relaying(doors[role], partial(_address_of, cluster, role)))
        _write_environment(cluster, {name: door.getsockname()[1] for name, door in doors.items()})
        while True:
            signal.pause()


def _address_of(cluster, role):
    """Of the role's pod as it is now; for the agent, on the first node by name."""
    selectors = {"labelSelector": f"app.kubernetes.io/component={role}", "fieldSelector": "status.phase=Running"}
    pods = sorted(cluster.api.list("Pod", chart.NAMESPACE, **selectors), key=lambda pod: pod["spec"]["nodeName"])
    return (pods[0]["status"]["podIP"], 8080) if pods else None


def _write_environment(cluster, ports):
    config = json.loads(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{ports['api']}"
    (HOME / "kubeconfig").write_text(json.dumps(config))
    (HOME / "bin").mkdir()
    ours = [Path(sys.executable).with_name(name) for name in ("kubestow", "kubectl-stow")]
    for path in (program("kubectl"), program("helm"), *ours):
        (HOME / "bin" / path.name).symlink_to(path)
    home = shlex.quote(str(HOME))
    draft = ENV.with_suffix(".new")
    urls = "".join(f"export {role.upper()}_URL=http://127.0.0.1:{ports[role]}\n" for role in ROLES)
    draft.write_text(f'export KUBECONFIG={home}/kubeconfig KUBECACHEDIR={home}/cache PATH={home}/bin:"$PATH"\n{urls}')
    draft.rename(ENV)


if __name__ == "__main__":
    try:
        {"up": up, "down": down, "serve": serve}[sys.argv[1]]()
    except Unavailable as reason:
        sys.exit(f"The lab cannot run here: {reason}")
    except PermissionError as error:
        sys.exit(f"{error.filename}: {error.strerror}; the lab needs root")
