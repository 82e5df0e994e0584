"""Hardware-aware placement for Kubernetes.

The names here and in `kubestow.testing` are the public API. They are imported on first use, so that the command line
starts without NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubestow._public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # `from kubestow import cli` asks here first, and must not load the engine.
    may_be_public = name[:1].isupper() or name.startswith(("__all__", "load", "from_objects"))
    if may_be_public and hasattr(public := importlib.import_module("kubestow._public"), name):
        return getattr(public, name)
    raise AttributeError(f"module 'kubestow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
