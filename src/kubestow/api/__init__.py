"""Slim, typed, immutable Kubernetes objects: only the fields that kubestow reads."""
