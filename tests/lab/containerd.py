"""Real containerd, with an image made from the machine's static busybox."""

import io
import json
import os
import platform
import socket
import tarfile
from hashlib import sha256

from tests.lab import cgroups
from tests.lab.programs import program
from tests.lab.relay import relaying

BUSYBOX = "lab.invalid/busybox:1"
APPLETS = ["cat", "echo", "env", "grep", "ls", "sh", "sleep", "stat", "test", "touch", "true"]
CONFIGURATION = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
enable_cdi = true
cdi_spec_dirs = ["/var/run/cdi"]
containerd.snapshotter = "native"
cni.conf_dir = "/run/cni"
cni.bin_dir = "/run/cni-plugins"
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.nri.v1.nri"]
disable = false
plugin_path = "/run/nri-plugins"
plugin_config_path = "/run/nri-plugins"
"""
# It only has to exist for the node to be ready: pods use the host's network.
NETWORK = {"cniVersion": "0.3.1", "name": "none", "plugins": [{"type": "loopback"}]}
POD_NETWORK = NETWORK | {
    "plugins": [
        {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}
    ]
}


class Containerd:
    """It has the image BUSYBOX, whose own command sleeps. Until `add_pod_network`, pods need `hostNetwork: true`."""

    socket = "/run/containerd/containerd.sock"

    def __init__(self, machine):
        self._machine = machine
        configuration, image = machine.scratch("containerd.toml"), machine.scratch("busybox.tar")
        configuration.write_text(CONFIGURATION)
        image.write_bytes(_busybox())
        machine.path("/run/cni").mkdir()
        machine.path("/run/cni/none.conflist").write_text(json.dumps(NETWORK))
        machine.cleanup.enter_context(cgroups.private(machine))
        machine.run("mount", "--make-rshared", "/")  # Only within the machine; mount propagation needs it.
        # It looks for its shim and for runc on the PATH.
        path = [*(str(program(name).parent) for name in ("containerd", "runc")), os.environ["PATH"]]
        self.process = machine.spawn(
            program("containerd"), f"--config={configuration}", env={"PATH": os.pathsep.join(path)}
        )
        machine.cleanup.callback(self._remove_containers)
        self.process.wait_for(machine.path(self.socket).exists, "containerd")
        self.load(image)
        # The CRI half starts later than the socket, and labels the images that it has seen.
        self.process.wait_for(lambda: "io.cri-containerd.image" in self.ctr("images", "list").stdout, "the image")

    def load(self, archive):
        self.ctr("images", "import", "--snapshotter=native", archive, timeout=600)

    def load_program(self, name, base, path):
        """An image of a root file system, given as a tar file, and one program more."""
        layers = [base.read_bytes(), _archive({f"opt/{path.name}": path.read_bytes()})]
        (archive := self._machine.scratch("image.tar")).write_bytes(_image(name, layers, [path.name]))
        self.load(archive)

    def add_pod_network(self):
        """Pods get addresses in the lab's network, and reach the API server at its Service's. For one machine only."""
        machine, cluster = self._machine, self._machine.cluster
        machine.path("/run/cni-plugins").symlink_to(program("ptp").parent)
        machine.path("/run/cni/none.conflist").write_text(json.dumps(POD_NETWORK))
        machine.run(program("ip"), "address", "replace", f"{cluster.service_address}/32", "dev", "lo")
        door = machine.cleanup.enter_context(socket.create_server((cluster.service_address, 443)))
        machine.cleanup.enter_context(relaying(door, lambda: ("127.0.0.1", cluster.port)))

    def ctr(self, *arguments, **options):
        return self._machine.run(program("ctr"), "--namespace=k8s.io", *arguments, **options)

    def _remove_containers(self):
        """So that their cgroups, which would outlive the sandbox, can be removed."""
        if self._machine.process:
            self._machine.process.kill()
        self.process.kill()
        for state in self._machine.path("/run/containerd/runc/k8s.io").glob("*"):
            delete = [program("runc"), "--root=/run/containerd/runc/k8s.io", "delete", "--force", state.name]
            self._machine.run(*delete, check=False)


def _archive(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


def _busybox():
    layer = _archive({"bin/busybox": program("busybox").read_bytes()}, [(f"bin/{name}", "busybox") for name in APPLETS])
    return _image(BUSYBOX, [layer], ["sh", "-c", "trap exit TERM; sleep 86400 & wait"])


def _image(name, layers, command):
    configuration = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Cmd": command, "Env": ["PATH=/bin:/opt"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}" for layer in layers]},
    }
    files = {f"{number}.tar": layer for number, layer in enumerate(layers)}
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": list(files)}]
    documents = {"config.json": configuration, "manifest.json": manifest}
    return _archive(files | {file: json.dumps(each).encode() for file, each in documents.items()})
