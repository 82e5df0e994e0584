"""Hardware-aware placement for Kubernetes.

The names here and in `kubestow.testing` are the public API. They are imported on first use, so that the command line
starts without NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubestow._public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name == "__all__" or name[:1].isupper() or name in ("load", "from_objects", "load_scheduler_config"):
        return getattr(importlib.import_module("kubestow._public"), name)
    raise AttributeError(f"module 'kubestow' has no attribute {name!r}")
