"""Counts the instructions of the four MLPerf Tiny networks on emulated Cortex-M boards.

The weights are random, and the inputs are levels. It needs qat's tools, `arm-none-eabi-gcc` and
`qemu-system-arm` on PATH. Instructions are not cycles.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from ops import print_head, print_row
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

HERE = Path(__file__).resolve().parent
FIRMWARE = HERE.parent / "examples" / "firmware"
BOARDS = {
    "cortex-m3": ("thumbv7m-none-eabi", "mps2-an385"),
    "cortex-m4": ("thumbv7em-none-eabihf", "mps2-an386"),
    "cortex-m55": ("thumbv8.1m.main-none-eabihf", "mps3-an547"),
}
WIDTHS = {"W8A8": "--num-bits=8", "W4A8": "--weight-bits=4", "W8A12": "--activation-bits=12"}
# CMSIS-NN has no package. These are its millions of instructions on the same boards, as recorded
# for the reference models, by CPU and widths, in the order of NETWORKS.
CMSIS_NN = {
    ("cortex-m3", "W8A8"): [10.5, 41.8, 32.1, 0.95],
    ("cortex-m4", "W8A8"): [7.40, 28.45, 23.38, 0.570],
    ("cortex-m4", "W4A8"): [12.3, 44.6, 37.4, 1.10],
    ("cortex-m55", "W8A8"): [1.72, 4.51, 6.13, 0.061],
}
# Wider activations are held against its 8 bits.
CMSIS_NN |= {(cpu, "W8A12"): CMSIS_NN[cpu, "W8A8"] for cpu in BOARDS}
CMSIS_NN_ARENAS = [16_000, 49_728, 55_296, 768]


def finish(x: KerasTensor, relu: bool = True) -> KerasTensor:
    x = layers.BatchNormalization(momentum=0.0)(x)
    return layers.ReLU()(x) if relu else x


def add_separable(x: KerasTensor, stages: list[tuple[int, int]]) -> KerasTensor:
    for width, stride in stages:
        x = finish(layers.DepthwiseConv2D(3, stride, "same")(x))
        x = finish(layers.Conv2D(width, 1)(x))
    return x


def add_head(x: KerasTensor, classes: int) -> KerasTensor:
    return layers.Dense(classes, "softmax")(layers.GlobalAveragePooling2D()(x))


def spot_keywords(x: KerasTensor) -> KerasTensor:
    x = finish(layers.Conv2D(64, (10, 4), 2, "same")(x))
    return add_head(add_separable(x, 4 * [(64, 1)]), 12)


def classify_images(x: KerasTensor) -> KerasTensor:
    x = finish(layers.Conv2D(16, 3, padding="same")(x))
    for stride in (1, 2, 2):
        width = x.shape[-1] * stride
        y = finish(layers.Conv2D(width, 3, stride, "same")(x))
        y = finish(layers.Conv2D(width, 3, padding="same")(y), relu=False)
        x = layers.ReLU()(y + (layers.Conv2D(width, 1, stride)(x) if stride > 1 else x))
    return add_head(x, 10)


def detect_people(x: KerasTensor) -> KerasTensor:
    stages = [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *5 * [(128, 1)]]
    x = finish(layers.Conv2D(8, 3, 2, "same")(x))
    return add_head(add_separable(x, [*stages, (256, 2), (256, 1)]), 2)


def detect_anomalies(x: KerasTensor) -> KerasTensor:
    for width in (128, 128, 128, 128, 8, 128, 128, 128, 128):
        x = finish(layers.Dense(width)(x))
    return layers.Dense(640)(x)


NETWORKS = {
    "Keywords": (spot_keywords, (49, 10, 1)),
    "ResNet-8": (classify_images, (32, 32, 3)),
    "Wake words": (detect_people, (96, 96, 3)),
    "Autoencoder": (detect_anomalies, (640,)),
}


def call(folder: Path, *command: object) -> str:
    words = list(map(str, command))
    return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout


def write_network(name: str, folder: Path) -> None:
    build, shape = NETWORKS[name]
    keras.utils.set_random_seed(0)
    x = keras.Input(shape)
    network = keras.Model(x, build(x))
    samples = np.random.default_rng(0).uniform(-1, 1, (16, *shape)).astype(np.float32)
    network(samples, training=True)
    function = tf.function(lambda x: network(x, training=False))
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(samples[:1]))
    (folder / "float.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    np.save(folder / "samples.npy", samples)
    for widths, flag in WIDTHS.items():
        flags = [flag, "--input=samples.npy"]
        # Random weights are here for their cost, and not for their accuracy.
        flags += ["--activations=static", "--correction=none", "--min-snr=-inf"]
        call(folder, "qat", "quantize", "float.pb", "-o", f"{name}{widths}.pb", *flags)


def measure(model: str, cpu: str, folder: Path) -> tuple[int, list[int]]:
    """The instructions, and the bytes of code, constants, workspace and stack."""
    triple, machine = BOARDS[cpu]
    flags = [f"--target={triple}", f"--cpu={cpu}", "--integer-io"]
    printed = call(folder, "qat", "compile", model, "-o", "model.o", *flags)
    flags = [f"-mcpu={cpu}", f"-mfloat-abi={'hard' if triple.endswith('hf') else 'soft'}", "-O2"]
    flags += ["-nostartfiles", "--specs=nano.specs", "--specs=rdimon.specs", "-Wl,--gc-sections"]
    files = [HERE / "count_instructions.c", FIRMWARE / "startup.c", "model.o"]
    call(folder, "arm-none-eabi-gcc", *flags, f"-T{FIRMWARE / 'board.ld'}", "-I.", *files, "-lm")
    flags = ["-icount", "shift=2", "-nodefaults", "-display", "none", "-semihosting"]
    count = call(folder, "qemu-system-arm", "-M", machine, *flags, "-kernel", "a.out")
    return int(count), [int(size) for size in re.findall(r"(\d+) of ", printed)]


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in NETWORKS:
            write_network(name, Path(scratch))
        rows = {
            (cpu, widths): [measure(f"{name}{widths}.pb", cpu, Path(scratch)) for name in NETWORKS]
            for cpu, widths in CMSIS_NN
        }
    print_head("Millions of instructions, and CMSIS-NN's over qat's", "", *NETWORKS)
    for (cpu, widths), row in rows.items():
        cells = zip((count / 1e6 for count, _ in row), CMSIS_NN[cpu, widths], strict=True)
        print_row(f"{cpu}, {widths}", *(f"{own:.3g}, {peer / own:.2f}x" for own, peer in cells))
    print_head("Bytes on cortex-m4", "", *NETWORKS)
    for index, label in enumerate(["Code", "Constants", "Workspace", "Stack"]):
        print_row(label, *(f"{sizes[index]:,}" for _, sizes in rows["cortex-m4", "W8A8"]))
    print_row("Constants, W4A8", *(f"{sizes[1]:,}" for _, sizes in rows["cortex-m4", "W4A8"]))
    print_row("Workspace, W8A12", *(f"{sizes[2]:,}" for _, sizes in rows["cortex-m4", "W8A12"]))
    print_row("CMSIS-NN's arena, W8A8", *(f"{size:,}" for size in CMSIS_NN_ARENAS))


if __name__ == "__main__":
    main()
