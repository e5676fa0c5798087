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
from keras_to_onnx import OnnxWriter
from onnxruntime import quantization
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

Array = Any
Runner = Callable[[], object]
SHAPE = (1, 224, 224, 3)


def make_network(name: str, samples: Array) -> Any:
    """Random weights, with batch norms fitted to the samples so that no layer fades.

    They are logistic, because the tails of trained weights decide which products can saturate.
    """
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    options = {"weights": None, "classifier_activation": None, "input_shape": SHAPE[1:]}
    model = getattr(keras.applications, name)(**options)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif hasattr(layer, "kernel"):
            scale = np.std(layer.kernel) * np.sqrt(3) / np.pi
            layer.kernel.assign(random.logistic(0, scale, layer.kernel.shape))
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


def write_openvino(graph: Path, samples: Array, path: Path) -> None:
    import nncf
    import openvino

    dataset = nncf.Dataset([sample[None] for sample in samples])
    model = openvino.Core().read_model(graph)
    with contextlib.redirect_stdout(io.StringIO()):
        openvino.save_model(nncf.quantize(model, dataset, subset_size=len(samples)), path, False)


def openvino_runner(path: Path, image: Array) -> Runner:
    import openvino

    options = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    request.set_input_tensor(openvino.Tensor(image))
    return lambda: request.infer(share_outputs=True)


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
