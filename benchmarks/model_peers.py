"""The networks of the model benchmark, in the form that each contender takes."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import quantization
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

Array = Any
Runner = Callable[[], object]
SHAPE = (1, 224, 224, 3)


def make_network(name: str, samples: Array) -> Any:
    """Random weights, with batch norms fitted to the samples so that no layer fades."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(samples, training=True)
    return model


def freeze(model: Any) -> Any:
    function = tf.function(lambda images: model(images, training=False))
    signature = tf.TensorSpec(SHAPE, name="images")
    return convert_variables_to_constants_v2(function.get_concrete_function(signature))


def write_tflite(frozen: Any, samples: Array, path: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    with contextlib.redirect_stdout(io.StringIO()):
        path.write_bytes(converter.convert())


class OnnxWriter:
    """Spells the layers of a Keras network as ONNX nodes on NCHW tensors."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        # The tensor behind each layer, and the padding that its user must add.
        self.tensors: dict[str, tuple[str, list[int]]] = {}

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(
                    onnx.numpy_helper.from_array(np.float32(value), f"c{len(self.constants)}")
                )
                value = self.constants[-1].name
            names.append(value)
        result = f"t{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, names, [result], result, **attributes))
        return result

    def convolution(self, layer: Any, x: str, pads: list[int]) -> str:
        kernel = layer.kernel.numpy()
        depthwise = isinstance(layer, keras.layers.DepthwiseConv2D)
        if layer.padding == "same":
            size, taps, stride = layer.input.shape[1], kernel.shape[0], layer.strides[0]
            total = max(0, (-(-size // stride) - 1) * stride + taps - size)
            pads = 2 * [total // 2] + 2 * [total - total // 2]
        weights = kernel.transpose((2, 3, 0, 1) if depthwise else (3, 2, 0, 1))
        bias = [layer.bias.numpy()] if layer.use_bias else []
        groups = kernel.shape[2] if depthwise else 1
        return self.node("Conv", x, weights, *bias, strides=layer.strides, pads=pads, group=groups)

    def add(self, layer: Any) -> None:
        sources = [self.tensors[tensor.name] for tensor in keras.tree.flatten(layer.input)]
        (x, pads), kind = sources[0], type(layer).__name__
        pending = [0] * 4
        if kind in ("Conv2D", "DepthwiseConv2D"):
            x = self.convolution(layer, x, pads)
        elif kind == "BatchNormalization":
            x = self.node(kind, x, *layer.get_weights(), epsilon=layer.epsilon)
        elif kind == "ZeroPadding2D":
            (top, bottom), (left, right) = layer.padding
            pending = [top, left, bottom, right]
        elif kind == "MaxPooling2D":
            x = self.node(
                "MaxPool", x, kernel_shape=layer.pool_size, strides=layer.strides, pads=pads
            )
        elif kind == "ReLU":
            x = self.node("Clip", x, 0, layer.max_value)
        elif kind == "Activation" and layer.activation is keras.activations.relu:
            x = self.node("Relu", x)
        elif kind == "Add":
            x = self.node("Add", x, sources[1][0])
        elif kind == "GlobalAveragePooling2D":
            x = self.node("GlobalAveragePool", x)
        elif kind == "Dense":
            x = self.node("Gemm", self.node("Flatten", x), *layer.get_weights())
        elif kind == "Reshape":
            x = self.node("Flatten", x)
        elif kind not in ("Dropout", "Activation"):
            raise NotImplementedError(kind)
        self.tensors[layer.output.name] = (x, pending)

    def convert(self, model: Any) -> Any:
        channels_first = self.node("Transpose", "images", perm=[0, 3, 1, 2])
        self.tensors[model.inputs[0].name] = (channels_first, [0] * 4)
        for layer in model.layers[1:]:
            self.add(layer)
        describe, real = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
        output = describe(self.tensors[model.outputs[0].name][0], real, [1, 1000])
        graph = onnx.helper.make_graph(
            self.nodes, model.name, [describe("images", real, SHAPE)], [output], self.constants
        )
        opset = onnx.helper.make_opsetid("", 17)
        return onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples: Array) -> None:
        self.rest: Iterator[Array] = iter(samples)

    def get_next(self) -> dict[str, Array] | None:
        return next(({"images": sample[None]} for sample in self.rest), None)


def write_onnx(model: Any, samples: Array, path: Path) -> None:
    """Unsigned activations and signed weights per channel, which ONNX Runtime runs fastest."""
    plain = path.with_suffix(".float.onnx")
    onnx.save(OnnxWriter().convert(model), plain)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path.with_suffix(".folded.onnx"))
    session = onnxruntime.InferenceSession(str(plain), options)
    expected = model(samples[:1]).numpy()
    got = session.run(None, {"images": samples[:1]})[0]
    np.testing.assert_allclose(got, expected, atol=1e-2 * np.abs(expected).max())
    quantization.quantize_static(
        options.optimized_model_filepath,
        path,
        Samples(samples),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def litert_runner(path: Path, image: Array) -> Runner:
    interpreter = Interpreter(model_path=str(path), num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    return interpreter.invoke  # type: ignore[no-any-return]


def onnx_runner(path: Path, image: Array, exact: bool) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    session = onnxruntime.InferenceSession(str(path), options)
    binding = session.io_binding()
    binding.bind_cpu_input("images", image)
    binding.bind_output(session.get_outputs()[0].name)
    return lambda: session.run_with_iobinding(binding)


def tensorflow_runner(path: Path, image: Array) -> Runner:
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
        run = v1.Session(config=config).make_callable("Identity:0", ["images:0"])
    return lambda: run(image)
