"""Times 8-bit networks as WebAssembly under Node.js, on one thread and at batch 1.

The contenders take turns, and each keeps its least time. onnxruntime-web takes part if `--npm`
names a folder in which `npm install onnxruntime-web` was run. qat's tools must be on PATH.
"""

import argparse
import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import model_peers as peers
import numpy as np
from models import TURN_SECONDS, Compiled, call_qat
from ops import describe_machine, print_head, print_row, race

# Each defines `run`, from `image` and the program's arguments.
QAT = """
const { load } = await import(pathToFileURL(process.argv[1]));
const model = await load();
const run = () => model.run(image);
"""
ONNX_RUNTIME_WEB = """
const ort = await import("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const options = { executionProviders: ["wasm"] };
const session = await ort.InferenceSession.create(readFileSync(process.argv[1]), options);
const run = () => session.run({ images: new ort.Tensor("float32", image, [1, 224, 224, 3]) });
"""
SERVER = """
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
const image = Float32Array.from({ length: 224 * 224 * 3 }, () => 2 * Math.random() - 1);
%s
for await (const line of createInterface({ input: process.stdin })) {
  await run();
  console.log("done");
}
"""


@contextlib.contextmanager
def start_node(script: str, model: Path, folder: Path) -> Iterator[peers.Runner]:
    """Runs the model once for each call."""
    command = ["node", "--input-type=module", "-e", SERVER % script, str(model.resolve())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, bufsize=1, **pipes) as node:

        def run() -> None:
            node.stdin.write("\n")
            if node.stdout.readline() != "done\n":
                raise RuntimeError(f"Node.js could not run {model.name}")

        yield run


def measure(name: str, folder: Path, npm: Path | None, rounds: int) -> dict[str, str]:
    samples = np.random.default_rng(0).uniform(-1, 1, (4, *peers.SHAPE[1:])).astype(np.float32)
    quantized, onnx = folder / f"{name}8.pb", folder / f"{name}.onnx"
    if not quantized.exists():
        network, graph = peers.make_network(name, samples), folder / f"{name}.pb"
        peers.write_onnx(network, samples, onnx)
        graph.write_bytes(peers.freeze(network).graph.as_graph_def().SerializeToString())
        np.save(folder / "samples.npy", samples)
        # Random weights are here for their time, and not for their accuracy.
        flags = [f"--input=images={folder}/samples.npy", "--method=minmax", "--correction=none"]
        call_qat(
            "quantize", graph, "-o", quantized, *flags, "--activations=static", "--min-snr=-inf"
        )
    module = quantized.with_suffix(".wasm")
    call_qat("compile", quantized, "-o", module)

    image = samples[:1]
    with contextlib.ExitStack() as stack:
        loader = module.with_suffix(".mjs")
        calls = {"qat, WebAssembly": stack.enter_context(start_node(QAT, loader, folder))}
        if npm:
            calls["onnxruntime-web"] = stack.enter_context(start_node(ONNX_RUNTIME_WEB, onnx, npm))
        for label, cpu in (("SSE2", "x86-64"), ("this CPU", "native")):
            library = folder / f"{name}-{cpu}.so"
            calls[f"qat, native for {label}"] = Compiled(quantized, library, image, cpu).bind()
        calls["ONNX Runtime, native, exact"] = peers.onnx_runner(onnx, image, exact=True)
        times = race(list(calls.values()), rounds, turn_seconds=TURN_SECONDS)
    return {
        label: f"{seconds * 1e3:.3g} ms, {seconds / times[0]:.2f}"
        for label, seconds in zip(calls, times, strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", default=["MobileNetV2"])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the converted networks")
    parser.add_argument("--npm", type=Path, help="a folder that has onnxruntime-web installed")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        columns = [measure(name, folder, options.npm, options.rounds) for name in options.networks]
    print(describe_machine())
    print_head("Times, and their ratios to the first row", "", *options.networks)
    for label in columns[0]:
        print_row(label, *(column[label] for column in columns))


if __name__ == "__main__":
    main()
