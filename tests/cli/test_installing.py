"""The package works as users get it, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda folder: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_plans(source, tmp_path):
    target = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", target, source(tmp_path)], check=True)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}, "capture_output": True, "text": True}
    where = subprocess.run([sys.executable, "-c", "import kubestow; print(kubestow.__file__)"], **away, check=True)
    assert where.stdout.startswith(str(target))
    assert (target / "kubestow" / "py.typed").exists()
    for program in ("kubestow", "kubectl-stow"):
        result = subprocess.run(
            [target / "bin" / program, "plan", ROOT / "examples" / "gpu-cluster"], **away, check=True
        )
        assert "6 of 6 pods placed" in result.stdout
