"""Times whole models against OpenVINO, LiteRT, ONNX Runtime and TensorFlow, at batch 1.

The contenders take turns in one process, and each keeps its least time. All take float images and
give float logits. qat's tools must be on PATH, and the packages of benchmarks/requirements.txt
installed.
"""

import argparse
import ctypes
import json
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import model_peers as peers
import numpy as np
from ops import describe_machine, print_head, print_row, race

NETWORKS = [
    "MobileNet",
    "MobileNetV2",
    "ResNet50",
    "MobileNetV3Large",
    "EfficientNetB0",
    "DenseNet121",
]
# Long enough for a contender to get its weights back into the caches, whoever ran before it.
TURN_SECONDS = 0.1
EXAMPLE = Path(__file__).parent.parent / "examples" / "fashion-mobile.pb"


def call_qat(*arguments: object) -> float:
    """Returns the CPU time that the command took."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["qat", *map(str, arguments)], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


class Compiled:
    """A model compiled by `qat compile`, called through its C API."""

    def __init__(self, model: Path, library: Path, image: Any, cpu: str) -> None:
        shape = "x".join(map(str, image.shape))
        flags = [f"--input=images={shape}", f"--cpu={cpu}", "--prefix=m"]
        self.compile_seconds = call_qat("compile", model, "-o", library, *flags)
        self.size = library.stat().st_size
        self.image = image
        self.api = ctypes.CDLL(str(library))
        self.api.m_create.restype = ctypes.c_void_p
        self.api.m_workspace_size.restype = ctypes.c_size_t
        self.api.m_describe.restype = ctypes.c_char_p
        self.description = json.loads(self.api.m_describe())

    def bind(self, threads: int = 1) -> peers.Runner:
        context = ctypes.c_void_p(self.api.m_create(threads))
        workspace = ctypes.create_string_buffer(self.api.m_workspace_size(None))
        self.logits = np.empty(self.description["outputs"][0]["shape"], np.float32)
        arrays = [self.image, self.logits]
        inputs, outputs = (ctypes.byref(ctypes.c_void_p(array.ctypes.data)) for array in arrays)

        def run() -> object:
            if self.api.m_run(context, None, inputs, outputs, workspace):
                raise RuntimeError("the compiled model refused to run")
            return arrays

        return run


def prepare(name: str, folder: Path) -> tuple[Path, Any]:
    """Writes the network in every contender's format; gives its graph and samples."""
    shape = (28, 28, 1) if name == "example" else peers.SHAPE[1:]
    samples = np.random.default_rng(0).uniform(-1, 1, (4, *shape)).astype(np.float32)
    graph = EXAMPLE if name == "example" else folder / f"{name}.pb"
    if not graph.exists():
        network = peers.make_network(name, samples)
        frozen = peers.freeze(network)
        peers.write_onnx(network, samples, folder / f"{name}.onnx")
        peers.write_tflite(frozen, samples, folder / f"{name}.tflite")
        graph.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    return graph, samples


def measure(
    name: str, folder: Path, scratch: Path, cpu: str, rounds: int
) -> tuple[dict[str, str], dict[str, float]]:
    """A column of the table, and the seconds of each contender."""
    graph, samples = prepare(name, folder)
    image = samples[:1]
    np.save(scratch / "samples.npy", samples)
    ours = {32: Compiled(graph, scratch / f"{name}.so", image, cpu)}
    for bits in (8, 4):
        quantized = scratch / f"{name}{bits}.pb"
        flags = [f"--input=images={scratch}/samples.npy", "--method=minmax", "--correction=none"]
        # Random weights are here for their time, and not for their accuracy.
        flags += ["--activations=static", "--min-snr=-inf"]
        call_qat("quantize", graph, "-o", quantized, f"--weight-bits={bits}", *flags)
        ours[bits] = Compiled(quantized, quantized.with_suffix(".so"), image, cpu)

    others = {
        "qat, float": ours[32].bind(),
        "TensorFlow, float": peers.tensorflow_runner(graph, image),
    }
    if name != "example":
        onnx, xml = folder / f"{name}.onnx", folder / f"{name}.xml"
        if not xml.exists():
            peers.write_openvino(graph, samples, xml)
        others["OpenVINO, int8"] = peers.openvino_runner(xml, image)
        others["LiteRT with XNNPACK, int8"] = peers.litert_runner(folder / f"{name}.tflite", image)
        others["ONNX Runtime, int8, exact"] = peers.onnx_runner(onnx, image, exact=True)
        others["ONNX Runtime, int8, default"] = peers.onnx_runner(onnx, image, exact=False)
    others["qat, 4-bit weights"] = ours[4].bind()
    others["qat, 8 bits, two threads"] = ours[8].bind(2)
    base, *times = race([ours[8].bind(), *others.values()], rounds, turn_seconds=TURN_SECONDS)

    column = {"qat, 8 bits": f"{base * 1e3:.3g} ms"}
    for label, seconds in zip(others, times, strict=True):
        ratio = (
            f"{seconds / base:.2f}x slower" if seconds > base else f"{base / seconds:.2f}x faster"
        )
        column[label] = f"{seconds * 1e3:.3g} ms, {ratio}"
    arena = ours[8].description
    column |= {
        "Library, 4-bit over 8-bit": f"{ours[4].size / ours[8].size:.0%}",
        "Compile time, 8 bits": f"{ours[8].compile_seconds:.1f} s",
        "Arena over largest live set": f"{arena['arena_bytes'] / arena['live_bytes']:.2f}",
    }
    return column, {"qat, 8 bits": base, **dict(zip(others, times, strict=True))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", default=[*NETWORKS, "example"])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the converted networks")
    parser.add_argument("--cpu", default="native", help="for qat alone; the peers use the host's")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--chart", type=Path, help="also draws the times, as in docs/speed.svg")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        results = {
            name: measure(name, folder, Path(scratch), options.cpu, options.rounds)
            for name in options.networks
        }
    columns = [column for column, _ in results.values()]
    print(describe_machine())
    print_head("Ratios are against qat at 8 bits on one thread", "", *options.networks)
    for label in max(columns, key=len):
        print_row(label, *(column.get(label, "") for column in columns))
    if options.chart:
        import chart

        times = {name: seconds for name, (_, seconds) in results.items() if name in NETWORKS[:3]}
        chart.draw(times, describe_machine(), options.chart)


if __name__ == "__main__":
    main()
