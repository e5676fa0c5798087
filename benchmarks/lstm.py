"""Times one LSTM layer against LiteRT and ONNX Runtime, at batch 1 on one thread.

The contenders take turns in one process, and each keeps its least CPU time. qat's tools must be on
PATH.
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
import qat_mlir
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from models import call_qat
from onnxruntime import quantization
from ops import describe_machine, print_head, print_row, race

Array = Any
Runner = Callable[[], Array]
UNITS, STEPS = 256, 200
SHAPE = (1, STEPS, UNITS)


def bind_qat(model: Path, x: Array) -> Runner:
    run = qat_mlir.compile(model).bind(x)
    return lambda: run()[0]


def trace_lstm(weights: list[Array], fuses: bool) -> Any:
    """If it `fuses`, LiteRT's converter turns the function into its one operator for an LSTM."""

    def lstm(x: Any, h: Any, c: Any, kernel: Any, recurrent: Any, bias: Any) -> Any:
        def step(state: Any, row: Any) -> Any:
            i, f, g, o = tf.split(row @ kernel + state[0] @ recurrent + bias, 4, axis=1)
            cell = tf.sigmoid(f) * state[1] + tf.sigmoid(i) * tf.tanh(g)
            return tf.sigmoid(o) * tf.tanh(cell), cell

        outputs, cells = tf.scan(step, tf.transpose(x, [1, 0, 2]), (h, c))
        return outputs[-1], tf.transpose(outputs, [1, 0, 2]), outputs[-1], cells[-1], 0.0

    attributes = {"api_implements": "lstm_1", "time_major": False, "go_backwards": False}
    layer = tf.function(lstm, experimental_attributes=attributes if fuses else None)
    zeros = np.zeros((1, UNITS), np.float32)
    operands = [zeros, zeros, *weights]
    return tf.function(lambda x: layer(x, *map(tf.constant, operands))[1])


def bind_litert(function: Any, x: Array) -> Runner:
    """Weights of 8 bits, and activations with scales that are found at run time."""
    concrete = function.get_concrete_function(tf.TensorSpec(SHAPE))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], function)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    with contextlib.redirect_stdout(io.StringIO()):
        interpreter = Interpreter(model_content=converter.convert(), num_threads=1)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]

    def run() -> Array:
        interpreter.reset_all_variables()
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def write_onnx(weights: list[Array], path: Path) -> None:
    def reorder(array: Array) -> Array:
        i, f, g, o = np.split(array.T, 4)
        return np.concatenate([i, o, f, g])[None]

    kernel, recurrent, bias = map(reorder, weights)
    constants = {"w": kernel, "r": recurrent, "b": np.hstack([bias, np.zeros_like(bias)])}
    describe, real = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("LSTM", ["x", *constants], ["y"], "lstm", hidden_size=UNITS)],
        "lstm",
        [describe("x", real, [STEPS, 1, UNITS])],
        [describe("y", real, [STEPS, 1, 1, UNITS])],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opset = onnx.helper.make_opsetid("", 17)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8), path)


def bind_onnx_runtime(path: Path, x: Array) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    feeds = {"x": x.reshape(STEPS, 1, UNITS)}
    return lambda: session.run(None, feeds)[0]


def bind_all(folder: Path, model: Any, samples: Array, x: Array) -> dict[str, Runner]:
    plain, dynamic, static = (folder / name for name in ("model", "dynamic.pb", "static.pb"))
    model.export(str(plain), verbose=False)
    np.save(folder / "x.npy", samples)
    call_qat("quantize", plain, "--input", folder / "x.npy", "-o", dynamic)
    call_qat("quantize", plain, "--input", folder / "x.npy", "-o", static, "--activations=static")

    weights = model.get_weights()
    write_onnx(weights, folder / "float.onnx")
    quantization.quantize_dynamic(folder / "float.onnx", folder / "int8.onnx")
    return {
        "qat, 8 bits": bind_qat(dynamic, x),
        "qat, 8 bits, fixed ranges": bind_qat(static, x),
        "qat, float": bind_qat(plain, x),
        "LiteRT, 8 bits, fused": bind_litert(trace_lstm(weights, fuses=True), x),
        "LiteRT, 8 bits, a loop": bind_litert(trace_lstm(weights, fuses=False), x),
        "ONNX Runtime, 8 bits": bind_onnx_runtime(folder / "int8.onnx", x),
        "ONNX Runtime, float": bind_onnx_runtime(folder / "float.onnx", x),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds

    keras.utils.set_random_seed(0)
    layer = keras.layers.LSTM(UNITS, return_sequences=True)
    model = keras.Sequential([keras.Input((None, UNITS)), layer])
    x, *samples = np.random.default_rng(0).normal(size=(9, *SHAPE)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        runners = bind_all(Path(folder), model, np.concatenate(samples), x)
    times = race(list(runners.values()), rounds, clock=time.thread_time, turn_seconds=0.02)

    expected = model(x).numpy().ravel()
    print(describe_machine())
    print_head(f"{UNITS} units, {STEPS} steps", "", "ms", "Against the first", "dB")
    for (name, run), seconds in zip(runners.items(), times, strict=True):
        noise = np.sum((run().ravel() - expected) ** 2)
        snr = 10 * np.log10(np.sum(expected**2) / noise)
        print_row(name, f"{seconds * 1e3:.2f}", f"{seconds / times[0]:.2f}", f"{snr:.0f}")


if __name__ == "__main__":
    main()
