"""gRPC for the stand-ins, from a few lines of schema instead of generated code."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto


def messages(**schema):
    """Message classes from `Name="1 id string, 2 items Other[], 3 labels map"`. Maps are of strings."""
    file = descriptor_pb2.FileDescriptorProto(name="lab.proto", syntax="proto3")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for number, field, kind in (each.split() for each in fields.split(",") if each):
            if kind == "map":
                entry = message.nested_type.add(name=f"{field.title().replace('_', '')}Entry")
                entry.options.map_entry = True
                _add_field(entry, 1, "key", "string")
                _add_field(entry, 2, "value", "string")
                kind = f"{entry.name}[]"
            _add_field(message, int(number), field, kind)
    types = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return SimpleNamespace(**{name: message_factory.GetMessageClass(each) for name, each in types.items()})


def _add_field(message, number, name, kind):
    label = Field.LABEL_REPEATED if kind.endswith("[]") else Field.LABEL_OPTIONAL
    kind = kind.removesuffix("[]")
    if kind.islower():
        message.field.add(number=number, name=name, label=label, type=Field.Type.Value(f"TYPE_{kind.upper()}"))
    else:
        message.field.add(number=number, name=name, label=label, type=Field.TYPE_MESSAGE, type_name=kind)


def method(function, request, *, stream=False):
    """A handler for `function(request, context)`. Returning None sends an empty message."""
    make = grpc.unary_stream_rpc_method_handler if stream else grpc.unary_unary_rpc_method_handler

    def call(message, context):
        return function(message, context) or b""

    return make(call, request.FromString, lambda reply: reply and reply.SerializeToString())


def serve(socket, services):
    """Start a server on a Unix socket. `services` maps service names to handlers by method name."""
    handlers = [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]
    server = grpc.server(ThreadPoolExecutor(8), handlers)
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    return server
