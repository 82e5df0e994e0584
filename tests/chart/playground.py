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
import threading
from contextlib import suppress
from pathlib import Path

from tests.chart.site import site
from tests.lab import ControlPlane, Unavailable, namespaces, program, wait_for

ROOT = Path(__file__).parents[2]
HOME = Path(os.environ.get("KUBESTOW_LAB_HOME") or ROOT).absolute() / ".lab"
LOCK, LOG, ENV, SCRATCH = (HOME / name for name in ("lock", "log", "env", "scratch"))
WELCOME = f"""\
The lab is running. Try:

  . {shlex.quote(os.path.relpath(ENV))}
  kubectl get nodes,nodegroups,noderesourcetopologies
  kubectl stow plan --live examples/lab/train.yaml
  kubectl apply -f examples/lab/train.yaml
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
    # Made before the lab is entered, so it is in the machine's network.
    with (
        socket.create_server(("127.0.0.1", 0)) as door,
        ControlPlane(controllers=True) as cluster,
        site(cluster, least=2, patience="30s"),
    ):
        _write_environment(cluster, door.getsockname()[1])
        while True:
            threading.Thread(target=_relay, args=(door.accept()[0], cluster.port), daemon=True).start()


def _relay(client, port):
    """Bytes only: TLS and the login stay between kubectl and the API server."""

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        (answers := threading.Thread(target=pump, args=(server, client), daemon=True)).start()
        pump(client, server)
        answers.join()


def _write_environment(cluster, port):
    config = json.loads(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
    (HOME / "kubeconfig").write_text(json.dumps(config))
    (HOME / "bin").mkdir()
    ours = [Path(sys.executable).with_name(name) for name in ("kubestow", "kubectl-stow")]
    for path in (program("kubectl"), program("helm"), *ours):
        (HOME / "bin" / path.name).symlink_to(path)
    home = shlex.quote(str(HOME))
    draft = ENV.with_suffix(".new")
    draft.write_text(f'export KUBECONFIG={home}/kubeconfig KUBECACHEDIR={home}/cache PATH={home}/bin:"$PATH"\n')
    draft.rename(ENV)


if __name__ == "__main__":
    try:
        {"up": up, "down": down, "serve": serve}[sys.argv[1]]()
    except Unavailable as reason:
        sys.exit(f"The lab cannot run here: {reason}")
    except PermissionError as error:
        sys.exit(f"{error.filename}: {error.strerror}; the lab needs root")
