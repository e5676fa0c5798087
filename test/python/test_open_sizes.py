"""Models with open sizes, each compiled once, against TensorFlow."""

import re

import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import qat
from open_graphs import Graph, decibels, draw, weigh

IMAGE = [None, None, None, 3]


def convolve(x, taps, channels, stride=1, padding="SAME"):
    kernel = weigh(taps, taps, x.shape[-1], channels)
    return tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, padding), draw(channels) / 4)


def transpose(x, like, taps, channels, stride=2, padding="SAME"):
    shape = [tf.shape(x)[0], like[0], like[1], channels]
    kernel = weigh(taps, taps, x.shape[-1], channels).swapaxes(2, 3)
    y = tf.nn.conv2d_transpose(x, kernel, shape, stride, padding)
    return tf.ensure_shape(y, [None, None, None, channels])


def encode_and_decode(x):
    top = tf.nn.relu(convolve(x, 3, 16))
    middle = tf.nn.relu(convolve(top, 3, 24, 2))
    low = tf.nn.max_pool2d(middle, 2, 2, "SAME")
    low = tf.nn.relu(tf.nn.depthwise_conv2d(low, draw(3, 3, 24, 1) / 3, [1] * 4, "SAME"))
    middle += tf.image.resize(convolve(low, 1, 24), tf.shape(middle)[1:3])
    up = tf.nn.relu(transpose(middle, tf.shape(x)[1:3], 3, 8))
    return [convolve(tf.concat([up, top], -1), 3, 3)]


def find_float_layers(folder, model):
    model.save(folder / "quantized.pb")
    done = qat("compile", folder / "quantized.pb", "--stop-after=integer", "-o", folder / "i.mlir")
    assert done.returncode == 0, done.stderr
    code = (folder / "i.mlir").read_text()
    return re.findall(r"qat\.(?:\w*conv2d|matmul) .*-> tensor<.*xf32>", code)


def test_encoder_and_decoder_of_images(tmp_path):
    graph = Graph(tmp_path, encode_and_decode, x=IMAGE)
    sizes = [(1, 120, 161), (1, 4, 4), (2, 5, 33), (0, 8, 8), (1, 64, 1), (3, 7, 6)]
    cases = [[draw(*size, 3)] for size in sizes]
    graph.check(*cases)

    quantized = graph.quantize(draw(32, 24, 24, 3))
    assert not find_float_layers(tmp_path, quantized)
    model = graph.compile(quantized)
    for case in cases[:3]:
        assert decibels(graph.expect(*case), model(*case)) > 22


def test_windows(tmp_path):
    def build(x):
        sides, wide = tf.shape(x)[1:3], convolve(x, 1, 20)
        padded = tf.pad(x, [[0, 0], [2, 1], [1, 3], [0, 0]])
        return [
            convolve(padded, 4, 5, 3, "VALID"),
            convolve(wide, 1, 4, 2),
            tf.nn.atrous_conv2d(x, weigh(3, 3, 3, 4), 2, "SAME"),
            tf.nn.depthwise_conv2d(wide, draw(5, 5, 20, 1), [1, 2, 2, 1], "SAME"),
            tf.nn.depthwise_conv2d(x, draw(9, 2, 3, 2), [1] * 4, "SAME"),
            tf.nn.avg_pool2d(wide, 3, 2, "SAME"),
            tf.nn.max_pool2d(padded, 3, 2, "VALID"),
            transpose(x, 2 * sides, 4, 2),
            transpose(x, 3 * sides, 2, 2, 3, "VALID"),
            tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1] * 4, "SAME"),
            tf.nn.conv3d(x[..., None], weigh(3, 2, 2, 1, 2), [1, 2, 1, 1, 1], "SAME"),
        ]

    sizes = [(1, 1, 1), (2, 19, 40), (1, 2, 1500), (2, 6, 7)]
    Graph(tmp_path, build, x=IMAGE).check(*([draw(*size, 3)] for size in sizes))


def test_resizing(tmp_path):
    def build(x):
        sides = tf.shape(x)[1:3]
        real = tf.cast(sides, tf.float32)
        return [
            tf.image.resize(x, [5, 9], "bicubic"),
            tf.image.resize(x, sides * 2, "nearest"),
            tf.compat.v1.image.resize_bilinear(x, sides + 3, align_corners=True),
            tf.image.resize(x, tf.cast(real * 0.7, tf.int32)),
            tf.image.resize(x, tf.cast(tf.math.ceil(sides / 3), tf.int32), "nearest"),
            tf.image.resize(x, tf.cast(tf.round(real * 1.5), tf.int32), "nearest"),
            tf.image.resize(x, [4, 6], antialias=True),
            tf.image.resize(x, sides + 1, "lanczos3"),
        ]

    graph = Graph(tmp_path, build, x=IMAGE)
    model = graph.check(*([draw(*size, 3)] for size in [(1, 10, 30), (2, 3, 2), (1, 7, 5)]))
    assert not any(output.bounded for output in model.outputs)


def test_slices_pads_and_ranges(tmp_path):
    def build(x):
        n = tf.shape(x)[0]
        return [
            x[1:] - x[:-1],
            x[::-2, 1:-1],
            x[-3 : n + 4],
            x[n // 2 :: 3],
            tf.reverse(x, [0, 1]),
            tf.roll(x, -4, 0),
            *tf.split(tf.concat([x, x], 0), 2),
            *tf.split(x, [n // 3, -1]),
            tf.pad(x, [[n % 3, -n % 4], [1, 0]], constant_values=7),
            tf.pad(x, [[n // 2, n], [0, 0]], "SYMMETRIC"),
            tf.range(n, 3 * n, 2),
            tf.range(tf.cast(n, tf.float32)),
            tf.linalg.band_part(tf.ones([n, n]), -1, 0),
            tf.one_hot([0, 2], n),
            tf.cumsum(x, 0, exclusive=True, reverse=True),
            tf.math.cumprod(x, 1),
            tf.gather(x, tf.range(n - 1, -1, -1)),
            *tf.math.top_k(x[:, 0], tf.minimum(n, 5)),
            tf.argsort(x, 1, stable=True),
            tf.reverse_sequence(x, tf.fill([n], 3), 1, 0),
            tf.reduce_sum(x, 0),
        ]

    cases = [[draw(*shape)] for shape in [(0, 4), (1, 3), (300, 5), (2, 70), (7, 4)]]
    Graph(tmp_path, build, x=[None, None]).check(*cases)


def test_open_sizes_broadcast_as_one(tmp_path):
    def build(x, y):
        both = tf.tanh(x) * y
        return [
            both + x,
            tf.where(y > 0, x, both),
            tf.broadcast_to(x, tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y))),
            x[:, :, None] @ y[:, None, :],
        ]

    pairs = [
        (3, 4, 3, 4),
        (1, 4, 3, 1),
        (0, 1, 1, 5),
        (1, 1, 1, 1),
        (40, 300, 1, 300),
        (2, 1, 1, 6),
    ]
    graph = Graph(tmp_path, build, x=[None, None], y=[None, None])
    model = graph.check(*([draw(*sizes[:2]), draw(*sizes[2:])] for sizes in pairs))
    with pytest.raises(qat_mlir.RunError, match="do not fit"):
        model(draw(2, 4), draw(3, 4))


def attend(x, keys, values):
    """The cache is passed in, and comes back longer."""
    length, past = tf.shape(x)[1], tf.shape(keys)[2]
    positions = tf.range(past, past + length)
    x += tf.gather(draw(256, 32) / 4, positions)
    q, k, v = (tf.einsum("btc,chd->bhtd", x, weigh(32, 32).reshape(32, 4, 8)) for _ in range(3))
    keys, values = tf.concat([keys, k], 2), tf.concat([values, v], 2)
    scores = tf.matmul(q, keys, transpose_b=True) / 8**0.5
    scores = tf.where(tf.range(past + length) <= positions[:, None], scores, -1e9)
    mixed = tf.nn.softmax(scores) @ values
    return [tf.einsum("bhtd,hdc->btc", mixed, weigh(4, 8, 32)), keys, values]


def test_attention_over_a_cache(tmp_path):
    def draw_case(batch, length, past):
        return [draw(batch, length, 32), draw(batch, 4, past, 8), draw(batch, 4, past, 8)]

    cache = [None, 4, None, 8]
    graph = Graph(tmp_path, attend, x=[None, None, 32], keys=cache, values=cache)
    sizes = [(1, 1, 0), (1, 1, 200), (2, 50, 200), (1, 210, 0), (1, 0, 0), (2, 3, 17)]
    cases = [draw_case(*size) for size in sizes]
    graph.check(*cases)

    quantized = graph.quantize(*draw_case(32, 6, 10))
    assert not find_float_layers(tmp_path, quantized)
    model = graph.compile(quantized)
    for case in cases[:4]:
        assert decibels(graph.expect(*case)[:1], model(*case)[:1]) > 22


@pytest.mark.parametrize("is_cut", [True, False], ids=["cut", "masked"])
def test_attention_over_a_cache_in_the_state(tmp_path, is_cut):
    module = tf.Module()
    module.caches = [tf.Variable(tf.zeros([4, 256, 8])) for _ in range(2)]
    module.used = tf.Variable(0)
    weights = [weigh(32, 32).reshape(32, 4, 8) for _ in range(3)] + [weigh(4, 8, 32)]

    @tf.function(input_signature=[tf.TensorSpec([None, 32])], autograph=False)
    def step(x):
        start = module.used.read_value()
        end = module.used.assign_add(tf.shape(x)[0])
        query, *new = (tf.einsum("tc,chd->htd", x, matrix) for matrix in weights[:3])
        for cache, part in zip(module.caches, new, strict=True):
            cache[:, start:end].assign(part)
        keys, values = (cache[:, :end] if is_cut else cache for cache in module.caches)
        scores = tf.matmul(query, keys, transpose_b=True) / 8**0.5
        positions = start + tf.range(tf.shape(x)[0])
        scores = tf.where(tf.range(tf.shape(keys)[1]) <= positions[:, None], scores, -1e9)
        return tf.einsum("htd,hdc->tc", tf.nn.softmax(scores) @ values, weights[3])

    tf.saved_model.save(module, tmp_path / "model", step)
    quantized = qat_mlir.quantize(tmp_path / "model", draw(128, 32))
    exact, rounded = (qat_mlir.compile(model) for model in (tmp_path / "model", quantized))
    for length in (0, 1, 7, 1, 3, 188, 1):
        x = draw(length, 32)
        expected = step(x).numpy()
        np.testing.assert_allclose(exact(x)[0], expected, atol=1e-5)
        [result] = rounded(x)
        assert length == 0 or decibels([expected], [result]) > 22
    with pytest.raises(qat_mlir.RunError):
        exact(draw(56, 32))

    quantized.save(tmp_path / "quantized.pb")
    kernels = tmp_path / "kernels.mlir"
    qat("compile", tmp_path / "quantized.pb", "--stop-after=kernels", "-o", kernels)
    # Only the updates give a whole cache, and they write in place.
    whole = r"qat\.(kernel|copy|scatter) .*(?:->|:) tensor<4x(?:256x8|8x256)x[^>]*>(?: \{)?$"
    assert len(re.findall(whole, kernels.read_text(), re.MULTILINE)) == 2


def measure_audio(x):
    spectrum = tf.signal.stft(x, 400, 160, pad_end=True)
    bank = tf.signal.linear_to_mel_weight_matrix(40, 257, 16000)
    logarithms = tf.math.log(tf.tensordot(tf.abs(spectrum), bank, 1) + 1e-3)
    return spectrum, logarithms


def test_audio_front_ends(tmp_path):
    def build(x):
        spectrum, logarithms = measure_audio(x)
        power = tf.raw_ops.AudioSpectrogram(
            input=tf.transpose(x), window_size=300, stride=200, magnitude_squared=True
        )
        frames = tf.signal.frame(x, 90, 70)
        turned = tf.signal.ifft(tf.signal.fft(tf.complex(frames, 1.0)) / (2 + 1j))
        return [
            tf.math.real(spectrum * tf.math.conj(spectrum)),
            tf.signal.mfccs_from_log_mel_spectrograms(logarithms),
            power,
            tf.raw_ops.Mfcc(spectrogram=power, sample_rate=16000),
            tf.signal.irfft(tf.signal.rfft(frames, [67]), [67]),
            tf.math.imag(turned),
        ]

    cases = [[draw(*shape)] for shape in [(1, 16000), (1, 400), (2, 777)]]
    Graph(tmp_path, build, x=[None, None]).check(*cases, tolerance=1e-4)


def test_quantized_model_from_the_waveform(tmp_path):
    def build(x):
        features = measure_audio(x)[1][..., None]
        return [convolve(tf.nn.relu(convolve(features, 3, 8, 2)), 3, 4)]

    graph = Graph(tmp_path, build, x=[None, None])
    model, x = graph.compile(graph.quantize(draw(32, 2000))), draw(1, 8000)
    assert decibels(graph.expect(x), model(x)) > 22
