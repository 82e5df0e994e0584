"""Cluster Autoscaler's externalgrpc protocol. `cloud.proto` has the messages and fields that the provider uses.

To regenerate, with grpcio-tools 1.72.1 (whose output every supported protobuf loads), from the repository's root:

    python -m grpc_tools.protoc -Isrc --python_out=src --pyi_out=src src/kubestow/autoscaler/providers/*/cloud.proto
"""

from kubestow.autoscaler.providers.externalgrpc.provider import connect

__all__ = ["connect"]
