"""The messages of Cluster Autoscaler's externalgrpc protocol, reduced to the fields that the autoscaler uses.

To regenerate, with grpcio-tools 1.72.1 (whose output every supported protobuf loads), from the repository's root:

    python -m grpc_tools.protoc -Isrc --python_out=src --pyi_out=src src/kubestow/autoscaler/proto/cloud.proto
"""
