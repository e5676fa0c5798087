"""`finetune`: quantization-aware training of a model file, with no model code."""

import contextlib
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qat_mlir._batches import ArrayBatches, Batches, DatasetBatches
from qat_mlir._compile import compile
from qat_mlir._labels import is_binary, measure_cross_entropy, to_probabilities
from qat_mlir._models import open_model
from qat_mlir._native import Array
from qat_mlir._quantize import QuantizedModel, print_score, quantize
from qat_mlir._samples import Batch, Samples, is_dataset, read_inputs, spell_inputs, split_element
from qat_mlir._tools import QatError, run_tool, spell_flags

_CALIBRATION_SAMPLES = 512
_WARM_UP = 0.05

ProgressFn = Callable[[int, int, float], None]


class _ProgressLine:
    """Rewrites one line on a terminal, and otherwise prints one for each tenth of the work."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._losses: list[float] = []

    def __call__(self, step: int, steps: int, loss: float) -> None:
        self._losses.append(loss)
        terminal = sys.stderr.isatty()
        parts = 100 if terminal else 10
        if step * parts // steps == (step - 1) * parts // steps:
            return
        elapsed = time.monotonic() - self._start
        text = f"step {step}/{steps}  loss {np.mean(self._losses):.4f}  {elapsed:.0f} s"
        print(text, end="\x1b[K\r" if terminal and step < steps else "\n", file=sys.stderr)
        self._losses.clear()


def _open_data(
    path: Path,
    flags: list[str],
    samples: Samples,
    labels: ArrayLike | None,
    batch_size: int,
    seed: int | None,
    folder: str,
) -> tuple[list[str], Batches]:
    """The names of the inputs, and their batches."""
    inputs = read_inputs(path, flags, samples.get_names())
    if not inputs:
        raise ValueError("the model has no inputs")
    names, shape = [entry.name for entry in inputs], inputs[0].shape
    fixed_size = shape[0] if shape and shape[0] > 0 else None
    data = samples.data
    if is_dataset(data):
        if labels is not None:
            raise ValueError("a dataset carries its own labels, as pairs of inputs and labels")
        first = split_element(samples.peek(len(names)), names).inputs[0]
        if shape and first.ndim == len(shape) - 1:
            data = data.batch(batch_size)
        return names, DatasetBatches(data, names, fixed_size)
    if samples.is_stream:
        # A stream may not start again, and is shuffled from files.
        files, label_file = samples.write(folder, path, flags)
        data = {name: np.load(file, mmap_mode="r") for name, file in files.items()}
        labels = np.load(label_file, mmap_mode="r") if labels is None and label_file else labels
    arrays = split_element(data, names).inputs
    return names, ArrayBatches(arrays, labels, fixed_size or batch_size, seed)


def _find_logits(scores: Any) -> tuple[Any, bool]:
    """The tensor before a final softmax, and whether there is one."""
    op = scores.op
    while op.type in ("Identity", "Reshape", "Squeeze"):
        op = op.inputs[0].op
    return (op.inputs[0], True) if op.type == "Softmax" else (scores, False)


def _distillation_loss(scores: Any, target: Any, variance: float) -> Any:
    import tensorflow as tf

    logits, has_softmax = _find_logits(scores)

    def diverge_from(wanted: Any) -> Any:
        terms = tf.math.xlogy(wanted, wanted) - wanted * tf.nn.log_softmax(logits)
        return tf.reduce_mean(tf.reduce_sum(terms, -1))

    if has_softmax:
        return diverge_from(tf.reshape(target, tf.shape(logits)))
    error = tf.reduce_mean(tf.square(scores - target)) / variance
    # Rows may be class scores, of which the highest matter most. If they are not, the divergence
    # is still least where the two models agree.
    return error / 4 + diverge_from(tf.nn.softmax(target)) if target.shape.rank == 2 else error


def _label_loss(scores: Any, labels: Any) -> Any:
    import tensorflow as tf

    logits, _ = _find_logits(scores)
    wanted = tf.reshape(labels, tf.shape(logits))
    return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(wanted, logits))


def _binary_label_loss(scores: Any, labels: Any) -> Any:
    """A score that does not come from a sigmoid counts as a logit."""
    import tensorflow as tf

    op = scores.op
    while op.type in ("Identity", "Reshape", "Squeeze", "FakeQuantWithMinMaxVars"):
        op = op.inputs[0].op
    logits = op.inputs[0] if op.type == "Sigmoid" else scores
    wanted = tf.reshape(labels, tf.shape(logits))
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits))


def _schedule(step: int, steps: float) -> float:
    warm = min(1.0, (step + 1) / (_WARM_UP * steps))
    return warm * (1 + math.cos(math.pi * min(step / steps, 1))) / 2


def _minimize(loss: Any, groups: Sequence[list[Any]], paces: Any) -> Any:
    """A step of Adam, with a learning rate for each group of variables."""
    import tensorflow as tf

    gradients = iter(tf.gradients(loss, [variable for group in groups for variable in group]))
    updates = []
    for index, group in enumerate(groups):
        pairs = [(next(gradients), variable) for variable in group]
        if any(gradient is not None for gradient, _ in pairs):
            optimizer = tf.compat.v1.train.AdamOptimizer(paces[index], epsilon=1e-12)
            updates.append(optimizer.apply_gradients(pairs))
    return tf.group(updates)


def _train(
    model: QuantizedModel,
    teacher: Callable[..., list[Array]],
    expected: list[Array],
    batches: Batches,
    has_labels: bool,
    epochs: int,
    rate: float,
    progress: ProgressFn | None,
) -> QuantizedModel:
    """`expected` is what `teacher`, the float model, gives for some samples."""
    import tensorflow as tf

    from qat_mlir._student import Student

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        student = Student(model, rate)
        targets = [v1.placeholder(tf.float32, [None] * array.ndim) for array in expected]
        variances = [float(array.var(dtype=np.float64)) or 1.0 for array in expected]
        loss = tf.add_n(list(map(_distillation_loss, student.scores, targets, variances)))
        labels, paces = v1.placeholder(tf.float32), v1.placeholder(tf.float32, [None])
        if has_labels:
            label_loss = _binary_label_loss if is_binary(expected[0].shape) else _label_loss
            loss += label_loss(student.scores[0], labels)
        update = _minimize(loss, list(student.variables.values()), paces)
        initialize = v1.global_variables_initializer()

    steps, step = epochs * batches.count_steps(), 0
    # Entering the session would end eager execution, which a dataset needs.
    with contextlib.closing(v1.Session(graph=graph)) as session:
        session.run(initialize)
        for batch in (batch for _ in range(epochs) for batch in batches):
            data = [
                np.asarray(array, tensor.dtype.as_numpy_dtype)
                for array, tensor in zip(batch.inputs, student.inputs, strict=True)
            ]
            wanted = teacher(*data)
            feeds = dict(zip([*student.inputs, *targets], data + wanted, strict=True))
            if batch.labels is not None:
                feeds[labels] = to_probabilities(batch.labels, wanted[0].shape)
            feeds[paces] = [_schedule(step, stop * steps) for stop in student.variables]
            value, _ = session.run([loss, update], feeds)
            step += 1
            if not np.isfinite(value):
                raise QatError(f"the loss is {value} at step {step}; are all samples finite?")
            if progress:
                progress(step, steps, float(value))
        return student.freeze(session)


def _fits_labels_better(
    student: Callable[..., list[Array]], teacher: Callable[..., list[Array]], held: Batch, size: int
) -> bool:
    """Labels may lead a model away from the float one, and to its gain."""
    assert held.labels is not None
    count = len(held.labels)
    rows = np.resize(np.arange(count), (-(-count // size), size))
    tuned, exact = (
        np.concatenate([model(*(array[part] for array in held.inputs))[0] for part in rows])
        for model in (student, teacher)
    )
    labels, are_logits = held.labels[rows.ravel()], not 0 <= exact.min() <= exact.max() <= 1
    after, before = (measure_cross_entropy(s, labels, are_logits) for s in (tuned, exact))
    return after < before


def _judge(
    model: QuantizedModel,
    path: Path,
    samples: Mapping[str, Array],
    flags: list[str],
) -> None:
    """Raises below the floor, and otherwise puts the score into the model's summary."""
    with tempfile.TemporaryDirectory(prefix="qat-") as folder:
        file = Path(folder, "tuned.pb")
        model.save(file)
        inputs = spell_inputs(Samples(samples).write(folder, path, flags)[0])
        done = run_tool("qat", "score", path, file, "--json", *flags, *inputs)
    score = json.loads(done.stdout)["score"]
    model.summary = model.summary | {"score": score, "output_snr_db": score["db"]}


def finetune(
    path_or_graph: Any,
    data: Any,
    labels: ArrayLike | None = None,
    outputs: Sequence[str] | None = None,
    weight_bits: int = 4,
    activation_bits: int = 4,
    epochs: int = 1,
    *,
    batch_size: int = 64,
    learning_rate: float | None = None,
    seed: int | None = 0,
    progress: bool | ProgressFn = True,
    min_snr: float | None = None,
    consts: Mapping[str, bool | float] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    signature: str | None = None,
    **quantize_options: Any,
) -> QuantizedModel:
    """Quantizes a model, then trains its weights, biases and ranges to match the float model.

    `data` maps inputs to arrays of samples, or is one array, or a `tf.data.Dataset`, an iterable
    or a generator function of either, perhaps paired with labels.
    Labels are class indices or one-hot rows for the first output, or 0
    and 1 if that is a single score, and add their cross-entropy to the loss. `learning_rate` is
    Adam's, relative to the size of each layer's weights; by default it follows the widths.
    `progress` may be a function of the step, the number of steps and the loss. Training may start
    from any score, but a result below `min_snr` decibels raises `QatError`. Further options go to
    `quantize`.
    """
    if epochs < 1 or batch_size < 1 or (learning_rate is not None and not learning_rate > 0):
        raise ValueError("epochs, batch_size and learning_rate must be positive")
    loading: dict[str, Any] = {"checkpoint": checkpoint, "signature": signature}
    samples = Samples(data)
    with (
        open_model(path_or_graph, samples) as (path, _),
        tempfile.TemporaryDirectory(prefix="qat-") as folder,
    ):
        flags = spell_flags(output=outputs, const=consts, **loading)
        names, batches = _open_data(path, flags, samples, labels, batch_size, seed, folder)
        held = batches.hold_out()
        sample = batches.sample(_CALIBRATION_SAMPLES)
        model = quantize(
            path,
            dict(zip(names, sample.inputs, strict=True)),
            outputs,
            weight_bits,
            activation_bits,
            min_snr=-math.inf,
            consts=consts,
            **loading,
            **quantize_options,
        )
        first = next(iter(batches), None)
        if first is None or not model.summary["scores"]:
            raise ValueError("training needs a whole batch of data, and a float32 output")
        shapes = {
            name: (None, *array.shape[1:])
            for name, array in zip(model.inputs, first.inputs, strict=True)
        }
        teacher = compile(path, shapes, model.summary["float_scores"], consts=consts, **loading)
        rate = learning_rate or min(1e-2, 3e-3 * 2 ** (4 - min(weight_bits, activation_bits, 7)))
        report = _ProgressLine() if progress is True else progress or None
        expected = teacher(*first.inputs)
        has_labels = first.labels is not None
        tuned = _train(model, teacher, expected, batches, has_labels, epochs, rate, report)
        if min_snr is None and has_labels:
            student = compile(tuned, shapes, model.summary["scores"])
            if _fits_labels_better(student, teacher, held, len(first.inputs[0])):
                min_snr = -math.inf
        flags += spell_flags(min_snr=min_snr) + ["--held-out"] * batches.has_held_out
        _judge(tuned, path, dict(zip(names, held.inputs, strict=True)), flags)
    print_score(tuned.summary)
    return tuned
