"""Graphs with loops, branches and state, and the inputs of several calls of each."""

import contextlib
import dataclasses
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

v1 = tf.compat.v1
WIDTH = 16


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def matrix(rows=WIDTH, columns=WIDTH, seed=0):
    return normal(rows, columns, seed=seed) / np.float32(rows**0.5)


@contextlib.contextmanager
def control_flow(version):
    before = control_flow_util.ENABLE_CONTROL_FLOW_V2
    control_flow_util.ENABLE_CONTROL_FLOW_V2 = version == 2
    try:
        yield
    finally:
        control_flow_util.ENABLE_CONTROL_FLOW_V2 = before


@dataclasses.dataclass
class Case:
    function: Callable
    calls: list

    def build(self, version):
        """Inputs are x0, x1, ... and outputs y0, y1, ...; a size that varies is open."""
        with control_flow(version), tf.Graph().as_default() as graph:
            inputs = []
            for index, values in enumerate(zip(*self.calls, strict=True)):
                sizes = zip(*(np.shape(value) for value in values), strict=True)
                shape = [size[0] if len(set(size)) == 1 else None for size in sizes]
                inputs.append(v1.placeholder(np.asarray(values[0]).dtype, shape, f"x{index}"))
            keras.utils.set_random_seed(0)
            results = tf.nest.flatten(self.function(*inputs))
            outputs = [tf.identity(y, f"y{index}").name for index, y in enumerate(results)]
        return graph, outputs

    def run(self, session, outputs):
        return [
            session.run(outputs, {f"x{index}:0": value for index, value in enumerate(call)})
            for call in self.calls
        ]

    def save(self, version, folder):
        """Writes a SavedModel; gives the names of the outputs, and their values in each call."""
        graph, outputs = self.build(version)
        with graph.as_default(), v1.Session() as session:
            session.run(v1.global_variables_initializer())
            inputs = [f"x{index}:0" for index in range(len(self.calls[0]))]
            ports = [
                {name[:-2]: graph.get_tensor_by_name(name) for name in names}
                for names in (inputs, outputs)
            ]
            v1.saved_model.simple_save(session, str(folder), *ports)
            return outputs, self.run(session, outputs)


LOOPS, STREAMS = {}, {}


def case(table, *calls):
    def register(function):
        table[function.__name__] = Case(function, [c if type(c) is tuple else (c,) for c in calls])
        return function

    return register


ROWS = [normal(rows, WIDTH) for rows in (1, 3, 40)]
SEQUENCES = [normal(steps, batch, WIDTH) for steps, batch in [(1, 1), (7, 3), (40, 2)]]
COUNTED = [(normal(2, WIDTH), np.int32(count)) for count in (0, 1, 6, -2)]


@case(LOOPS, *ROWS, np.abs(ROWS[1]), -np.abs(ROWS[1]))
def branch(x):
    return tf.cond(
        tf.reduce_sum(x) > 0,
        lambda: (tf.tanh(x @ matrix()), x),
        lambda: (tf.nn.relu(x @ matrix(seed=1)), tf.ones_like(x)),
    )


@case(LOOPS, *COUNTED)
def constants_among_results(x, count):
    def step(i, h, _):
        return i + 1, h * 2, tf.constant(3.0)

    chosen = tf.cond(count > 0, lambda: (-x, 1.0, x), lambda: (x * x, 2.0, tf.ones_like(x)))
    return chosen, tf.while_loop(lambda i, *_: i < count, step, (0, x, 0.0))


@case(LOOPS, *((normal(2, WIDTH), np.int32(index)) for index in range(-1, 4)))
def switch_case(x, index):
    return tf.switch_case(index, [lambda: x @ matrix(), lambda: -x, lambda: tf.sigmoid(x)])


@case(LOOPS, *((normal(2, WIDTH), np.int32(index)) for index in (0, 1, 9)))
def guarded_gather(x, index):
    return tf.cond(index < 2, lambda: tf.gather(x, index), lambda: tf.zeros([WIDTH]))


@case(LOOPS, *COUNTED)
def counted(x, count):
    def step(i, h):
        return i + 1, tf.tanh(h @ matrix() + x @ matrix(seed=1))

    return tf.while_loop(lambda i, _: i < count, step, (0, x))


@case(LOOPS, *COUNTED)
def rotation(x, count):
    def step(i, a, b, c):
        return i + 1, b, c, a + tf.reverse(c, [1])

    return tf.while_loop(lambda i, *_: i < count, step, (0, x, x * 2, x))


@case(LOOPS, *(np.int32(start) for start in (1, 6, 27)))
def collatz(start):
    def step(n, steps):
        return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), steps + 1

    return tf.while_loop(lambda n, _: n > 1, step, (start, 0))[1]


@case(LOOPS, *COUNTED)
def nested(x, count):
    def outer(i, h):
        inner = tf.while_loop(
            lambda j, _: j <= i, lambda j, g: (j + 1, tf.tanh(g @ matrix() + h)), (0, x)
        )
        return i + 1, inner[1]

    return tf.while_loop(lambda i, _: i < count, outer, (0, x))[1]


@case(LOOPS, *COUNTED)
def loop_in_branch(x, count):
    def loop():
        return tf.while_loop(lambda i, _: i < count, lambda i, h: (i + 1, h @ matrix()), (0, x))[1]

    return tf.cond(count > 1, loop, lambda: x)


@case(LOOPS, *ROWS)
def until_small(x):
    return tf.while_loop(lambda h: tf.reduce_max(tf.abs(h)) > 0.1, lambda h: [h * 0.6], [x])


@case(LOOPS, *SEQUENCES)
def scan(x):
    return tf.scan(lambda h, row: tf.tanh(h @ matrix() + row @ matrix(seed=1)), x, x[0] * 0)


@case(LOOPS, *SEQUENCES)
def scan_backwards(x):
    return tf.scan(lambda h, row: tf.tanh(h + row @ matrix()), x, reverse=True)


@case(LOOPS, *SEQUENCES)
def map_and_fold(x):
    return tf.map_fn(lambda row: tf.nn.softmax(row @ matrix()), x), tf.foldl(tf.maximum, x)


@case(LOOPS, *((x, np.int32(np.arange(x.shape[1]) * 2 + 1)) for x in SEQUENCES))
def dynamic_rnn(x, lengths):
    class Cell:
        state_size = output_size = WIDTH
        zero_state = None

        def __call__(self, row, h):
            h = tf.tanh(tf.concat([row, h], 1) @ matrix(2 * WIDTH))
            return h, h

    return v1.nn.dynamic_rnn(Cell(), x, lengths, x[0] * 0, time_major=True)


VOCABULARY, END, LONGEST = 12, 5, 30
PROMPTS = [normal(1, WIDTH, seed=seed) for seed in range(8)]


def decode_step(token, h):
    h = tf.tanh(tf.gather(normal(VOCABULARY, WIDTH), token) @ matrix() + h @ matrix(seed=1))
    logits = h @ matrix(WIDTH, VOCABULARY)
    return tf.argmax(logits, 1, tf.int32), h, logits


@case(LOOPS, *PROMPTS)
def decoder_with_array(h):
    def step(i, token, h, tokens, scores):
        token, h, logits = decode_step(token, h)
        return i + 1, token, h, tokens.write(i, token[0]), scores.write(i, logits)

    arrays = [tf.TensorArray(dtype, 0, dynamic_size=True) for dtype in (tf.int32, tf.float32)]
    *_, tokens, scores = tf.while_loop(
        lambda i, token, *_: (i < LONGEST) & tf.not_equal(token[0], END),
        step,
        (0, tf.zeros([1], tf.int32), h, *arrays),
    )
    return tokens.stack(), scores.stack()


@case(LOOPS, *PROMPTS)
def decoder_with_concat(h):
    def step(tokens, h):
        token, h, _ = decode_step(tf.reshape(tokens[-1], [1]), h)
        return tf.concat([tokens, token], 0), h

    return tf.while_loop(
        lambda tokens, _: tf.not_equal(tokens[-1], END),
        step,
        (tf.zeros([1], tf.int32), h),
        (tf.TensorShape([None]), h.shape),
        maximum_iterations=LONGEST,
    )


@case(LOOPS, *PROMPTS)
def decoder_with_buffer(h):
    def step(i, token, h, tokens):
        token, h, _ = decode_step(token, h)
        return i + 1, token, h, tf.tensor_scatter_nd_update(tokens, [[i]], token)

    count, _, _, tokens = tf.while_loop(
        lambda i, token, *_: (i < LONGEST) & tf.not_equal(token[0], END),
        step,
        (0, tf.zeros([1], tf.int32), h, tf.fill([LONGEST], -1)),
    )
    return tokens, tokens[:count]


def make_recurrent(kind, units=WIDTH):
    def bidirectional(sequences):
        return keras.layers.Bidirectional(kind(units, return_sequences=sequences))

    layers = [bidirectional(True), bidirectional(True), keras.layers.Dense(4)]
    return keras.Sequential([keras.Input((None, WIDTH)), *layers])


def variable(value, version=2):
    return v1.Variable(value, use_resource=version == 2)


CHUNKS = [normal(1, 4, WIDTH, seed=seed) for seed in range(6)]


def streaming_convolution(x, version):
    past = variable(normal(1, 2, WIDTH), version)
    window = tf.concat([past, x], 1)
    with tf.control_dependencies([past.assign(window[:, -2:])]):
        return tf.nn.conv1d(window, normal(3, WIDTH, 8) / 7, 1, "VALID")


@case(STREAMS, *CHUNKS)
def resource_buffer(x):
    return streaming_convolution(x, 2)


@case(STREAMS, *CHUNKS)
def reference_buffer(x):
    return streaming_convolution(x, 1)


@case(STREAMS, *CHUNKS)
def running_mean(x):
    count, total = variable(np.int64(0)), variable(np.ones(WIDTH, np.float32))
    return total.assign_add(tf.reduce_sum(x, [0, 1])) / tf.cast(count.assign_add(4), tf.float32)


@case(STREAMS, *CHUNKS)
def exchange(x):
    first, second = variable(CHUNKS[0]), variable(CHUNKS[1])
    a, b = first + 0.0, second + 0.0
    with tf.control_dependencies([a, b]):
        updates = [first.assign(b), second.assign(a + x)]
    with tf.control_dependencies(updates):
        return tf.identity(a), tf.identity(b)


@case(STREAMS, *(normal(steps, 1, WIDTH) for steps in (3, 1, 9, 2)))
def recurrent(x):
    h = variable(np.zeros((1, WIDTH), np.float32))
    y = tf.scan(lambda h, row: tf.tanh(h @ matrix() + row @ matrix(seed=1)), x, h + 0.0)
    with tf.control_dependencies([h.assign(y[-1])]):
        return tf.identity(y)


@case(STREAMS, *CHUNKS)
def assigned_in_branch(x):
    peak = variable(np.float32(0))
    return tf.cond(x[0, 0, 0] > peak, lambda: peak.assign(x[0, 0, 0]) + 0.0, lambda: -peak)


@case(STREAMS, *COUNTED)
def assigned_in_loop(x, count):
    total = variable(np.zeros((2, WIDTH), np.float32))

    def step(i):
        with tf.control_dependencies([total.assign_add(x * tf.cast(i, tf.float32))]):
            return [i + 1]

    steps = tf.nest.flatten(tf.while_loop(lambda i: i < count, step, [0], parallel_iterations=1))
    with tf.control_dependencies(steps):
        return total.read_value()


@case(STREAMS, *(normal(rows, WIDTH) for rows in (3, 1, 1, 4)))
def cache(x):
    length, keys = variable(np.int32(0)), variable(np.zeros((10, WIDTH), np.float32))
    start, count = length + 0, tf.shape(x)[0]
    written = v1.scatter_update(keys, tf.range(count) + start, x @ matrix())
    with tf.control_dependencies([written]):
        return tf.matmul(x, keys.read_value(), transpose_b=True), length.assign(start + count)
