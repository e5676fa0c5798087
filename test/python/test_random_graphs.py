"""On seeded random graphs, the interpreter, compiled code and the export agree with TensorFlow.

QAT_RANDOM_GRAPHS sets how many seeds are tried, and QAT_FIRST_SEED the first. Up to four
consecutive seeds share an input and a file, so that each tool starts once for all of them. A seed
gives the same graph alone, and a failure names it.
"""

import contextlib
import functools
import itertools
import os
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from command_line import qat, refusal, save
from random_graphs import FLOATS, INTEGERS, Dice, ExactGraph, Network, QuantizedNetwork

v1 = tf.compat.v1
FIRST = int(os.environ.get("QAT_FIRST_SEED", "0"))
COUNT = int(os.environ.get("QAT_RANDOM_GRAPHS", "40"))
SEEDS_A_FILE = 4
FAMILIES = ["exact", "quantized", "float", "exact", "calibrated"]
FORMS = ["constants", "checkpoint", "saved model"]
WIDTHS = [[8], [8], [8], [8, 8, 4], [4], [8, 16], [2, 3, 5, 6, 7, 8, 12]]
QUANTIZERS = ("FakeQuantWithMinMax", "QuantizeAndDequantize")


def start_session(graph):
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    # Steps that TensorFlow has no kernel for stay in the graph, unused.
    config.graph_options.place_pruned_graph = True
    return v1.Session(graph=graph, config=config)


def succeed(*words):
    done = qat(*words)
    assert done.returncode == 0, done.stderr


class Trial:
    """The graphs of some seeds as one model file, and a TensorFlow session that holds them."""

    def __init__(self, number, seeds, folder):
        self.folder, self.dice = folder, Dice(number, 1)
        self.family = FAMILIES[number % len(FAMILIES)]
        self.form = FORMS[number % len(FORMS)]
        self.widths = self.dice.choose(WIDTHS)
        self.threads = self.dice.between(1, 3)
        self.values = {}
        with tf.Graph().as_default() as graph:
            x = self.make_input()
            self.outputs = [name for seed in seeds for name in self.grow(seed, x)]
            self.session = start_session(graph)
            self.path = self.write(x)
        if self.family == "calibrated":
            self.calibrate()

    def make_input(self):
        dice = self.dice
        shape = [dice.between(1, 4), dice.between(1, 9), dice.between(1, 9), dice.between(1, 17)]
        self.x = dice.normal(*shape)
        if self.family == "exact":
            # A .npy file cannot hold bfloat16.
            dtype = dice.choose([name for name in INTEGERS + FLOATS if name != "bfloat16"])
            self.x = dice.numbers(tf.as_dtype(dtype), *shape)
        return v1.placeholder(self.x.dtype, [dice.choose([None, None, shape[0]]), *shape[1:]], "x")

    def store(self, value):
        """A constant, or a variable of either kind whose initializer is not its value."""
        value = np.asarray(value)
        if self.form == "constants" or value.dtype not in ("float32", "int32", "int64"):
            return tf.constant(value)
        is_resource = value.size % 2 == 0
        variable = v1.Variable(np.zeros_like(value), use_resource=is_resource)
        self.values[variable] = value
        return tf.convert_to_tensor(variable)

    def grow(self, seed, x):
        if self.family == "quantized":
            generator = QuantizedNetwork(seed, self.store, self.widths)
        else:
            generator = (ExactGraph if self.family == "exact" else Network)(seed, self.store)
        with tf.name_scope(f"seed{seed}"):
            ends = [
                tf.cast(y, "float32") if y.dtype == tf.bfloat16 else y for y in generator.grow(x)
            ]
            return [tf.identity(y, "y").name for y in ends]

    def write(self, x):
        graph = self.session.graph
        if not self.values:
            (self.folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
            return self.folder / "model.pb"
        feeds = {variable.initializer.inputs[1]: value for variable, value in self.values.items()}
        self.session.run([variable.initializer for variable in self.values], feeds)
        if self.form == "checkpoint":
            v1.train.Saver().save(self.session, str(self.folder / "model"))
            return self.folder / "model.meta"
        ends = {f"y{i}": graph.get_tensor_by_name(name) for i, name in enumerate(self.outputs)}
        v1.saved_model.simple_save(self.session, str(self.folder / "model"), {"x": x}, ends)
        return self.folder / "model"

    def calibrate(self):
        """Goes on with what `qat quantize` makes of the model."""
        samples = self.dice.normal(12, *self.x.shape[1:])
        flags = [f"--{part}-bits={self.dice.choose(self.widths)}" for part in ("weight", "edge")]
        flags += [f"--activation-bits={self.dice.choose(self.widths)}"]
        flags += [f"--correction={self.dice.choose(['none', 'none', 'bias', 'auto'])}"]
        flags += [f"--input=x:0={save(self.folder, samples)}", *self.name(self.outputs)]
        # Accuracy is not the question here, and a random graph may have a tensor of zeros.
        flags += ["-o", self.folder / "quantized.pb", "--min-snr=-inf"]
        while (done := qat("quantize", self.path, *flags)).returncode:
            advice = re.search(r"is always zero, use --layer '(.*?)'", done.stderr)
            assert advice and f"--layer={advice[1]}" not in flags, done.stderr
            flags.append(f"--layer={advice[1]}")
        self.path = self.folder / "quantized.pb"
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(v1.GraphDef.FromString(self.path.read_bytes()), name="")
        self.session.close()
        self.session = start_session(graph)

    @staticmethod
    def name(outputs):
        return [f"--output={name}" for name in outputs]

    def run_qat(self, outputs, *flags):
        files = {name: self.folder / f"y{index}.npy" for index, name in enumerate(outputs)}
        pairs = self.name(f"{name}={file}" for name, file in files.items())
        succeed("run", self.path, f"--input=x:0={save(self.folder, self.x)}", *pairs, *flags)
        return {name: np.load(file) for name, file in files.items()}

    def interpret(self, outputs):
        return self.run_qat(outputs, "--interpret")

    def compile(self, outputs):
        return self.run_qat(outputs, f"--threads={self.threads}")

    def export(self, outputs):
        path = self.folder / "model.onnx"
        succeed("export", self.path, "-o", path, *self.name(outputs))
        onnx.checker.check_model(path, full_check=True)
        # The default optimizations, without a pool of threads that would spin.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        results = onnxruntime.InferenceSession(path, options).run(outputs, {"x:0": self.x})
        return dict(zip(outputs, results, strict=True))

    def find_quantizers(self, outputs):
        """Those that `outputs` need: all of them, and those that depend on the input."""
        graph = self.session.graph

        @functools.cache
        def varies(op):
            inputs = [varies(tensor.op) for tensor in op.inputs]
            if op.type.startswith(QUANTIZERS):
                found[op] = any(inputs)
            return op.type == "Placeholder" or any(inputs)

        found = {}
        for name in outputs:
            varies(graph.get_tensor_by_name(name).op)
        return list(found), [op for op in found if found[op]]

    def compare(self, actual, expected):
        """For each tensor of `expected` that `actual` differs in, how it does."""
        problems = {}
        for name, want in expected.items():
            got = actual[name]
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                problems[name] = f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
                continue
            wrong = got != want if self.family == "exact" else ~(abs(got - want) <= slack(want))
            if wrong.any():
                problems[name] = (
                    f"{wrong.sum()} of {got.size}: {got[wrong][:3]}, not {want[wrong][:3]}"
                )
        return problems

    def check(self, run, leeway=0.0):
        """A value near a tie may take either level, and the ops behind it spread the difference.

        So where outputs differ, each quantizer is held to the levels that its input is near, given
        the results of the quantizers before it. `leeway` is how near, in steps of 8 bits.
        """
        actual = run(self.outputs)
        expected = self.session.run({name: name for name in self.outputs}, {"x:0": self.x})
        problems = self.compare(actual, expected)
        quantizers = self.find_quantizers(problems)[1]
        if quantizers:
            names, levels = list(problems), [op.outputs[0].name for op in quantizers]
            inner = run(list(dict.fromkeys(names + levels)))
            feeds = {"x:0": self.x} | {name: inner[name] for name in levels}
            fetches = {name: name for name in names}, [list(op.inputs) for op in quantizers]
            expected, operands = self.session.run(fetches, feeds)
            problems = self.compare(actual, expected)
            for op, name, inputs in zip(quantizers, levels, operands, strict=True):
                low, high = get_nearby_levels(op, *inputs, leeway=leeway)
                problems |= self.compare(inner, {name: np.clip(inner[name], low, high)})
        assert not problems, f"{run.__name__}, {self.family}, {self.form}: {problems}"


def slack(values):
    return 3e-5 * max(np.abs(values).max(), 1)


def get_nearby_levels(op, x, *bounds, leeway):
    """What TensorFlow's quantizer `op` gives for a little less than `x`, and a little more."""
    attributes = {key: op.get_attr(key) for key in op.node_def.attr if key[0].islower()}
    names = [argument.name for argument in op.op_def.input_arg]

    def quantize(values):
        operands = dict(zip(names, [np.float32(values), *bounds], strict=True))
        return getattr(tf.raw_ops, op.type)(**operands, **attributes).numpy()

    step = (quantize(x + 1e9) - quantize(x - 1e9)) / 255
    reach = slack(x) + leeway * step * (op.get_attr("num_bits") == 8)
    return quantize(x - reach), quantize(x + reach)


FILES = [
    pytest.param(number, seeds := list(group), id=f"{seeds[0]}-{seeds[-1]}")
    for number, group in itertools.groupby(range(FIRST, FIRST + COUNT), lambda s: s // SEEDS_A_FILE)
]


@pytest.mark.parametrize("number, seeds", FILES)
def test_random_graphs(number, seeds, tmp_path):
    trial = Trial(number, seeds, tmp_path)
    with contextlib.closing(trial.session):
        trial.check(trial.interpret)
        trial.check(trial.compile)
        widths = {op.get_attr("num_bits") for op in trial.find_quantizers(trial.outputs)[0]}
        words = ["export", trial.path, "-o", tmp_path / "model.onnx", *trial.name(trial.outputs)]
        if widths <= {4, 8, 16} or qat(*words).returncode == 0:
            # The export may round a bias by an eighth of a step.
            trial.check(trial.export, leeway=0.125)
        else:
            assert "ONNX cannot express a width of" in refusal(*words)
