"""Pretrained models in qat, LiteRT and ONNX Runtime: accuracy, size and speed on one thread.

Downloads the models by name. Needs what examples/hugging_face.py needs, `qat` on PATH and
`qat_mlir` importable. ResNet-50 also needs pictures: by default those of `scikit-image`.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import qat_mlir
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import quantization

EXPORTER = Path(__file__).parents[1] / "examples" / "hugging_face.py"
MODELS = {
    "MiniLM": ["sentence-transformers/all-MiniLM-L6-v2", "--samples=64"],
    "DistilGPT2": ["distilbert/distilgpt2", "--tokens=64"],
    "ResNet-50": ["microsoft/resnet-50"],
}
BLOCKS = ["--weight-bits=4", "--block-size=32"]
MOST_TEST_SAMPLES = 16

Sample = dict[str, Any]
Runner = Callable[[Sample], Any]


def read_samples(path: Path) -> list[Sample]:
    arrays = dict(np.load(path))
    count = min(map(len, arrays.values()))
    return [{name: a[row : row + 1] for name, a in arrays.items()} for row in range(count)]


def run_quietly(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)


def import_graph(folder: Path, sample: Sample) -> Any:
    graph = tf.compat.v1.GraphDef.FromString((folder / "model.pb").read_bytes())
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    return imported.prune([f"{name}:0" for name in sample], "Identity:0")


def make_qat(folder: Path, *flags: str) -> tuple[Runner, Path]:
    graph, library = folder / "quantized.pb", folder / "model.so"
    source = [folder / "model.pb", "--input", folder / "calibration.npz"]
    run_quietly("qat", "quantize", *source, "-o", graph, *flags)
    run_quietly("qat", "compile", graph, "-o", library)
    model = qat_mlir.compile(graph)
    return lambda sample: model(sample)[0], library


def make_litert(folder: Path, samples: list[Sample], is_static: bool) -> tuple[Runner, Path]:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([import_graph(folder, samples[0])])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if is_static:
        converter.representative_dataset = lambda: (list(s.values()) for s in samples)
    path = folder / "model.tflite"
    path.write_bytes(converter.convert())
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    output = interpreter.get_output_details()[0]["index"]

    def run(sample: Sample) -> Any:
        for entry in interpreter.get_input_details():
            interpreter.set_tensor(entry["index"], sample[entry["name"]])
        interpreter.invoke()
        return interpreter.get_tensor(output)

    return run, path


def has_only_matrices(path: Path) -> bool:
    """ONNX Runtime fails on weights with a batch axis and a scale for each channel."""
    graph = onnx.load(path).graph
    factors = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    return all(len(tensor.dims) == 2 for tensor in graph.initializer if tensor.name in factors)


def make_onnx(folder: Path, samples: list[Sample], is_static: bool) -> tuple[Runner, Path]:
    """ONNX Runtime's own quantizer, on the float graph that `qat export` writes."""
    plain, path = folder / "float.onnx", folder / "model.onnx"
    run_quietly("qat", "export", folder / "model.pb", "-o", plain)
    names = [entry.name for entry in onnxruntime.InferenceSession(plain).get_inputs()]

    def rename(sample: Sample) -> Sample:
        return {name: sample[name.removesuffix(":0")] for name in names}

    class Reader(quantization.CalibrationDataReader):
        rest = map(rename, samples)

        def get_next(self) -> Sample | None:
            return next(self.rest, None)

    if is_static:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            plain, path, Reader(), per_channel=True, activation_type=unsigned
        )
    else:
        quantization.quantize_dynamic(plain, path, per_channel=has_only_matrices(plain))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda sample: session.run(None, rename(sample))[0], path


def describe_accuracy(exact: Any, copy: Any, are_logits: bool) -> str:
    if not are_logits:
        return f"{10 * np.log10(np.sum(exact**2) / np.sum((exact - copy) ** 2)):.1f} dB"
    p, q = (tf.nn.log_softmax(logits).numpy() for logits in (exact, copy))
    return f"KL {np.mean(np.sum(np.exp(p) * (p - q), -1)):.3f}"


def time_in_turns(runners: dict[str, Runner], sample: Sample) -> dict[str, float]:
    least = dict.fromkeys(runners, np.inf)
    for _ in range(20):
        for name, run in runners.items():
            start = time.thread_time()
            run(sample)
            least[name] = min(least[name], time.thread_time() - start)
    return least


def compare(title: str, folder: Path, has_blocks: bool) -> None:
    calibration = read_samples(folder / "calibration.npz")
    tests = read_samples(folder / "test.npz")
    tests = tests[:: max(len(tests) // MOST_TEST_SAMPLES, 1)]
    is_static = "pixel_values" in tests[0]
    makers: dict[str, Callable[[], tuple[Runner, Path]]] = {
        "qat": lambda: make_qat(folder),
        "LiteRT": lambda: make_litert(folder, calibration, is_static),
        "ONNX Runtime": lambda: make_onnx(folder, calibration, is_static),
    }
    if has_blocks and not is_static:
        makers["qat, 4-bit blocks"] = lambda: make_qat(folder, *BLOCKS)
    runners, sizes = {}, {}
    for name, make in makers.items():
        runners[name], path = make()
        sizes[name] = path.stat().st_size

    network = import_graph(folder, tests[0])
    exact = np.concatenate([network(*map(tf.constant, sample.values())) for sample in tests])
    seconds = time_in_turns(runners, tests[0])
    for name, run in runners.items():
        copy = np.concatenate([run(sample) for sample in tests])
        accuracy = describe_accuracy(exact, copy, are_logits=is_static or exact.ndim == 3)
        cells = f"{sizes[name] / 1e6:.1f} | {seconds[name] / seconds['qat']:.2f}"
        print(f"| {title} | {name} | {accuracy} | {cells} |", flush=True)


def find_pictures() -> Path:
    package = importlib.util.find_spec("skimage")
    if not package or not package.origin:
        sys.exit("ResNet-50 needs --pictures FOLDER, or scikit-image")
    return Path(package.origin).parent / "data"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MODELS, action="append")
    parser.add_argument("--pictures", type=Path, metavar="FOLDER")
    parser.add_argument("--no-blocks", action="store_true")
    arguments = parser.parse_args()
    print("| Model | Quantized by | Accuracy | MB | Time against qat |\n|---|---|---|---|---|")
    for title in arguments.only or MODELS:
        name, *flags = MODELS[title]
        if title == "ResNet-50":
            flags.append(f"--data={arguments.pictures or find_pictures()}")
        with tempfile.TemporaryDirectory() as folder:
            run_quietly(sys.executable, EXPORTER, name, folder, *flags)
            compare(title, Path(folder), not arguments.no_blocks)


if __name__ == "__main__":
    main()
