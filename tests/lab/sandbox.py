"""Processes that share private mounts, and that all end when their owner does."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.lab import namespaces
from tests.lab.programs import program
from tests.lab.waiting import wait_for

KUBESTOW = [sys.executable, "-m", "kubestow"]

# The first process reaps orphans and lives until our end of its input closes; the kernel then kills the rest.
_FIRST = "trap '' CHLD; echo; exec cat"
_ports = itertools.count(20000)


def free_port():
    """A port that nothing in the lab's network has: that network is this process's own, so counting is enough."""
    return next(_ports)


class Ended(Exception):
    """A process ended while it was waited on."""


class Process:
    """A program in a sandbox. Its standard output and error go to the file `log`, across restarts."""

    def __init__(self, sandbox, command, log, env):
        self.sandbox, self.command, self.log, self.env = sandbox, command, log, env
        self.popen = None

    @property
    def pid(self):
        """As seen from outside the sandbox."""
        return self.popen.pid

    @property
    def running(self):
        return self.popen is not None and self.popen.poll() is None

    def start(self):
        if not self.running:
            with self.log.open("ab") as log:
                self.popen = self.sandbox.popen(*self.command, env=self.env, stdout=log, stderr=log)
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, timeout=120):
        return self.popen.wait(timeout)

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def restart(self):
        self.kill()
        return self.start()

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, condition, what=None, **options):
        """Like `wait_for`, but fails at once if this process ends, and shows the end of its log."""

        def check():
            if not self.running:
                raise Ended(f"{self.log.stem} ended with status {self.popen.returncode}")
            return condition()

        try:
            return wait_for(check, what or condition.__qualname__, **options)
        except (Ended, TimeoutError) as error:
            error.add_note(self.output()[-4000:])
            raise

    def peak_memory(self):
        """The most resident memory that it has had, in bytes."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])

    def cpu_seconds(self):
        """User and system time of all its threads, which other work on the machine does not add to."""
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Sandbox:
    """Mount, host-name and process namespaces in the lab's network, with a scratch `directory`."""

    open = []

    def __init__(self):
        namespaces.require()
        self.env = {}
        self.processes = []
        self._children = []
        self._names = itertools.count()
        self._lock = threading.Lock()
        self._closed = False
        self.cleanup = ExitStack()
        ip = program("ip")
        self.directory = Path(tempfile.mkdtemp(prefix="kubestow-lab-"))
        unshare = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with namespaces.inside():
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            self._holder = subprocess.Popen(
                [*unshare, "bash", "-c", _FIRST], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        self._holder.stdout.readline()
        self._pids = os.open(f"/proc/{self._holder.pid}/ns/pid_for_children", os.O_RDONLY)
        Sandbox.open.append(self)

    def path(self, inner):
        """Where a path of the sandbox is found from outside."""
        return Path(f"/proc/{self._holder.pid}/root{inner}")

    def scratch(self, name):
        """A new path in the scratch directory, the same inside and outside."""
        return self.directory / f"{next(self._names)}-{name}"

    def popen(self, *command, env=None, **options):
        """Start a command in an empty directory of its own, since a kubelet may delete what it finds there."""
        directory = self.scratch("cwd")
        directory.mkdir()
        enter = ["nsenter", f"--target={self._holder.pid}", "--mount", "--uts", "env", f"--chdir={directory}"]
        options.setdefault("stdin", subprocess.DEVNULL)
        # Joining the process namespace here saves nsenter a fork, so signals reach the command itself.
        with self._lock:
            if self._closed:
                raise RuntimeError("the sandbox is closed")
            with namespaces.inside(), namespaces.joined("pid_for_children", self._pids):
                child = subprocess.Popen(
                    [*enter, *map(str, command)], env=self._environment(env), start_new_session=True, **options
                )
            self._children.append(child)
        return child

    def _environment(self, extra):
        # The lab must never pick up a real cluster, or a proxy, from the environment that it was started in.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("KUBERNETES_", "KUBECONFIG")) and not name.lower().endswith("_proxy")
        }
        own = {"KUBECONFIG": self.directory / "no-kubeconfig", "KUBECACHEDIR": self.directory / "kubectl-cache"}
        merged = inherited | own | self.env | (extra or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    def run(self, *command, env=None, input="", check=True, timeout=120):
        """Run a command to its end, and return the CompletedProcess, with its output as text."""
        pipe = subprocess.PIPE
        child = self.popen(*command, env=env, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        stdout, stderr = child.communicate(input, timeout)
        if check and child.returncode:
            raise RuntimeError(f"{command} ended with status {child.returncode}\n{stdout}{stderr}")
        return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)

    def spawn(self, *command, env=None, name=None):
        """Start a long-running command."""
        process = Process(self, command, self.scratch(f"{name or Path(command[0]).name}.log"), env)
        self.processes.append(process)
        return process.start()

    def kubestow(self, *arguments, env=None):
        """Start a long-running `kubestow` command. For a short one, use `run(*KUBESTOW, ...)`."""
        return self.spawn(*KUBESTOW, *arguments, env=env, name=f"kubestow-{arguments[0]}")

    def close(self):
        if self._closed:
            return
        try:
            self.cleanup.close()
        finally:
            with self._lock:
                self._closed = True
            Sandbox.open.remove(self)
            self._holder.stdin.close()
            self._holder.stdout.close()
            for child in self._children:
                child.kill()
                child.wait()
            self._holder.wait()
            os.close(self._pids)
            shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        self.cleanup.enter_context(namespaces.visit())
        return self

    def __exit__(self, *_):
        self.close()
