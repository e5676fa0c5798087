"""Turns an 8-bit graph of `qat quantize` into an all-integer LiteRT model.

to_tflite.py QUANTIZED.pb OUT.tflite
"""

import json
import subprocess
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.compat.v1 import AttrValue, GraphDef


def spell_dense_layers_as_convolutions(graph: GraphDef) -> None:
    """The converter rejects a MatMul whose weights have a range per channel."""
    nodes = {node.name: node for node in graph.node}
    floats = {"T": AttrValue(type="DT_FLOAT")}

    def reshape(name: str, source: str, shape: list[int]) -> str:
        attrs = {
            "dtype": AttrValue(type="DT_INT32"),
            "value": AttrValue(tensor=tf.make_tensor_proto(shape)),
        }
        graph.node.add(name=f"{name}/shape", op="Const", attr=attrs)
        graph.node.add(name=name, op="Reshape", input=[source, f"{name}/shape"], attr=floats)
        return name

    for layer in [node for node in graph.node if node.op == "MatMul"]:
        quantizer = nodes.get(layer.input[1])
        if not quantizer or not quantizer.op.endswith("PerChannel") or layer.attr["transpose_a"].b:
            continue
        stored = nodes[quantizer.input[0]].attr["value"].tensor
        weights = tf.make_ndarray(stored)
        inputs, outputs = weights.shape[-2:]
        stored.CopyFrom(tf.make_tensor_proto(weights.reshape(1, 1, inputs, outputs)))
        name = layer.name
        image = reshape(f"{name}/image", layer.input[0], [-1, 1, 1, inputs])
        operands = [image, quantizer.name]
        window = {"strides": AttrValue(list={"i": [1, 1, 1, 1]}), "padding": AttrValue(s=b"VALID")}
        graph.node.add(name=f"{name}/conv", op="Conv2D", input=operands, attr=floats | window)
        graph.node.remove(layer)
        reshape(name, f"{name}/conv", [-1, outputs])


def convert(model: Path) -> bytes:
    command = ["qat", "inspect", "--json", str(model)]
    facts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    # The converter would store other widths as 8 bits without a word.
    widths = {quantizer["bits"] for quantizer in facts["quantizers"]}
    if widths != {8}:
        sys.exit(f"error: {model}: LiteRT needs quantizers of 8 bits, not of {sorted(widths)}")

    graph = GraphDef.FromString(model.read_bytes())
    spell_dense_layers_as_convolutions(graph)
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    function = imported.prune(*([t["name"] for t in facts[side]] for side in ("inputs", "outputs")))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    # With no representative data, the ranges are those of the graph's quantizers.
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    converted = bytes(converter.convert())

    for tensor in tf.lite.Interpreter(model_content=converted).get_tensor_details():
        if tf.as_dtype(tensor["dtype"]).is_floating:
            sys.exit(f"error: {model}: {tensor['name']} would stay in float")
    return converted


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(convert(Path(sys.argv[1])))
