"""Times import and export against protobuf's own parse and serialize, file to file.

Times are CPU seconds, the best of three. The model is ResNet50 with random weights, and then ten
copies of it in one graph. qat's tools must be on PATH.
"""

import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

REPEATS = 3


def write_models(folder: Path) -> None:
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    function = tf.function(keras.applications.ResNet50(weights=None))
    concrete = function.get_concrete_function(tf.TensorSpec([1, 224, 224, 3]))
    graph = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    (folder / "1.pb").write_bytes(graph.SerializeToString())
    with (folder / "10.pb").open("wb") as file:
        for _ in range(10):
            for node in graph.node:
                node.name += "_"
                node.input[:] = [
                    "_:".join(n.split(":")) if ":" in n else n + "_" for n in node.input
                ]
            # Concatenated messages merge.
            file.write(graph.SerializeToString())


def time_protobuf(model: Path, out: Path) -> float:
    from tensorflow.core.framework.graph_pb2 import GraphDef

    def copy() -> tuple[float, int]:
        out.unlink(missing_ok=True)
        start = time.process_time()
        out.write_bytes(GraphDef.FromString(model.read_bytes()).SerializeToString())
        return time.process_time() - start, 0

    return take_best(copy)[0]


def take_best(measure: Callable[[], tuple[float, int]]) -> tuple[float, int]:
    return min(measure() for _ in range(REPEATS))


def time_commands(commands: list[list[str | Path]]) -> tuple[float, int]:
    """The seconds of all commands together, and the largest resident set among them."""
    seconds, peak = 0.0, 0
    for command in commands:
        Path(command[-1]).unlink(missing_ok=True)
        process = subprocess.Popen(["qat-translate", *command])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(status, process.args)
        seconds += usage.ru_utime + usage.ru_stime
        peak = max(peak, usage.ru_maxrss * 1024)
    return seconds, peak


def report(model: Path, baseline: float) -> None:
    size, out, module = model.stat().st_size, model.with_name("out"), model.with_name("module")
    export = ["--export-graphdef", module, "-o", out]
    routes = {
        "in memory": [["--export-graphdef", model, "-o", out]],
        "through bytecode": [["--import-graphdef", "--emit-bytecode", model, "-o", module], export],
        "through text": [["--import-graphdef", model, "-o", module], export],
    }
    print(f"{size / 1e6:.0f} MB: protobuf {baseline:.2f} s")
    for name, commands in list(routes.items())[: 1 if size > 500e6 else None]:
        seconds, peak = take_best(lambda commands=commands: time_commands(commands))
        ratios = f"{seconds / baseline:4.1f} x protobuf, memory {peak / size:.1f} x the file"
        print(f"  {name:17} {seconds:5.2f} s, {ratios}")


def main() -> None:
    # A child inherits its parent's peak memory, so TensorFlow stays in a process of its own.
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.Pool(1) as worker:
        worker.apply(write_models, [Path(scratch)])
        for model in (Path(scratch, "1.pb"), Path(scratch, "10.pb")):
            report(model, worker.apply(time_protobuf, [model, model.with_name("out")]))


if __name__ == "__main__":
    main()
