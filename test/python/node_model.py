"""Calls a model as WebAssembly, through its loader in Node.js."""

import json
import subprocess

import numpy as np

SCRIPT = """
import { readFileSync } from "node:fs";
import { load } from "./model.mjs";
const model = await load();
const toArray = ({ type, bytes, shape }) =>
  ({ data: new globalThis[type](Uint8Array.from(Buffer.from(bytes, "hex")).buffer), shape });
const toText = ({ data, shape }, index) => ({
  type: model.description.outputs[index].type,
  bytes: Buffer.from(data.buffer).toString("hex"), shape,
});
const calls = JSON.parse(readFileSync(0, "utf8"));
console.log(JSON.stringify(calls.map((inputs) => model.run(...inputs.map(toArray)).map(toText))));
"""


def describe(array):
    array = np.asarray(array)
    name = {"bool": "uint8", "float16": "uint16"}.get(array.dtype.name, array.dtype.name)
    kind = "Big" * name.endswith("int64") + name.capitalize() + "Array"
    return {"type": kind, "bytes": array.tobytes().hex(), "shape": array.shape}


def run_in_node(model, calls, *flags):
    """Compiles `model`, and gives the outputs for each list of inputs in `calls`."""
    subprocess.run(["qat", "compile", model, "-o", model.parent / "model.wasm", *flags], check=True)
    done = subprocess.run(
        ["node", "--input-type=module", "-e", SCRIPT],
        input=json.dumps([[describe(array) for array in inputs] for inputs in calls]),
        cwd=model.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return [
        [np.frombuffer(bytes.fromhex(y["bytes"]), y["type"]).reshape(y["shape"]) for y in outputs]
        for outputs in json.loads(done.stdout)
    ]
