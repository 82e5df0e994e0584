"""Builds the Containerfile on a base made of Debian's packages, so that no registry is needed.

`python -m tests.lab.image NAME` leaves the image in buildah's usual storage, under that name.
"""

import os
import subprocess
import sys
import tempfile
from hashlib import sha256
from pathlib import Path

from tests.lab import debian, namespaces
from tests.lab.programs import CACHE, installing, program

ROOT = Path(__file__).parents[2]
REPOSITORY, TAG = "lab.invalid/kubestow", "lab"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
BASE_RECIPE = [
    "--variant=essential",
    "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr",  # or Debian brings all of Perl for that job
    "--include=python3,python3-venv,python-is-python3,ca-certificates,libstdc++6",
    *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "info", "locale", "man")),
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/lib/*/gconv/*",
    f"--keyring={debian.KEYRING}",
    "--format=tar",
    "bookworm",
    "-",
    f"deb {debian.MIRROR} bookworm main",
    f"deb {debian.MIRROR}-security bookworm-security main",
]


def _run(*command, stdout=subprocess.PIPE):
    with namespaces.outside():
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        raise RuntimeError(f"{command} ended with status {result.returncode}\n{result.stderr[-4000:]}")
    return result.stdout and result.stdout.strip()


def _cached(name, inputs, make):
    """One file for each name, which is made again when its inputs change."""
    namespaces.require()
    file = CACHE / f"{name}-{sha256(b'/'.join(inputs)).hexdigest()[:16]}.tar"
    with installing(name):
        if not file.exists():
            print(f"Building {file}", file=sys.stderr)
            for old in CACHE.glob(f"{name}-*.tar"):
                old.unlink()
            (draft := CACHE / f"{name}.new").unlink(missing_ok=True)
            make(draft)
            draft.rename(file)
    return file


def base():
    """A root file system with Python, as a tar file."""

    def make(file):
        with file.open("wb") as output:
            _run("unshare", "--mount", program("mmdebstrap"), *BASE_RECIPE, stdout=output)

    return _cached("base", [each.encode() for each in BASE_RECIPE], make)


def archive():
    """The image of this checkout, as a file that `ctr images import` takes."""
    layer, extras = base(), os.environ.get("EXTRAS", "")
    files = [ROOT / name for name in ("Containerfile", "pyproject.toml", "requirements.lock")]
    files += sorted(each for each in (ROOT / "src").rglob("*") if each.is_file() and each.suffix != ".pyc")

    def make(file):
        with tempfile.TemporaryDirectory(prefix="kubestow-lab-") as folder:
            storage = [f"--root={folder}/root", f"--runroot={folder}/run", "--storage-driver=vfs"]
            buildah, name = ["unshare", "--mount", program("buildah"), *storage], f"{REPOSITORY}:{TAG}"
            container = _run(*buildah, "from", "scratch")
            _run(*buildah, "add", container, layer, "/")
            _run(*buildah, "config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", container)
            _run(*buildah, "commit", "--rm", container, "localhost/base")
            # pip must trust what this machine trusts, and use its index.
            access = ["--isolation=chroot", f"--volume={CERTIFICATES}:{CERTIFICATES}:ro", "--build-arg=PIP_INDEX_URL"]
            arguments = ["--build-arg=BASE=localhost/base", f"--build-arg=EXTRAS={extras}"]
            _run(*buildah, "build", "--pull-never", *access, *arguments, f"--tag=docker-archive:{file}:{name}", ROOT)

    return _cached("image", [layer.name.encode(), extras.encode(), *(each.read_bytes() for each in files)], make)


if __name__ == "__main__":
    try:
        built = archive()
    except namespaces.Unavailable as reason:
        sys.exit(f"No base can be made here: {reason}. Name one, as in: make image BASE=python:3.11-slim")
    _run(program("buildah"), "tag", _run(program("buildah"), "pull", "--quiet", f"docker-archive:{built}"), sys.argv[1])
    whole, bottom = (round(each.stat().st_size / 1e6) for each in (built, base()))
    print(f"Built {sys.argv[1]}: {whole} MB, of which the base is {bottom}")
