"""Kubernetes' dialect of CEL, on top of the CEL library. Import it only when there is an expression to run."""

from kubestow.engine.dra.cel.program import Program

__all__ = ["Program"]
