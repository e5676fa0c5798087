"""Every row of the op table, against TensorFlow."""

import collections
import functools
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from graph_runner import Model, run_tool
from op_cases import CASES
from random_graphs import FLOATS, INTEGERS
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry


@functools.cache
def get_case(function):
    model = Model().build(function)
    return model, model.run_tensorflow()


@functools.cache
def get_rows():
    return [line.split("\t") for line in run_tool("qat-op-table", "--rows").decode().splitlines()]


@pytest.mark.parametrize("function", CASES)
@pytest.mark.parametrize("static", [True, False], ids=["static", "open"])
def test_ops(function, static, tmp_path):
    model, expected = get_case(function)
    path = model.convert(tmp_path, static)
    model.check(model.run_qat(path, "--interpret"), expected)
    model.check(model.run_qat(path), expected)


def layouts(m):
    """Layers for which TensorFlow has a CPU kernel only by way of XLA."""
    x, volume = m.floats(2, 4, 6, 8), m.floats(2, 4, 4, 6, 5)
    dense, depthwise, deep = m.weights(3, 2, 4, 4), m.weights(3, 2, 4, 2), m.weights(2, 2, 2, 4, 4)
    options = dict(strides=[1, 1, 2, 2], padding="SAME", data_format="NCHW")
    yield tf.nn.conv2d(x, dense, [1, 1, 2, 1], [[0, 0], [0, 0], [1, 0], [2, 1]], "NCHW")
    yield tf.nn.depthwise_conv2d(x, depthwise, **options)
    yield tf.nn.conv2d_transpose(x, dense, [2, 4, 12, 16], **options)
    yield tf.nn.max_pool2d(x, [1, 1, 3, 2], **options), tf.nn.avg_pool2d(x, [1, 1, 3, 2], **options)
    yield tf.raw_ops.MaxPoolV2(input=x, ksize=[1, 1, 3, 2], **options)
    yield tf.nn.space_to_depth(x, 2, data_format="NCHW")
    yield tf.nn.depth_to_space(x, 2, data_format="NCHW")
    options = dict(strides=[1, 1, 1, 2, 1], padding="SAME", data_format="NCDHW")
    yield tf.nn.conv3d(volume, deep, **options)
    yield tf.nn.conv3d_transpose(volume, deep, [2, 4, 4, 12, 5], **options)
    yield tf.nn.max_pool3d(volume, 2, **options), tf.nn.avg_pool3d(volume, 2, **options)

    x, volume = m.floats(2, 6, 5, 4), m.floats(2, 5, 6, 5, 4)
    options = dict(strides=[1] * 4, padding="SAME", dilations=[1, 2, 3, 1])
    yield tf.raw_ops.DepthwiseConv2dNative(input=x, filter=depthwise, **options)
    yield tf.nn.conv2d_transpose(x, dense, [2, 6, 5, 4], **options)
    options = dict(strides=[1] * 5, padding="SAME", dilations=[1, 2, 1, 3, 1])
    yield tf.nn.conv3d(volume, deep, **options)
    yield tf.nn.conv3d_transpose(volume, deep, [2, 5, 6, 5, 4], **options)
    yield tf.nn.conv3d(volume, deep[..., :2, :], [1] * 5, "VALID")


def test_layouts_groups_and_dilations(tmp_path):
    """Plain TensorFlow runs them once they are frozen, and so has the values to compare with."""
    model = Model().build(layouts)
    outputs = [f"--output={name}" for name in model.outputs]
    run_tool("qat", "freeze", model.save(tmp_path), "-o", tmp_path / "frozen.pb", *outputs)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        frozen = tf.compat.v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
        tf.import_graph_def(frozen, name="")
        expected = session.run(model.outputs, model.feeds)
    model.check(model.run_qat(model.save(tmp_path), "--interpret"), expected)


def test_retired_norm(tmp_path):
    """TensorFlow no longer has a kernel for the op, but it has a function for its formula."""
    model = Model()
    x, statistics = model.weights(2, 3, 3, 4), np.abs(model.weights(4, 4))
    model.build(lambda m: [tf.compat.v1.nn.fused_batch_norm(m.feed(x), *statistics)[0]])
    graph = model.graph.as_graph_def()
    (node,) = (node for node in graph.node if node.op == "FusedBatchNormV3")
    node.op = "BatchNormWithGlobalNormalization"
    node.ClearField("attr")
    node.attr["T"].type = tf.float32.as_datatype_enum
    node.attr["variance_epsilon"].f = 0.01
    for scaled in [False, True]:
        node.attr["scale_after_normalization"].b = scaled
        (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
        expected = tf.nn.batch_norm_with_global_normalization(x, *statistics, 0.01, scaled)
        model.check(model.run_qat(tmp_path / "graph.pb", "--interpret"), [expected])


def test_every_row_has_a_case():
    graphs = [get_case(function)[0].graph for function in CASES]
    covered = {op.type for graph in graphs for op in graph.get_operations()}
    covered.add("BatchNormWithGlobalNormalization")
    assert {name for name, _, _, build, _ in get_rows() if build} - covered == set()


def spell_output(output, defaults):
    if output.type_list_attr:
        return f"{output.name}:[{output.type_list_attr}]"
    dtype = f"${output.type_attr}" if output.type_attr else tf.as_dtype(output.type).name
    if output.type_attr in defaults:
        dtype += "=" + tf.as_dtype(defaults[output.type_attr]).name
    count = f"*{output.number_attr}" if output.number_attr else ""
    return f"{output.name}:{dtype}{'&' * output.is_ref}{count}"


def test_rows_agree_with_the_registry():
    for name, operands, outputs, *_ in get_rows():
        op = op_def_registry.get(name)
        defaults = {
            attr.name: attr.default_value.type for attr in op.attr if attr.default_value.type
        }
        assert outputs == " ".join(spell_output(output, defaults) for output in op.output_arg), name
        if any(operand.number_attr or operand.type_list_attr for operand in op.input_arg):
            assert "*" in operands, name
        else:
            assert len(operands) == len(op.input_arg), name


def get_rules():
    """For each op that compiles, what its row says of each attribute, such as `:float` or `~`."""
    pattern = r"(~?)(\w+)(\S*)"
    return {
        name: {key: ignored + rule for ignored, key, rule in re.findall(pattern, attributes)}
        for name, _, _, build, attributes in get_rows()
        if build or attributes
    }


def test_rows_list_every_attribute():
    """qat refuses whatever a row does not list, so a dtype or a choice must come with its rule."""
    for name, rules in get_rules().items():
        attributes = op_def_registry.get(name).attr
        assert set(rules) == {attr.name for attr in attributes}, name
        for attr in attributes:
            rule, choices = rules[attr.name], attr.allowed_values.list.s
            assert rule.startswith(":") == (attr.type in ("type", "list(type)")), (name, attr.name)
            if choices:
                assert rule.startswith("="), (name, attr.name)
                assert set(rule[1:].encode().split(b"|")) <= set(choices), (name, attr.name)


def test_every_attribute_has_a_case():
    """Each one that has an effect leaves its default, and each choice is taken."""
    seen = collections.defaultdict(list)
    for model in [Model().build(layouts), *(get_case(function)[0] for function in CASES)]:
        for node in model.graph.as_graph_def().node:
            for key, value in node.attr.items():
                seen[node.op, key].append(value)
    missing = []
    # test_quantizers.py has the cases of the quantizers, which have no build function.
    rules = get_rules()
    for name in {name for name, _ in seen} & {row[0] for row in get_rows() if row[3]}:
        for attr in op_def_registry.get(name).attr:
            rule, values = rules[name][attr.name], seen[name, attr.name]
            if rule.startswith("="):
                untried = set(rule[1:].split("|")) - {value.s.decode() for value in values}
                missing += [(name, attr.name, choice) for choice in untried]
            elif not rule and all(value == attr.default_value for value in values):
                missing.append((name, attr.name))
    assert missing == []


@functools.cache
def get_examples():
    """The first node of each op in the cases, with the values of its operands."""
    examples = {}
    for function in CASES:
        model, fresh = get_case(function)[0], {}
        for op in model.graph.get_operations():
            if op.type not in examples and op.inputs:
                fresh.setdefault(op.type, op)
        values = model.run_tensorflow([list(op.inputs) for op in fresh.values()])
        examples |= {op.type: (op, v) for op, v in zip(fresh.values(), values, strict=True)}
    return examples


def retype(op, values, key, dtype):
    """The operands and attributes of `op` with `dtype` for its attribute `key`."""
    attrs = {name: op.get_attr(name) for name in op.node_def.attr} | {key: dtype}
    keys = [
        argument.type_attr
        for argument in op.op_def.input_arg
        for _ in range(attrs.get(argument.number_attr, 1))
    ]
    operands = []
    for value, own in zip(map(np.asarray, values), keys, strict=True):
        if key in (own, "DstT") and value.dtype.kind == "f":
            # Such numbers are in every op's domain, or else give NaN.
            value = np.minimum(abs(np.nan_to_num(value)), 3) + (0.25 if dtype.is_floating else 1)
        operands.append(value.astype(dtype.as_numpy_dtype) if own == key else value)
    return operands, attrs


@pytest.mark.parametrize("name", ["bool", *INTEGERS, *FLOATS])
def test_every_dtype_that_tensorflow_computes(name, tmp_path):
    dtype, expected = tf.as_dtype(name), []

    def portable(tensor):
        if tensor.dtype.is_complex:
            return tf.stack([tf.math.real(tensor), tf.math.imag(tensor)])
        return tf.cast(tensor, tf.float32) if tensor.dtype == tf.bfloat16 else tensor

    variants = []
    for op, values in get_examples().values():
        for attr in op.op_def.attr:
            allowed = attr.allowed_values.list.type or [dtype.as_datatype_enum]
            if attr.type != "type" or dtype.as_datatype_enum not in allowed:
                continue
            # TensorFlow's kernel rounds every integer to zero, and tf.round avoids it.
            if op.type == "Round" and dtype.is_integer:
                continue
            operands, attrs = retype(op, values, attr.name, dtype)
            flat = [x for k, v in attrs.items() for x in (k, getattr(v, "as_datatype_enum", v))]
            tensors = [tf.constant(operand) for operand in operands]
            try:
                results = execute.execute(
                    op.type.encode(), len(op.outputs), tensors, tuple(flat), context.context()
                )
            except tf.errors.OpError:
                continue
            # The reserve spaces of a norm are left out.
            variants.append((op, attr.name, operands))
            expected += [portable(result).numpy() for result in results[:3]]

    def body(m):
        for op, key, operands in variants:
            # TensorFlow's shape inference aborts on some constants of narrow types.
            inputs = [tf.compat.v1.placeholder_with_default(x, x.shape) for x in operands]
            attrs = {**op.node_def.attr, key: tf.compat.v1.AttrValue(type=dtype.as_datatype_enum)}
            node = m.graph.create_op(op.type, inputs, name=f"{op.type}_{key}", attrs=attrs)
            yield from map(portable, node.outputs[:3])

    model = Model().build(body)
    tolerance = {"float16": 4e-3, "bfloat16": 4e-2}.get(name, 1e-5)
    model.check(model.run_qat(model.save(tmp_path), "--interpret"), expected, tolerance)


def test_documentation_is_current():
    page = (Path(__file__).parents[2] / "docs" / "supported-ops.md").read_text()
    assert f"-->\n{run_tool('qat-op-table').decode()}\n" in page
