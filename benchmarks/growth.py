"""Shows how the time of `qat` grows when a job is ten times the size.

Every figure is the CPU time of one command. `qat` must be on PATH.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from rewrite import measure

# TensorFlow gets a process of its own, so that its threads do not outlast it.
PERCEPTRON = """
import sys
import numpy as np
import tensorflow.compat.v1 as tf
width, depth = map(int, sys.argv[2:])
random = np.random.default_rng(0)
with tf.Graph().as_default() as graph:
    x = tf.placeholder(tf.float32, [None, 256], "x")
    for side in [width] * depth + [16]:
        inputs = int(x.shape[1])
        x = tf.tanh(x @ np.float32(random.normal(size=(inputs, side)) / inputs**0.5))
open(sys.argv[1], "wb").write(graph.as_graph_def().SerializeToString())
"""

Words = list[str | Path]


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def model(self, width: int, depth: int) -> Path:
        path = self.folder / f"{width}x{depth}.pb"
        if not path.exists():
            command = [sys.executable, "-c", PERCEPTRON, str(path), str(width), str(depth)]
            subprocess.run(command, check=True, capture_output=True)
        return path

    def samples(self, count: int, name: str = "x.npy", dtype: type = np.float32) -> Path:
        path = self.folder / name
        array = np.random.default_rng(1).normal(size=(count, 256)).astype(dtype)
        if path.suffix == ".npz":
            np.savez_compressed(path, x=array)
        else:
            np.save(path, array)
        return path

    def quantize(self, model: Path, samples: Path, *flags: str) -> Words:
        output = self.folder / "quantized.pb"
        return ["quantize", model, "--input", samples, "-o", output, "--min-snr=-inf", *flags]

    def compile(self, model: Path) -> Words:
        return ["compile", model, "-o", self.folder / "model.so"]


def list_jobs(files: Files) -> dict[str, tuple[int, Callable[[int], Words]]]:
    """Each job's smaller size, and its command for a size."""
    small, fit = files.model(64, 1), "--correction=fit"

    def samples(name: str, dtype: type) -> Callable[[int], Words]:
        return lambda count: files.quantize(small, files.samples(count, name, dtype))

    def quantize(width: int, depth: int, *flags: str) -> Words:
        return files.quantize(
            files.model(width, depth), files.samples(2048), "--activations=static", *flags
        )

    return {
        "Samples from `.npy`": (10_000, samples("x.npy", np.float32)),
        "Samples from `.npz`": (10_000, samples("x.npz", np.float32)),
        "Samples in `float64`": (10_000, samples("x.npy", np.float64)),
        "Layers, quantized": (20, lambda depth: quantize(64, depth, "--correction=none")),
        "Layers, under `fit`": (10, lambda depth: quantize(64, depth, fit)),
        "Weights, under `fit`": (100_000, lambda count: quantize(round(count**0.5), 4, fit)),
        "Layers, compiled": (20, lambda depth: files.compile(files.model(64, depth))),
    }


def main() -> None:
    print("| Ten times the | Seconds | Times as long |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (size, spell) in list_jobs(Files(Path(folder))).items():
            short, long = (measure("qat", *spell(size * factor))[0] for factor in (1, 10))
            print(f"| {name} | {short:.2f} to {long:.2f} | {long / short:.1f} |", flush=True)


if __name__ == "__main__":
    main()
