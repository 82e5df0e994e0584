"""Programs of Debian 13, unpacked into the lab's cache. They run on Debian 12 too, whose own are left alone."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.lab.namespaces import Unavailable, outside

MIRROR = "http://deb.debian.org/debian"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def unpack(package, prefix):
    """apt-get gets lists and a cache of its own, and checks the package's signature as usual."""
    with tempfile.TemporaryDirectory() as folder, outside():
        state = Path(folder)
        (state / "lists/partial").mkdir(parents=True)
        (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {MIRROR} trixie main\n")
        options = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "/dev/null",
            "Dir::State::Lists": state / "lists",
            "Dir::State::Status": "/dev/null",
            "Dir::Cache": state,
            "Acquire::Languages": "none",
            "APT::Sandbox::User": "root",
        }
        apt = ["apt-get", "-qq", *(f"-o={name}={value}" for name, value in options.items())]

        def run(*command):
            result = subprocess.run(command, cwd=state, capture_output=True, text=True)
            if result.returncode:
                raise Unavailable(f"cannot install {package} of Debian 13: {result.stderr.strip()}")

        run(*apt, "update", "--error-on=any")
        run(*apt, "download", package)
        shutil.rmtree(prefix, ignore_errors=True)
        run("dpkg-deb", "--extract", *state.glob("*.deb"), prefix)
