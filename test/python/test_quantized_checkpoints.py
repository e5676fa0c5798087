"""Checkpoints whose trainable variables are stored as qint8."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from contrib_models import variable
from qat_mlir import checkpoints
from training_support import checkpoint_keys, new_graph, started_session


def build(graph):
    weights = [variable("fc/w", [30, 20]), variable("small", [9], deviation=1e-4)]
    weights.append(variable("zero", [2], deviation=0))
    step = tf.train.get_or_create_global_step()
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [5]), 0)
    checkpoints.add_quantization_variables(graph)
    checkpoints.add_quantization_variables(graph)
    return weights, step, table.lookup(tf.constant(1))


@pytest.mark.parametrize("use_resource", [False, True])
def test_round_trip(use_resource, tmp_path):
    with new_graph(use_resource) as graph:
        weights, step, _ = build(graph)
        with started_session() as session:
            expected = session.run([w.assign(w * 3) for w in weights])
            session.run(step.assign(7))
            graph.finalize()
            prefix = checkpoints.save_quantized_model(session, tmp_path / "model")
    parts = "quantized", "min_range", "max_range"
    assert checkpoint_keys(prefix) == {"global_step"} | {
        f"{name}/{part}" for name in ("fc/w", "small", "zero") for part in parts
    }
    assert (
        tf.train.load_checkpoint(prefix).get_variable_to_dtype_map()["fc/w/quantized"] == tf.qint8
    )

    with new_graph(use_resource) as graph, tf.Session() as session:
        weights, step, entry = build(graph)
        checkpoints.load_quantized_model(session, prefix)
        assert session.run([step, entry]) == [7, 5]
        for actual, value in zip(session.run(weights), expected, strict=True):
            assert np.abs(actual - value).max() <= np.abs(value).max() / 127 * 0.501


def test_errors(tmp_path):
    with new_graph() as graph:
        build(graph)
        with started_session() as session:
            prefix = checkpoints.save_quantized_model(session, tmp_path / "model")
            variable("late", [1])
            with pytest.raises(ValueError, match="late has no quantized copy"):
                checkpoints.load_quantized_model(session, prefix)
            checkpoints.add_quantization_variables(graph)
            with pytest.raises(tf.errors.NotFoundError, match="late/quantized"):
                checkpoints.load_quantized_model(session, prefix)
