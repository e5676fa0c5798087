"""Accuracy of the example model as integer code, on all of Fashion-MNIST's test images.

Needs Debian's dataset-fashion-mnist and TensorFlow. An epoch takes about a minute of CPU.
"""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np
import qat_mlir
import tensorflow as tf

MODEL = Path(__file__).parents[1] / "examples" / "fashion-mobile.pb"
SAMPLES = 512
PLAIN = {"method": "minmax", "correction": "none", "min_snr": -np.inf}

# The bits of weights and activations, and the arguments of `quantize` or, with epochs, `finetune`.
ROWS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "w8a8": (8, 8, {}),
    "w4a8": (4, 8, {}),
    "w4a4": (4, 4, {}),
    "w4a4-minmax": (4, 4, PLAIN),
    "w3a8": (3, 8, {}),
    "w3a8-target-size": (3, 8, {"target_size": None}),
    "w2a8": (2, 8, {}),
    "w2a8-minmax": (2, 8, PLAIN),
    "w4a4-distilled": (4, 4, {"epochs": 1}),
    "w2a8-labels": (2, 8, {"epochs": 1, "labels": True}),
    "w4a4-five-epochs": (4, 4, {"epochs": 5, "labels": True}),
}


def load(folder: Path, split: str) -> tuple[Any, Any]:
    def read(kind: str, header: int) -> Any:
        with gzip.open(folder / f"{split}-{kind}-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 28, 28, 1) / np.float32(255)
    return images, read("labels-idx1", 8)


def make(row: str, images: Any, labels: Any, seed: int) -> qat_mlir.QuantizedModel:
    weight_bits, activation_bits, options = ROWS[row]
    options = {"weight_bits": weight_bits, "activation_bits": activation_bits, **options}
    if "epochs" in options:
        options["labels"] = labels if options.get("labels") else None
        return qat_mlir.finetune(MODEL, images, seed=seed, **options)
    samples = images[seed * SAMPLES :][:SAMPLES]
    if "target_size" in options:
        size = qat_mlir.quantize(MODEL, samples, **PLAIN, weight_bits=options.pop("weight_bits"))
        options["target_size"] = size.summary["weight_bytes"]
    return qat_mlir.quantize(MODEL, samples, **options)


def simulate(model: qat_mlir.QuantizedModel, images: Any) -> Any:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(model.graph_def, name="")
        batches = np.array_split(images, 40)
        return np.concatenate([session.run(model.outputs[0], {"images:0": x}) for x in batches])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all of: {', '.join(ROWS)}")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--seed", type=int, default=0, help="picks the samples and their order")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"unknown rows: {sorted(unknown)}")

    training, (images, labels) = load(arguments.data, "train"), load(arguments.data, "t10k")
    exact = 100 * np.mean(qat_mlir.compile(MODEL)(images)[0].argmax(1) == labels)
    print(f"float: {exact:.2f}%\n")
    print("| Row | Top-1 % | Points lost | Score, dB | Same class as TensorFlow % | Bytes |")
    print("|---|---|---|---|---|---|")
    for row in arguments.rows or ROWS:
        model = make(row, *training, arguments.seed)
        classes = qat_mlir.compile(model)(images)[0].argmax(1)
        right = 100 * np.mean(classes == labels)
        same = 100 * np.mean(classes == simulate(model, images).argmax(1))
        score, size = model.summary["score"]["db"], model.summary["weight_bytes"]
        cells = f"{right:.2f} | {exact - right:.2f} | {score:.1f} | {same:.2f} | {size:,}"
        print(f"| {row} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
