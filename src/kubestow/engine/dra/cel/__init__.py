"""Kubernetes' dialect of CEL, on top of the CEL library.

Nothing is imported here, so that `errors` can be used without loading that library.
"""
