"""Import, printing, parsing and export give back the GraphDef that TensorFlow wrote."""

import random
import struct

import pytest
from google.protobuf import descriptor_pb2, text_format
from qat_mlir._tools import ToolError, run_tool
from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.graph_pb2 import GraphDef

# The typed list and the bytes per element of each dtype.
ENCODINGS = {
    types_pb2.DT_FLOAT: ("float_val", 4),
    types_pb2.DT_DOUBLE: ("double_val", 8),
    types_pb2.DT_HALF: ("half_val", 2),
    types_pb2.DT_BFLOAT16: ("half_val", 2),
    types_pb2.DT_BOOL: ("bool_val", 1),
    types_pb2.DT_INT8: ("int_val", 1),
    types_pb2.DT_UINT16: ("int_val", 2),
    types_pb2.DT_INT32: ("int_val", 4),
    types_pb2.DT_UINT32: ("uint32_val", 4),
    types_pb2.DT_INT64: ("int64_val", 8),
    types_pb2.DT_UINT64: ("uint64_val", 8),
    types_pb2.DT_QINT8: ("int_val", 1),
    types_pb2.DT_QUINT16: ("int_val", 2),
    types_pb2.DT_QINT32: ("int_val", 4),
    types_pb2.DT_COMPLEX64: ("scomplex_val", 8),
    types_pb2.DT_STRING: ("string_val", 1),
}
UNKNOWN_FIELD = b"\xc8\x3e\x07"


class GraphMaker:
    """Makes graphs of unknown ops, with cycles and every kind and encoding of attribute."""

    def __init__(self, seed, for_text):
        self.random = random.Random(seed)
        self.for_text = for_text

    def sometimes(self):
        return self.random.random() < 0.15

    def name(self):
        return "".join(self.random.choices('ab/_."\\\n*<é ', k=self.random.randint(1, 6)))

    def real(self):
        special = [0.0, -0.0, float("inf"), float("nan"), 1e-42, 0.1]
        value = self.random.choice([*special, self.random.gauss(0, 100)])
        return struct.unpack("f", struct.pack("f", value))[0]

    def dtype(self):
        return self.random.choice(types_pb2.DataType.values())

    def add_unknown_field(self, message):
        if self.sometimes() and not self.for_text:
            message.MergeFromString(UNKNOWN_FIELD)

    def shape(self, shape):
        shape.SetInParent()
        shape.unknown_rank = self.sometimes()
        for _ in range(self.random.randrange(4)):
            size = self.random.choice([-2, -1, -1, 0, 0, 1, 7, 2**62])
            shape.dim.add(size=size, name="n" if self.sometimes() else "")

    def entry(self, field):
        if field == "string_val":
            return self.random.randbytes(3)
        if field == "bool_val":
            return self.sometimes()
        if field in ("float_val", "double_val", "scomplex_val"):
            return self.real()
        return self.random.choice([0, 1, 300, 2**31 - 1, 5 if "uint" in field else -5])

    def tensor(self, tensor):
        tensor.dtype = self.random.choice(list(ENCODINGS))
        field, width = ENCODINGS[tensor.dtype]
        count = 1
        for size in self.random.choice([[], [0, 3], [1], [1, 1], [2, 3], [17], [70, 70]]):
            tensor.tensor_shape.dim.add(size=size)
            count *= size
        if not self.sometimes():
            tensor.tensor_shape.SetInParent()
        style = self.random.choice(["bytes", "same bytes", "list", "list"])
        if style == "bytes":
            tensor.tensor_content = self.random.randbytes(count * width)
        elif style == "same bytes":
            tensor.tensor_content = b"\x01" * count * width
        if style == "list" or self.sometimes():
            listed = self.random.choice([0, 1, 1, 2, count, count + 1])
            getattr(tensor, field).extend(self.entry(field) for _ in range(listed))
        tensor.version_number = int(self.sometimes())
        self.add_unknown_field(tensor)

    def function(self, function):
        function.name = self.name()
        if self.sometimes():
            self.attr(function.attr[self.name()])

    def attr(self, value):
        scalars = {
            "s": lambda: self.random.randbytes(4),
            "i": lambda: self.random.choice([0, -1, 2**63 - 1, -(2**63)]),
            "f": self.real,
            "b": self.sometimes,
            "type": self.dtype,
        }
        messages = {"shape": self.shape, "tensor": self.tensor, "func": self.function}
        kind = self.random.choice([*scalars, *messages, "tensor", "tensor", "placeholder", None])
        if kind == "placeholder":
            value.placeholder = "T"
        elif kind and self.random.random() < 0.3:
            value.list.SetInParent()
            items = getattr(value.list, kind)
            for _ in range(self.random.randrange(3)):
                items.append(scalars[kind]()) if kind in scalars else messages[kind](items.add())
        elif kind in scalars:
            setattr(value, kind, scalars[kind]())
        elif kind:
            messages[kind](getattr(value, kind))
        self.add_unknown_field(value)

    def graph(self):
        graph = GraphDef()
        names = [f"{self.name()}{index}" for index in range(60)]
        for name in names:
            node = graph.node.add(name=name, op="Custom", device=self.name() * self.sometimes())
            for producer in self.random.choices(names, k=self.random.randrange(3)):
                node.input.append(producer + self.random.choice(["", "", ":1", ":4"]))
            node.input.extend("^" + n for n in self.random.choices(names, k=self.sometimes()))
            for _ in range(self.random.randrange(5)):
                self.attr(node.attr[self.name()])
            if self.sometimes():
                node.experimental_debug_info.original_node_names.append(self.name())
            self.add_unknown_field(node)
        if self.random.random() < 0.7:
            graph.versions.producer = self.random.choice([0, 27, -1])
            graph.versions.min_consumer = self.random.choice([0, 12])
        if self.random.random() < 0.5:
            body = graph.library.function.add(signature={"name": "f"}, ret={"y": "n:z:0"})
            self.attr(body.node_def.add(name="n", op="Custom").attr["a"])
            graph.debug_info.frames_by_id[7].line = 0
        self.add_unknown_field(graph)
        return graph


def translate(flag, data, *options):
    return run_tool("qat-translate", flag, *options, stdin=data).stdout


def serialize(graph):
    return graph.SerializeToString(deterministic=True)


@pytest.mark.parametrize("seed", range(20))
def test_binary(seed):
    graph = GraphMaker(seed, for_text=False).graph()
    options = ["--emit-bytecode"] if seed % 4 == 0 else []
    module = translate("--import-graphdef", serialize(graph), *options)
    assert serialize(GraphDef.FromString(translate("--export-graphdef", module))) == serialize(
        graph
    )


@pytest.mark.parametrize("seed", range(5))
def test_text(seed):
    graph = GraphMaker(seed, for_text=True).graph()
    module = translate("--import-graphdef", text_format.MessageToString(graph).encode())
    exported = text_format.Parse(translate("--export-graphdef-text", module), GraphDef())
    assert serialize(exported) == serialize(graph)


def test_text_refuses_unknown_fields():
    graph = GraphDef(node=[{"name": "a", "op": "NoOp"}])
    graph.node[0].MergeFromString(UNKNOWN_FIELD)
    with pytest.raises(ToolError, match="cannot hold the unknown fields of a Node"):
        translate("--export-graphdef-text", translate("--import-graphdef", serialize(graph)))


def fill_every_field(message, depth):
    """Sets each field of TensorFlow's message, and each value of a repeated or nested enum."""
    kinds = descriptor_pb2.FieldDescriptorProto
    samples = {kinds.TYPE_STRING: "a", kinds.TYPE_BYTES: b"a", kinds.TYPE_BOOL: True}
    for field in message.DESCRIPTOR.fields:
        target, repeated = getattr(message, field.name), field.label == field.LABEL_REPEATED
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            if not value.message_type:
                target[samples.get(key.type, 1)] = samples.get(value.type, 1)
            elif depth:
                fill_every_field(target[samples.get(key.type, 1)], depth - 1)
        elif field.message_type:
            if depth:
                fill_every_field(target.add() if repeated else target, depth - 1)
        elif repeated:
            target.append(samples.get(field.type, 1))
        else:
            setattr(message, field.name, samples.get(field.type, 1))


def test_every_field_has_tensorflows_name_and_number():
    graph = GraphDef()
    fill_every_field(graph, depth=5)
    del graph.node[:]
    node = graph.library.function[0].node_def[0]
    fill_every_field(node.attr["every list"].list, depth=4)
    node.attr["every dtype"].list.type.extend(types_pb2.DataType.values())
    for kind in node.experimental_type.DESCRIPTOR.fields_by_name["type_id"].enum_type.values:
        node.experimental_type.args.add(type_id=kind.number)
    module = translate("--import-graphdef", text_format.MessageToString(graph).encode())
    assert GraphDef.FromString(translate("--export-graphdef", module)) == graph
