"""Learns a node's topology from sysfs and the kubelet (`adapter`, `model`), and publishes it (`formats`, `exporter`).

Nothing is imported here, so that `kubestow topology` does not load gRPC.
"""
