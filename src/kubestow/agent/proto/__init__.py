"""The kubelet's and the runtime's messages, reduced to the fields that the agent uses.

To regenerate, with grpcio-tools 1.72.1 (whose output every supported protobuf loads), from the repository's root:

    python -m grpc_tools.protoc -Isrc --python_out=src --pyi_out=src src/kubestow/agent/proto/*.proto
"""
