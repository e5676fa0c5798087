"""Graphs that hold every op of the op table. Each function yields the tensors to compare."""

import functools
import itertools

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

raw = tf.raw_ops
BATCH = 3


def unary(m):
    special = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-10, -1e-10, 7.0, -30.0, 30.0]
    x = m.feed(np.concatenate([m.weights(BATCH, 7), np.float32(special).reshape(BATCH, 4)], 1))
    names = "Abs Ceil Cos Erf Erfc Exp Expm1 Floor Inv Log Log1p Neg Reciprocal Rint Round Rsqrt"
    for name in (
        names
        + " Acos Acosh Asin Asinh Atanh Erfinv Cosh Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh"
    ).split():
        yield getattr(raw, name)(x=x)
    for name in ["Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus", "Softsign"]:
        yield getattr(raw, name)(features=x)
    yield tf.nn.leaky_relu(x, 1.5)
    # Small arguments keep their relative accuracy.
    tiny = m.feed(m.weights(BATCH, 4) * 1e-8)
    yield tf.math.expm1(tiny) * 1e8, tf.math.log1p(tiny) * 1e8
    odd = m.feed(np.float32([[np.nan, 1], [np.inf, -np.inf], [0, -1]]))
    yield tf.math.is_nan(odd), tf.math.is_inf(odd), tf.math.is_finite(odd)
    yield tf.math.log1p(odd), tf.math.expm1(odd), tf.nn.softplus(odd)
    yield tf.maximum(0.0, odd), tf.minimum(x[:, :2], odd), tf.maximum(odd, x[:, :2])
    yield tf.debugging.check_numerics(x, "x")
    for dtype in [tf.int32, tf.int64, tf.int8, tf.bool, tf.float64, tf.float16]:
        yield tf.cast(x, dtype), tf.cast(tf.cast(x, dtype), tf.float32)
    yield raw.Cast(x=x, DstT=tf.float64, Truncate=True)


def binary(m):
    x, y = m.floats(BATCH, 1, 5), m.floats(BATCH, 4, 1)
    i = m.feed(m.random.integers(-20, 20, (BATCH, 5), dtype=np.int32))
    j = m.feed(np.int32([[3], [-4], [7]]))
    common = "Add AddV2 Sub Mul Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Maximum Minimum"
    comparisons = " Equal NotEqual Less LessEqual Greater GreaterEqual SquaredDifference"
    for name in (common + comparisons).split():
        yield getattr(raw, name)(x=x, y=y), getattr(raw, name)(x=i, y=j)
    yield raw.RealDiv(x=x, y=y), tf.pow(tf.abs(x), y), tf.pow(x, 3.0), tf.pow(i, 2)
    yield raw.DivNoNan(x=x, y=tf.nn.relu(y)), raw.MulNoNan(x=x / 0.0, y=tf.nn.relu(y))
    yield tf.atan2(x, y), tf.pow(i, tf.abs(j) * 5), tf.pow(i, [0, 1, 2, 3, 70])
    yield tf.math.xdivy(tf.nn.relu(x), tf.nn.relu(y)), tf.math.xlogy(tf.nn.relu(x), y)
    yield tf.math.xlog1py(tf.nn.relu(x), y)
    for op in (raw.Equal, raw.NotEqual):
        yield op(x=x, y=x[..., :2], incompatible_shape_error=False)
        yield op(x=i, y=j, incompatible_shape_error=False)
    p, q = x > 0, y > 0
    yield p & q, p | q, ~p, raw.SelectV2(condition=p, t=x, e=y)
    yield raw.Select(condition=p, x=x, y=-x), raw.Select(condition=j[:, 0] > 0, x=x, y=-x)
    yield tf.add_n([x, x * x, -x]), raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25)
    yield tf.nn.bias_add(x, m.weights(5)), raw.BiasAddV1(value=x, bias=m.weights(5))
    yield tf.nn.bias_add(m.floats(BATCH, 4, 2, 2), m.weights(4), "NCHW")


def shapes(m):
    x = m.floats(BATCH, 4, 1, 6)
    shape = tf.shape(x)
    batch = shape[0]
    yield shape, tf.shape(x, tf.int64), tf.shape_n([x, x[:, 0]]), tf.size(x), raw.Rank(input=x)
    yield tf.reshape(x, [-1, 24]), tf.reshape(x, [batch, -1]), tf.reshape(x, [-1, 8])
    yield tf.reshape(x, [batch * 2, shape[1] // 2, -1]), tf.reshape(x, [2, -1])
    yield tf.reshape(x, [-1, tf.reduce_prod(shape[1:])]), tf.reshape(x, [-1, 9])
    yield (
        tf.reshape(x, tf.concat([shape[:1], [3, 8]], 0)),
        tf.reshape(x, tf.gather(shape, [3, 0, 1])),
    )
    yield tf.expand_dims(x, -1), tf.expand_dims(x, 0), tf.squeeze(x), tf.squeeze(x, [-2])
    yield tf.transpose(x, [3, 0, 2, 1]), tf.transpose(x, tf.math.invert_permutation([1, 2, 3, 0]))
    yield (
        tf.fill([batch + 1, 2], 2.5),
        tf.fill([batch - 1, batch % 2], 1),
        tf.fill([2], x[0, 0, 0, 0]),
    )
    yield raw.ZerosLike(x=x), raw.OnesLike(x=x), tf.broadcast_to(x, [2, batch, 4, 3, 6])
    yield raw.BroadcastArgs(s0=shape, s1=[5, 1]), tf.cast(batch, tf.float32) * x
    yield tf.tile(x, [2, 1, 3, 2]), tf.tile(m.weights(1, 2), [batch, 1])
    yield tf.range(2, 11, 3), tf.range(1.0, -1.0, -0.3), tf.range(shape[3]), tf.range(0)
    yield raw.LinSpace(start=x[0, 0, 0, 0], stop=2.0, num=5), raw.ListDiff(x=[4, 1, 3], y=[1])
    classes = m.feed(np.int64([[0, 2], [3, -1], [1, 1]]))
    yield tf.one_hot(classes, 3), tf.one_hot(classes, 4, 5, -1, axis=1)
    yield tf.identity(x), tf.identity_n([x, shape]), tf.stop_gradient(x), raw.Snapshot(input=x)
    yield raw.PreventGradient(input=x), tf.ensure_shape(x, [BATCH, None, 1, 6])
    yield tf.compat.v1.placeholder_with_default(x, None)


def indexing(m):
    x, y = m.floats(BATCH, 4, 6), m.floats(BATCH, 4, 6)
    yield tf.concat([x, y, x], -1), tf.concat([x, y], 0), raw.Concat(concat_dim=1, values=[x, y])
    yield tf.stack([x, y]), tf.stack([x, y], -1), tf.unstack(x, axis=1), tf.unstack(x, BATCH)
    yield tf.split(x, 3, -1), tf.split(x, [1, -1, 2], 2)
    yield tf.slice(x, [0, 1, 2], [-1, 2, -1]), tf.slice(x, [0, 0, 0], [tf.shape(x)[0], 1, 3])
    yield tf.slice(x, [1, 0, 0], [2, 4, 1]), x[0], x[-1], x[tf.shape(x)[0] - 1, 1]
    yield x[:, 1], x[..., -1], x[:, None, ::2, ..., None], x[:, ::-1, 4:0:-2], x[:, 3:1], x[:, -9:9]
    yield x[: tf.shape(x)[0], :2], x[:, -1::-3, 5:100:7], tf.reverse(x, [1, -1])
    yield tf.roll(x, 2, 1), tf.roll(x, [-1, 100, 3], [-1, 1, 2]), tf.roll(x, 0, 2)
    margins = [[1, 0], [0, 2], [3, 1]]
    yield tf.pad(x, margins), tf.pad(x, margins, constant_values=1.5)
    for mode in ["REFLECT", "SYMMETRIC"]:
        yield tf.pad(x, [[0, 0], [3, 0], [2, 4]], mode)
    indices = m.feed(m.random.integers(0, 3, (BATCH, 2), dtype=np.int32))
    yield raw.Gather(params=x, indices=[2, 0]), tf.gather(m.weights(5, 3), indices)
    yield tf.gather(x, indices, axis=-1), tf.gather(x, 2, axis=1), tf.gather_nd(x, indices)
    fixed = m.floats(BATCH, 4, 6, open_axes=())
    yield tf.gather(fixed, tf.cast(indices, tf.int64), batch_dims=1, axis=1)
    yield tf.gather(x, indices, batch_dims=1, axis=1), tf.gather(x, indices, batch_dims=-1, axis=2)
    yield tf.gather(fixed[..., None], indices[:, None], batch_dims=1, axis=2)
    yield tf.reverse_sequence(x, indices[:, 0] * 2, seq_axis=1)
    for policy, factor in [("DEFAULT", 1), ("ERROR", 1), ("IGNORE", [2, -1]), ("IGNORE", 2)]:
        yield raw.GatherNd(params=x, indices=indices * factor, bad_indices_policy=policy)
    yield tf.reverse_sequence(fixed, indices[:, 0] * 3, seq_axis=2)
    yield tf.reverse_sequence(fixed, [3, 0, 2, 1], seq_axis=0, batch_axis=1)


def reductions(m):
    x = m.floats(BATCH, 4, 7)
    reducers = [tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_min, tf.reduce_max]
    for reduce in reducers:
        yield reduce(x), reduce(x, [-1, 1], keepdims=True), reduce(x, 0), reduce(x, [])
    whole = tf.cast(x * 2, tf.int32)
    yield tf.reduce_mean(whole, 2), tf.reduce_all(x > -1, 1), tf.reduce_any(x > 1, 2)
    yield tf.argmax(x, -1), tf.argmin(x, 1, tf.int32), tf.math.top_k(x, 3), tf.math.top_k(whole, 7)
    for exclusive, reverse in itertools.product([False, True], repeat=2):
        yield tf.cumsum(x, 2, exclusive, reverse), tf.math.cumprod(x, 1, exclusive, reverse)
    yield tf.nn.softmax(x * 30), tf.nn.log_softmax(x), tf.nn.l2_loss(x)
    yield tf.reduce_all(x > -1, 1, True), tf.reduce_any(x > 1, 2, True)
    holes = tf.sqrt(x + 1)
    yield tf.reduce_max(holes, 2), tf.reduce_min(holes, [0, 1], True), tf.reduce_max(holes)
    yield raw.SoftmaxCrossEntropyWithLogits(features=x[:, 0] * 9, labels=tf.nn.softmax(x[:, 1]))
    labels = m.feed(np.int64([6, 0, 2]))
    yield raw.SparseSoftmaxCrossEntropyWithLogits(features=x[:, 0] * 9, labels=labels)
    image = m.floats(BATCH, 2, 3, 7)
    yield tf.nn.lrn(image), tf.nn.lrn(image, 2, 2.0, 0.1, 0.75)


def norms(m):
    x = m.floats(BATCH, 4, 4, 4)
    scale, offset, mean, variance = *m.weights(3, 4), np.abs(m.weights(4))
    operands = dict(x=x, scale=scale, offset=offset, mean=mean, variance=variance)
    for op, training in itertools.product(["", "V2", "V3"], [False, True]):
        yield getattr(raw, "FusedBatchNorm" + op)(**operands, is_training=training)[:3]
    for op in [raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3]:
        yield op(**operands, exponential_avg_factor=0.25, epsilon=0.1)[:3]
        yield op(**operands, is_training=False, data_format="NCHW")[0]
    for layout in ["NDHWC", "NCDHW"]:
        yield raw.FusedBatchNormV3(**operands | {"x": x[:, :, None]}, data_format=layout)[:3]


def convolutions(m):
    x = m.floats(BATCH, 9, 8, 4, open_axes=(0, 1, 2))
    explicit = [[0, 0], [2, 0], [1, 3], [0, 0]]
    for padding, strides in itertools.product(["SAME", "VALID", explicit], [1, [1, 2, 3, 1]]):
        yield tf.nn.conv2d(x, m.weights(3, 2, 4, 5), strides, padding)
    yield tf.nn.conv2d(x, m.weights(3, 2, 4, 5), 1, "SAME", dilations=[2, 3])
    yield tf.nn.conv2d(x, m.weights(3, 3, 2, 6), 1, "SAME")
    for padding, stride in [("SAME", 1), ("VALID", 2), ("SAME", 2), (explicit, 1)]:
        yield tf.nn.depthwise_conv2d(x, m.weights(3, 2, 4, 2), [1, stride, stride, 1], padding)
    for padding in ["SAME", "VALID"]:
        yield tf.nn.max_pool2d(x, [3, 2], 2, padding), tf.nn.avg_pool2d(x, [2, 3], [1, 2], padding)
    yield tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 0], [1, 2], [0, 0]])
    yield raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 2, 1, 1], padding="SAME")
    pairs = dict(input=x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
    yield raw.MaxPool(**pairs), raw.MaxPoolV2(**pairs)


def transposed_and_dilated(m):
    x = m.floats(BATCH, 4, 3, 2)
    batch = tf.shape(x)[0]
    for taps, stride, padding, size in [
        ((3, 3), 2, "SAME", (8, 6)),
        ((4, 2), 2, "SAME", (7, 5)),
        ((3, 2), 2, "VALID", (10, 6)),
        ((1, 2), 3, "VALID", (12, 8)),
        ((3, 3), 1, "SAME", (4, 3)),
        ((2, 2), 1, [[0, 0], [2, 0], [0, 2], [0, 0]], (3, 2)),
    ]:
        yield tf.nn.conv2d_transpose(x, m.weights(*taps, 5, 2), [batch, *size, 5], stride, padding)
    image = m.floats(BATCH, 9, 8, 2)
    for padding in ["SAME", "VALID"]:
        yield tf.nn.atrous_conv2d(image, m.weights(3, 2, 2, 3), 3, padding)
        yield tf.nn.depthwise_conv2d(image, m.weights(3, 3, 2, 2), [1] * 4, padding, None, [2, 3])
    spread = tf.space_to_batch(image, [2, 2], [[1, 0], [0, 2]])
    y = tf.nn.conv2d(spread, m.weights(2, 2, 2, 3), 1, "VALID")
    yield tf.batch_to_space(y, [2, 2], [[2, 1], [1, 0]])
    rounded = tf.quantization.fake_quant_with_min_max_args(y, -8, 8, num_bits=3)
    yield tf.batch_to_space(rounded, [2, 2], [[0, 0], [0, 1]])


def volumes(m):
    x = m.floats(BATCH, 5, 4, 6, 2)
    for padding, strides in [
        ("SAME", [1, 2, 1, 2, 1]),
        ("VALID", [1] * 5),
        ("VALID", [1, 2, 2, 1, 1]),
    ]:
        y = tf.nn.conv3d(x, m.weights(3, 2, 3, 2, 4), strides, padding)
        yield y
        shape = [tf.shape(x)[0], 5, 4, 6, 3]
        yield tf.nn.conv3d_transpose(tf.tanh(y), m.weights(3, 2, 3, 3, 4), shape, strides, padding)
        yield tf.nn.max_pool3d(x, [2, 3, 2], strides, padding)
        yield tf.nn.avg_pool3d(x, [3, 2, 2], strides, padding)


def matrices(m):
    x, y = m.floats(BATCH, 4), m.floats(BATCH, 5)
    yield x @ m.weights(4, 3), tf.matmul(x, m.weights(3, 4), transpose_b=True)
    yield tf.matmul(x, y, transpose_a=True), tf.matmul(x, x, transpose_b=True)
    a, b = m.floats(BATCH, 2, 4, 5), m.floats(BATCH, 2, 4, 3)
    yield raw.BatchMatMul(x=a, y=b, adj_x=True), raw.BatchMatMulV2(x=a, y=m.weights(5, 2))
    yield raw.BatchMatMulV3(x=a, y=a[:, :1], adj_y=True, Tout=tf.float32)
    yield raw.BatchMatMul(x=a, y=a, adj_y=True)
    yield raw.BatchMatMulV2(x=a, y=b, adj_x=True), raw.BatchMatMulV2(x=a, y=a, adj_y=True)
    yield raw.BatchMatMulV3(x=a, y=b, adj_x=True, Tout=tf.float32), tf.linalg.cross(b, a[..., :3])
    yield tf.tensordot(a, m.weights(5, 3), 1), tf.linalg.band_part(a, 1, 0)
    yield tf.linalg.band_part(a, -1, 2), tf.einsum("abcd->dba", a), tf.einsum("...c->...", a)
    yield tf.einsum("abcd,abce->aebd", a, b), tf.einsum("abcd,axcy->dy", a, b)
    yield tf.einsum("abcd,def->abcfe", a, m.weights(5, 2, 3)), tf.einsum("ab,ac->abc", x, y)
    yield tf.einsum("...cd,...ce->...de", a, m.weights(2, 4, 2))


def images(m):
    x = m.floats(BATCH, 6, 4, 8)
    for op, size in itertools.product(
        [raw.ResizeBicubic, raw.ResizeBilinear, raw.ResizeNearestNeighbor],
        [(12, 8), (4, 7), (1, 4)],
    ):
        for flags in [{}, {"align_corners": True}, {"half_pixel_centers": True}]:
            yield op(images=x, size=size, **flags)
    yield raw.ResizeBilinear(images=tf.cast(x * 9, tf.int32), size=tf.shape(x)[1:3] * 2)
    yield tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME")
    yield tf.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], "VALID")
    yield tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2)
    spread = tf.space_to_batch(x, [3, 2], [[2, 1], [0, 0]])
    yield spread, tf.batch_to_space(spread, [2, 3], [[1, 0], [0, 2]])
    yield tf.space_to_batch(x, [2], [[0, 0]])
    old = raw.SpaceToBatch(input=x, paddings=[[0, 0], [1, 1]], block_size=2)
    yield old, raw.BatchToSpace(input=old, crops=[[0, 1], [0, 0]], block_size=2)


def pixels(m):
    x = m.floats(BATCH, 7, 4, 3)
    options = dict(images=x, size=[3, 6], scale=[3 / 7, 1.5], translation=[0.0, 0.0])
    names = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"
    for name in names.split():
        yield raw.ScaleAndTranslate(**options, kernel_type=name)
    yield raw.ScaleAndTranslate(**options | {"translation": [0.7, -1.3]}, antialias=False)
    colours = tf.round(tf.sigmoid(x * 2) * 4) / 4
    yield tf.image.rgb_to_hsv(colours), tf.image.hsv_to_rgb(tf.sigmoid(x * 2))


def bits(m):
    for dtype in [np.int32, np.uint8, np.int64]:
        limits = np.iinfo(dtype)
        x, y = map(m.feed, m.random.integers(limits.min, limits.max, (2, BATCH, 4), dtype))
        yield x & y, x | y, x ^ y, ~x
        distances = m.feed(
            np.int32([0, 1, 6, 7, 8, 30, 31, 32, 62, 63, 64, -1]).astype(dtype).reshape(3, 4)
        )
        yield tf.bitwise.left_shift(x, distances), tf.bitwise.right_shift(x, distances)
    x = m.floats(BATCH, 2) * [1, -0.0]
    words = tf.bitcast(x, tf.int32)
    yield words, tf.bitcast(words + 1, tf.float32), tf.bitcast(words, tf.uint32)
    yield tf.bitcast(x, tf.int8), tf.bitcast(x, tf.int64), tf.bitcast(tf.cast(x, "half"), "int16")
    yield tf.bitcast(tf.bitcast(x, tf.int16), tf.float32), tf.bitcast(words % 9999, tf.float16)


def scatters(m):
    x, updates = m.floats(4, 3, 2, open_axes=()), m.floats(5, 2, open_axes=())
    known = np.int32([[0, 1], [3, 2], [0, 1], [2, 0], [0, 1]])
    fed = m.feed(known, ())
    for indices, policy in [
        (fed, ""),
        (known, "DEFAULT"),
        (fed, "ERROR"),
        (fed * 2 - [0, 1], "IGNORE"),
    ]:
        options = dict(indices=indices, updates=updates, bad_indices_policy=policy)
        for name in ["Update", "Add", "Sub", "Min", "Max"]:
            yield getattr(raw, "TensorScatter" + name)(tensor=x, **options)
        yield raw.ScatterNd(shape=[4, 3, 2], **options)
    yield tf.scatter_nd(np.zeros((24, 1), np.int32), tf.reshape(x, [-1]), [2])
    for name in ["Sum", "Prod", "Min", "Max"]:
        reduce = getattr(raw, "UnsortedSegment" + name)
        yield reduce(data=x, segment_ids=[2, -1, 2, 0], num_segments=4)
        yield reduce(data=tf.cast(updates * 9, tf.int32), segment_ids=fed - 1, num_segments=4)
    rows = m.floats(BATCH, 4, 3)
    for starts in [[0, 1, 0], m.feed(np.int32([0, 7, -1]), ())]:
        yield xla.dynamic_update_slice(rows, -rows[:, :2, 1:], starts)
    replace = functools.partial(raw.TensorStridedSliceUpdate, input=x)
    yield replace(begin=[3, 1], end=[0, 3], strides=[-2, 1], value=-x[:2, :2])
    masks = dict(begin_mask=1, end_mask=1, new_axis_mask=2, ellipsis_mask=4, shrink_axis_mask=8)
    yield replace(
        begin=[1] * 4, end=[2] * 4, strides=[2, 1, 1, 1], value=x[:2, None, :, 0], **masks
    )
    yield raw.ToBool(input=x[0, 0, 0]), raw.ToBool(input=rows), raw.ToBool(input=rows[:0])


def diagonals(m):
    # TensorFlow infers no shape for a band of an open batch.
    x = m.floats(BATCH, 3, 5, open_axes=())
    aligns = ["RIGHT_LEFT", "RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT", "RIGHT_LEFT"]
    for k, align in zip([0, -1, (-2, 3), (-1, 4), (-2, 3), (-2, 4)], aligns, strict=True):
        band = tf.linalg.diag_part(x, k=k, padding_value=9, align=align)
        yield band, tf.linalg.set_diag(x, band * 2, k=k, align=align)
        yield tf.linalg.diag(band, k=k, padding_value=7, align=align)
        yield tf.linalg.diag(band, k=k, num_rows=3, num_cols=5, align=align)
    x = m.floats(BATCH, 3, 5)
    yield tf.linalg.set_diag(x, -tf.linalg.diag_part(x))
    yield tf.linalg.diag(x, k=1, num_cols=8), tf.linalg.diag(x, k=-1, num_rows=8)


def searches(m):
    x = tf.round(m.floats(BATCH, 6) * 2)
    ordered = np.float32([[0, 1, 1, 2, 3], [0, 0, 0, 0, 0], [1, 1, 2, 2, 9]])
    for side in ["left", "right"]:
        yield tf.searchsorted(ordered, x, side), tf.searchsorted(m.feed(ordered), x, side, tf.int64)
    yield (
        raw.Bucketize(input=x, boundaries=[-1.0, 0.0, 0.5, 2.0]),
        raw.Bucketize(input=x, boundaries=[]),
    )
    for k, targets in itertools.product([1, 3], [[0, 2, 5], [4, 6, -1]]):
        yield tf.math.in_top_k(targets, x, k), tf.math.in_top_k(targets, 1 / x, k)


def detection(m):
    corners = m.random.uniform(-0.1, 0.6, (BATCH, 9, 2)).astype(np.float32)
    all_boxes = m.feed(np.concatenate([corners, corners + np.float32([0.5, 0.45])], -1))
    all_scores = m.floats(BATCH, 9, 2)
    boxes, scores = all_boxes[0], all_scores[0, :, 0]
    lists = dict(boxes=boxes, scores=scores, max_output_size=5)
    yield tf.where(all_scores > 0), tf.where(np.int32([[0, 2], [3, 0]]))
    yield raw.NonMaxSuppression(**lists, iou_threshold=0.2)
    yield raw.NonMaxSuppressionV2(**lists, iou_threshold=0.2)
    lists |= dict(iou_threshold=0.2, score_threshold=0.0)
    yield raw.NonMaxSuppressionV3(**lists)
    yield tuple(raw.NonMaxSuppressionV4(**lists, pad_to_max_output_size=True))
    yield tuple(raw.NonMaxSuppressionV5(**lists, soft_nms_sigma=0.5, pad_to_max_output_size=True))
    yield tf.image.non_max_suppression_overlaps(scores[:, None] * scores, scores, 4)
    yield tuple(
        tf.image.combined_non_max_suppression(
            all_boxes[:, :, None], all_scores, 2, 7, pad_per_class=True, clip_boxes=False
        )
    )
    for method in ["bilinear", "nearest"]:
        yield tf.image.crop_and_resize(
            m.floats(2, 5, 6, 2), boxes, [0, 1, 1] * 3, [2, 3], method, 3
        )


def spectra(m):
    x = m.floats(BATCH, 70)
    z = tf.signal.rfft(x)
    back = tf.signal.ifft(tf.signal.fft(tf.complex(x, x[:, ::-1]) * np.complex64(1 + 2j)))
    yield tf.abs(z), tf.math.real(back), tf.math.imag(tf.math.conj(z[:, 1:-1]))
    yield tf.math.angle(back), tf.signal.irfft(z, [70])
    sound = m.floats(500, 2)
    yield raw.AudioSpectrogram(input=sound, window_size=100, stride=150)
    power = raw.AudioSpectrogram(input=sound, window_size=256, stride=99, magnitude_squared=True)
    limits = dict(upper_frequency_limit=3000, lower_frequency_limit=60)
    counts = dict(filterbank_channel_count=12, dct_coefficient_count=5)
    yield raw.Mfcc(spectrogram=power, sample_rate=8000, **limits, **counts)


CASES = [
    unary,
    binary,
    shapes,
    indexing,
    reductions,
    norms,
    convolutions,
    transposed_and_dilated,
    volumes,
    matrices,
    images,
    pixels,
    bits,
    scatters,
    diagonals,
    searches,
    detection,
    spectra,
]
