"""Turns an 8-bit graph of `qat quantize` into an all-integer LiteRT model.

to_tflite.py QUANTIZED.pb OUT.tflite
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.compat.v1 import AttrValue, GraphDef, NodeDef
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.tools import flatbuffer_utils

LAYERS = ("MatMul", "Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput")
# This leaves room in 32 bits for the sum of 4,096 of the largest products.
LARGEST_BIAS = 2**31 - 4096 * 255 * 128
# Keys of `qat inspect --json`. The converter would round these anew, with one range.
UNSUPPORTED = {
    "run_time_scale": "a scale found at run time; quantize with --activations=static",
    "block_size": "a scale for each block; quantize without --block-size",
    "table": "a table with a scale for each row",
}


def make_constant(name: str, value: object) -> NodeDef:
    tensor = tf.make_tensor_proto(value)
    attrs = {"dtype": AttrValue(type=tensor.dtype), "value": AttrValue(tensor=tensor)}
    return NodeDef(name=name, op="Const", attr=attrs)


def bypass_snapshots(graph: GraphDef) -> None:
    """qat puts one behind a grouped convolution, which TensorFlow's own runtime must not fuse."""
    sources = {node.name: node.input[0] for node in graph.node if node.op == "Snapshot"}
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]


def vary_uniform_biases(graph: GraphDef) -> None:
    """If a bias is all one value, the converter gives each channel the first one's code."""
    nodes = {node.name: node for node in graph.node}
    for node in [node for node in graph.node if node.op in ("Add", "AddV2", "BiasAdd", "Sub")]:
        for side in (0, 1):
            bias, layer = nodes.get(node.input[side]), nodes.get(node.input[1 - side])
            if not bias or not layer or bias.op != "Const" or layer.op not in LAYERS:
                continue
            value = tf.make_ndarray(bias.attr["value"].tensor)
            quantizer = nodes.get(layer.input[1])
            while quantizer and quantizer.op in ("Transpose", "Reshape"):
                quantizer = nodes.get(quantizer.input[0])
            is_uniform = value.any() and value.min() == value.max()
            if is_uniform and quantizer and quantizer.op.endswith("PerChannel"):
                minima = tf.make_ndarray(nodes[quantizer.input[1]].attr["value"].tensor)
                value = value + 0 * minima
                value.flat[0] = np.nextafter(value.flat[0], np.float32(0))
                node.input[side] = f"{node.name}/per_channel"
                graph.node.append(make_constant(node.input[side], value))


def spell_dense_layers_as_convolutions(graph: GraphDef) -> None:
    """The converter rejects a MatMul whose weights have a range per channel."""
    nodes = {node.name: node for node in graph.node}
    floats = {"T": AttrValue(type="DT_FLOAT")}

    def reshape(name: str, source: str, shape: list[int]) -> str:
        graph.node.append(make_constant(f"{name}/shape", shape))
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


def fold_transposed_weights(graph: GraphDef) -> None:
    """The converter cannot transpose weights that have a range per channel.

    It gets them rounded and transposed, and takes each channel's range from its values.
    """
    nodes = {node.name: node for node in graph.node}
    for node in graph.node:
        quantizer = nodes.get(node.input[0]) if node.op == "Transpose" else None
        if not quantizer or not quantizer.op.endswith("PerChannel"):
            continue
        sources = [nodes.get(name) for name in (*quantizer.input, node.input[1])]
        if not all(source and source.op == "Const" for source in sources):
            continue
        *operands, order = (tf.make_ndarray(source.attr["value"].tensor) for source in sources)
        rounded = tf.quantization.fake_quant_with_min_max_vars_per_channel(
            *operands, narrow_range=quantizer.attr["narrow_range"].b
        )
        node.CopyFrom(make_constant(node.name, tf.transpose(rounded, order).numpy()))


def find_lost_bias(converted: bytes) -> str | None:
    """Names a channel whose bias does not fit LiteRT's accumulator of 32 bits.

    Its unit is the input's step times the weights', which is tiny in a pruned channel.
    """
    interpreter = tf.lite.Interpreter(model_content=converted)
    tensors = {tensor["index"]: tensor for tensor in interpreter.get_tensor_details()}
    for op in flatbuffer_utils.convert_bytearray_to_object(converted).subgraphs[0].operators:
        for tensor in filter(None, map(tensors.get, op.inputs)):
            if tensor["dtype"] != np.int32 or not tensor["quantization_parameters"]["scales"].size:
                continue
            codes = np.abs(interpreter.get_tensor(tensor["index"]).astype(np.int64))
            if codes.max() > LARGEST_BIAS:
                layer = tensors[op.outputs[0]]["name"].partition(";")[0]
                return f"channel {codes.argmax()} of {layer}"
    return None


def convert(model: Path) -> bytes:
    command = ["qat", "inspect", "--json", str(model)]
    facts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for key, what in UNSUPPORTED.items():
        for quantizer in facts["quantizers"]:
            if key in quantizer:
                sys.exit(f"error: {model}: {quantizer['name']}: LiteRT's integers lack {what}")
    # The converter would store other widths as 8 bits without a word.
    widths = {quantizer["bits"] for quantizer in facts["quantizers"]}
    if widths != {8}:
        sys.exit(f"error: {model}: LiteRT needs quantizers of 8 bits, not of {sorted(widths)}")

    graph = GraphDef.FromString(model.read_bytes())
    bypass_snapshots(graph)
    vary_uniform_biases(graph)
    spell_dense_layers_as_convolutions(graph)
    fold_transposed_weights(graph)
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    function = imported.prune(*([t["name"] for t in facts[side]] for side in ("inputs", "outputs")))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    # With no representative data, the ranges are those of the graph's quantizers.
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    try:
        converted = bytes(converter.convert())
    except ConverterError as error:
        reason = str(error).split("error: ", 1)[-1].partition("\n")[0]
        sys.exit(f"error: {model}: TensorFlow's converter refuses it: {reason}")

    for tensor in tf.lite.Interpreter(model_content=converted).get_tensor_details():
        if tf.as_dtype(tensor["dtype"]).is_floating:
            name = tensor["name"].partition(";")[0]
            sys.exit(
                f"error: {model}: {name} would stay in float: LiteRT needs an integer kernel "
                "for each op, and a quantizer after each sum or product"
            )
    if channel := find_lost_bias(converted):
        sys.exit(
            f"error: {model}: {channel} would lose its bias: beside weights so small, it "
            "does not fit LiteRT's 32 bits"
        )
    return converted


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(convert(Path(sys.argv[1])))
