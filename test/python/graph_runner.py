"""Builds a TensorFlow graph, and runs it there and with `qat run`."""

import subprocess

import numpy as np
import tensorflow as tf


def run_tool(*command, stdin=None):
    done = subprocess.run([str(word) for word in command], input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


class Model:
    """A graph under construction, with data for its placeholders."""

    def __init__(self, seed=0):
        self.graph = tf.Graph()
        self.random = np.random.default_rng(seed)
        self.feeds = {}
        self.outputs = []

    def feed(self, value, open_axes=(0,)):
        value = np.asarray(value)
        shape = [None if axis in open_axes else size for axis, size in enumerate(value.shape)]
        tensor = tf.compat.v1.placeholder(value.dtype, shape)
        self.feeds[tensor.name] = value
        return tensor

    def floats(self, *shape, open_axes=(0,)):
        return self.feed(self.weights(*shape), open_axes)

    def weights(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def build(self, function):
        with self.graph.as_default():
            self.outputs += [tensor.name for tensor in tf.nest.flatten(list(function(self)))]
        return self

    def run_tensorflow(self, fetches=None):
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        with tf.compat.v1.Session(graph=self.graph, config=config) as session:
            return session.run(self.outputs if fetches is None else fetches, self.feeds)

    def save(self, folder):
        path = folder / "graph.pb"
        path.write_bytes(self.graph.as_graph_def().SerializeToString())
        return path

    def convert(self, folder, static=False):
        """The graph as a function, in which open sizes stay open unless `static` is set."""
        options = "outputs=" + ",".join(self.outputs)
        for name, value in self.feeds.items() if static else ():
            options += f" inputs={name}={'x'.join(map(str, value.shape))}"
        path = folder / "function.mlir"
        imported = run_tool("qat-translate", "--import-graphdef", self.save(folder))
        passes = [
            "--qat-raise-quantizers",
            f"--qat-freeze={options}",
            "--qat-convert-to-func",
        ]
        run_tool("qat-opt", *passes, "-o", path, stdin=imported)
        return path

    def run_qat(self, path, *options):
        flags = []
        text = path.read_text() if path.suffix == ".mlir" else None
        for index, (name, value) in enumerate(self.feeds.items()):
            if text is None or f'"{name}"' in text:
                np.save(path.parent / f"in{index}.npy", value)
                flags.append(f"--input={name}={path.parent}/in{index}.npy")
        files = [path.parent / f"out{index}.npy" for index in range(len(self.outputs))]
        flags += [f"--output={name}={file}" for name, file in zip(self.outputs, files, strict=True)]
        run_tool("qat", "run", path, "--arithmetic=float", *flags, *options)
        return [np.load(file) for file in files]

    def check(self, actual, expected, tolerance=1e-5):
        """The tolerance is a share of each value, or of 1 for a smaller one."""
        problems = []
        for name, got, want in zip(self.outputs, actual, expected, strict=True):
            want = np.asarray(want)
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                problems.append(f"{name}: {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
                continue
            slack = tolerance if want.dtype.kind == "f" else 0
            same = np.isclose(got, want, rtol=slack, atol=slack, equal_nan=True)
            if not same.all():
                problems.append(f"{name}: {got[~same][:3]}, not {want[~same][:3]}")
        assert not problems, "\n".join(problems)
