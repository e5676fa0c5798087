"""What the tests of the rewriters share."""

import contextlib

import numpy as np
import tensorflow.compat.v1 as tf
from qat_mlir._tools import run_tool


@contextlib.contextmanager
def new_graph(use_resource=False, control_flow_v2=False):
    was_v2 = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if control_flow_v2 else tf.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph, tf.variable_scope("", use_resource=use_resource):
            yield graph
    finally:
        (tf.enable_control_flow_v2 if was_v2 else tf.disable_control_flow_v2)()


def session_of(graph_def):
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return tf.Session(graph=graph)


def started_session(**options):
    session = tf.Session(**options)
    session.run(tf.global_variables_initializer())
    return session


def quantizers(graph_def):
    """Maps the scope of each quantizer to the tensor that it reads."""
    return {
        node.name.rpartition("/")[0]: node.input[0]
        for node in graph_def.node
        if node.op.startswith(("FakeQuant", "QuantizeAndDequantize")) and "Grad" not in node.op
    }


def checkpoint_keys(prefix):
    return {name for name, _ in tf.train.list_variables(str(prefix))}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def qat(*arguments):
    """Runs the command, and returns what it reported."""
    return run_tool("qat", *arguments).stderr.decode()


def read_graph(path):
    return tf.GraphDef.FromString(path.read_bytes())
