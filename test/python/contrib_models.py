"""Models that build alike under TensorFlow 1.14, where contrib made the fixtures, and 2."""

import zlib
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def variable(name, shape, mean=0.0, deviation=0.4, trainable=True):
    """A variable whose initial value depends on its name alone."""
    path = f"{tf.get_variable_scope().name}/{name}"
    value = np.random.RandomState(zlib.crc32(path.encode())).normal(mean, deviation, shape)
    initializer = tf.constant_initializer(value)
    return tf.get_variable(name, shape, initializer=initializer, trainable=trainable)


def channels(x, axis=-1):
    return int(x.shape[axis])


def norm(x, training, fused=True, in_place=False, data_format="NHWC"):
    size = [channels(x, -1 if data_format == "NHWC" else 1)]
    with tf.variable_scope("BatchNorm"):
        gamma, beta = variable("gamma", size, 1, 0.1), variable("beta", size, 0, 0.1)
        moving = [
            variable("moving_mean", size, 0, 0.1, trainable=False),
            variable("moving_variance", size, 1, 0.1, trainable=False),
        ]
        if fused:
            stored = [None, None] if training else moving
            y, *batch = tf.nn.fused_batch_norm(x, gamma, beta, *stored, 1e-3, data_format, training)
        elif training:
            with tf.name_scope("moments"):
                batch = tf.nn.moments(x, list(range(len(x.shape) - 1)), name="of")
        updates = []
        for average, value in zip(moving, batch if training else []):  # noqa: B905
            updates.append(tf.assign_sub(average, (average - value) * 0.1))
        if not fused:
            y = tf.nn.batch_normalization(x, *(batch if training else moving), beta, gamma, 1e-3)
        if in_place and training:
            with tf.control_dependencies(updates):
                return tf.identity(y)
        for update in updates:
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update)
        return y


def finish(y, training, activation, bias):
    if training is not None:
        y = norm(y, training)
    elif bias:
        y = tf.nn.bias_add(y, variable("biases", [channels(y)]))
    return activation(y) if activation else y


def conv(x, name, size=3, kernel=3, stride=1, training=None, activation=tf.nn.relu, bias=True):
    with tf.variable_scope(name):
        weights = variable("weights", [kernel, kernel, channels(x), size])
        y = tf.nn.conv2d(x, weights, [1, stride, stride, 1], "SAME")
        return finish(y, training, activation, bias)


def depthwise(x, name, multiplier=1, training=None, activation=tf.nn.relu6, bias=True):
    with tf.variable_scope(name):
        weights = variable("weights", [3, 3, channels(x), multiplier])
        y = tf.nn.depthwise_conv2d_native(x, weights, [1, 1, 1, 1], "SAME")
        return finish(y, training, activation, bias)


def dense(x, name, size=3, activation=tf.nn.relu, bias=True, deviation=0.4):
    with tf.variable_scope(name):
        y = tf.matmul(x, variable("weights", [channels(x), size], deviation=deviation))
        return finish(y, None, activation, bias)


def flatten(x):
    return tf.reshape(x, [-1, int(np.prod(x.shape.as_list()[1:]))])


def classifier(images, training):
    x = conv(images, "stem", 8, stride=2, training=training)
    with tf.variable_scope("block"):
        y = depthwise(x, "depthwise", training=training)
        x = tf.nn.relu(conv(y, "project", 8, 1, training=training, activation=None) + x)
    x = conv(x, "reduce", 8, stride=2, training=training, activation=tf.nn.relu6)
    return tf.identity(dense(flatten(x), "head", 10, None, deviation=0.05), "logits")


def load_images():
    """Returns 600 training images with their labels, and 400 test images with theirs."""
    images = np.load(EXAMPLES / "test-pixels.npy").reshape(-1, 28, 28, 1) / np.float32(255)
    labels = np.load(EXAMPLES / "test-labels.npy").astype(np.int64)
    return (images[:600], labels[:600]), (images[600:], labels[600:])


def train_classifier(rewrite, prefix, seed=0, steps=150):
    """Trains the rewritten classifier, saves it, and returns the names of its variables."""
    (images, labels), _ = load_images()
    with tf.Graph().as_default(), tf.variable_scope("", use_resource=False):
        x = tf.placeholder(tf.float32, [None, 28, 28, 1], "images")
        y = tf.placeholder(tf.int64, [None], "labels")
        loss = tf.losses.sparse_softmax_cross_entropy(y, classifier(x, True))
        rewrite()
        saver = tf.train.Saver(save_relative_paths=True)
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            step = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
        # Updates of ref variables race with their readers, so the ops run on the calling thread.
        with tf.Session(config=tf.ConfigProto(inter_op_parallelism_threads=-1)) as session:
            session.run(tf.global_variables_initializer())
            for batch in np.random.RandomState(seed).randint(len(images), size=(steps, 32)):
                session.run(step, {x: images[batch], y: labels[batch]})
            saver.save(session, str(prefix), write_state=False)
        return sorted(v.op.name for v in tf.global_variables())


def evaluate_classifier(rewrite, prefix):
    """Returns the logits of the test images, behind their quantizer."""
    _, (images, _) = load_images()
    with tf.Graph().as_default(), tf.variable_scope("", use_resource=False):
        x = tf.placeholder(tf.float32, [None, 28, 28, 1], "images")
        result = tf.negative(classifier(x, False))
        rewrite()
        with tf.Session() as session:
            tf.train.Saver().restore(session, str(prefix))
            return -session.run(result, {x: images})


def measure_accuracies(train_rewrite, eval_rewrite, prefix):
    """Trains on several orders of the batches, since one flipped rounding can cost a run points."""
    _, (_, labels) = load_images()
    accuracies = []
    for seed in range(16):
        train_classifier(train_rewrite, prefix, seed)
        logits = evaluate_classifier(eval_rewrite, prefix)
        accuracies.append(float(np.mean(logits.argmax(1) == labels)))
    return accuracies


def linear(x, name, **options):
    return conv(x, name, activation=None, **options)


def in_scope(name, build):
    with tf.variable_scope(name):
        return build()


def shared_weights(x):
    weights = variable("weights", [3, 3, 3, 3])
    for name in "first", "second":
        with tf.name_scope(name):
            x = tf.nn.relu(tf.nn.conv2d(x, weights, [1, 1, 1, 1], "SAME"))
    return x


def unscoped(x):
    x = flatten(x)
    for name in "abc":
        x = tf.nn.relu6(tf.matmul(x, variable(name, [channels(x), 4])) + variable(name * 2, [4]))
    return x


def dense_norm(x):
    with tf.variable_scope("fc"):
        y = tf.matmul(flatten(x), variable("weights", [48, 5]))
        y = tf.reshape(norm(tf.reshape(y, [-1, 1, 1, 5]), True), tf.shape(y))
        return tf.nn.relu(y)


def arithmetic(x):
    a, b = conv(x, "a"), conv(x, "b")
    return tf.nn.relu(flatten(a * b) * 0.5 + 1) * 2 + flatten(a)


def constant_weights(x):
    weights = tf.identity(tf.constant(np.linspace(-1, 1, 9, dtype=np.float32).reshape(1, 1, 3, 3)))
    return tf.nn.relu(tf.nn.conv2d(conv(x, "a"), weights, [1, 1, 1, 1], "SAME"))


# Each maps to a model of 4x4x3 images, and the arguments of the training rewrite.
PATTERNS = {
    "chain": (lambda x: dense(flatten(depthwise(conv(x, "a"), "b", 2)), "c", 3, None), {}),
    "unscoped": (unscoped, {}),
    "no_bias": (lambda x: conv(x, "a", bias=False), {}),
    "identity": (lambda x: tf.nn.relu(conv(x, "a", activation=tf.identity)), {}),
    "separable": (lambda x: conv(depthwise(x, "a", activation=None, bias=False), "b"), {}),
    "bypass": (lambda x: in_scope("block", lambda: tf.nn.relu(linear(x, "a") + x)), {}),
    "two_branches": (lambda x: tf.nn.relu6(linear(x, "a") + linear(x, "b")), {}),
    "bare_bypass": (lambda x: in_scope("block", lambda: linear(x, "a") + x), {}),
    "later_sum": (lambda x: in_scope("block", lambda: conv(x, "a") + conv(x, "b")), {}),
    "later_sum_relu": (lambda x: tf.nn.relu(conv(x, "a") + x), {}),
    "arithmetic": (arithmetic, {}),
    "shared_weights": (shared_weights, {}),
    "constant_weights": (constant_weights, {}),
    "tanh": (lambda x: conv(conv(x, "a", activation=tf.tanh), "b"), {}),
    "symmetric": (arithmetic, {"symmetric": True, "weight_bits": 4, "activation_bits": 5}),
    "delay": (arithmetic, {"quant_delay": 3, "weight_bits": 3, "activation_bits": 3}),
    "scope": (lambda x: conv(conv(conv(x, "a"), "b"), "bb"), {"scope": "b"}),
    "norm": (lambda x: depthwise(conv(x, "a", training=True), "b", 2, training=True), {}),
    "dense_norm": (dense_norm, {}),
    "frozen_norm": (lambda x: conv(x, "a", training=True), {"freeze_bn_delay": 3}),
}


def trace_pattern(name, rewrite, use_resource):
    """Rewrites a pattern and runs it; returns its outputs, and its variables afterwards."""
    build, arguments = PATTERNS[name]
    with tf.Graph().as_default(), tf.variable_scope("", use_resource=use_resource):
        x = tf.placeholder(tf.float32, [2, 4, 4, 3], "x")
        y = tf.negative(build(x))
        updates = tf.get_collection(tf.GraphKeys.UPDATE_OPS)
        rewrite(**arguments)
        outputs = []
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for batch in np.random.RandomState(1).normal(size=(4, 2, 4, 4, 3)):
                outputs.append(session.run(y, {x: batch}))
                # Run together, an update would race with the fold that reads its variable.
                for update in updates:
                    session.run(update, {x: batch})
            return np.stack(outputs), session.run({v.op.name: v for v in tf.global_variables()})
