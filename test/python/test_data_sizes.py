"""Results whose size depends on data, against TensorFlow."""

import subprocess

import numpy as np
import pytest
import qat_mlir
import tensorflow as tf
from command_line import qat, refusal
from open_graphs import RNG, Graph, decibels, draw, weigh


def draw_boxes(*shape):
    corners = RNG.uniform(-0.1, 0.8, (*shape, 2))
    return np.float32(
        np.concatenate([corners, corners + RNG.uniform(-0.05, 0.5, corners.shape)], -1)
    )


def test_masks(tmp_path):
    kernel = weigh(3, 5)

    def build(x):
        rows = tf.boolean_mask(x, x[:, 0] > 0)
        others = tf.boolean_mask(x, x[:, 0] > 0)
        return [
            tf.where(x > 0.5),
            tf.nn.softmax((rows + others) @ kernel),
            tf.concat([rows, x, rows[1:]], 0),
            tf.boolean_mask(rows, rows > 0),
            rows @ tf.transpose(rows),
            tf.shape(rows),
            tf.reduce_sum(rows, 0),
        ]

    cases = [draw(0, 3), -np.ones([4, 3], "f"), np.ones([5, 3], "f"), draw(400, 3), draw(9, 3)]
    graph = Graph(tmp_path, build, x=[None, 3])
    model = graph.check(*([x] for x in cases))
    assert [output.bounded for output in model.outputs] == [True] * 5 + [False] * 2
    graph.compare(cases[-1:], graph.run(cases[-1:]))
    graph.compare(cases[-1:], model.bind(cases[-1])())


def test_sizes_that_do_not_fit_stop_the_run(tmp_path):
    def build(x):
        return [tf.boolean_mask(x, x > 0) + tf.boolean_mask(x, x < 0)]

    model = Graph(tmp_path, build, x=[None]).check([np.float32([1, -2, 3, 4])])
    with pytest.raises(qat_mlir.RunError, match="node 'add': the sizes that depend on data"):
        model(np.float32([1, 1, -1] * 100_000))


def test_slices_bound_themselves(tmp_path):
    def build(x, n):
        return [x[:n], x[n : n + 2], x[n], tf.slice(x, [abs(n)], [2]), *tf.math.top_k(x, abs(n))]

    graph = Graph(tmp_path, build, x=[None], n=(tf.int32, []))
    model = graph.check(*([draw(7), np.int32(n)] for n in (0, 5, -1, -3)))
    with pytest.raises(qat_mlir.RunError, match="out of range"):
        model(draw(7), 7)


def test_stated_bound(tmp_path):
    def build(lengths):
        return [tf.sequence_mask(lengths), tf.fill([lengths[0], 2], 1.5)]

    graph = Graph(tmp_path, build, lengths=(tf.int32, [None]))
    assert "--max-size" in refusal("compile", graph.path, "-o", tmp_path / "model.so")
    model = graph.check([np.int32([0, 0])], [np.int32([3, 20, 1])], max_size=20)
    with pytest.raises(qat_mlir.RunError, match="over the stated bound of 20"):
        model([3, 21])


def test_every_suppression(tmp_path):
    def build(boxes, scores, limit):
        raw, lists = tf.raw_ops, {"boxes": boxes, "scores": scores}
        hard = {**lists, "iou_threshold": 0.3, "score_threshold": -0.5}
        overlaps = tf.abs(boxes[:, :1] - boxes[None, :, 1])
        return [
            raw.NonMaxSuppression(**lists, max_output_size=limit),
            raw.NonMaxSuppressionV2(**lists, max_output_size=1000, iou_threshold=0.0),
            raw.NonMaxSuppressionV3(**hard, max_output_size=limit),
            *raw.NonMaxSuppressionV4(**hard, max_output_size=12, pad_to_max_output_size=True),
            *raw.NonMaxSuppressionV5(**hard, max_output_size=limit, soft_nms_sigma=0.0),
            *raw.NonMaxSuppressionV5(**hard, max_output_size=30, soft_nms_sigma=0.5),
            tf.image.non_max_suppression_overlaps(overlaps, scores, 9, 0.6),
        ]

    cases = [
        [draw_boxes(count), scores, np.int32(limit)]
        for count, scores, limit in [
            (0, draw(0), 3),
            (6, np.full(6, -1, "f"), 0),
            (200, draw(200), 40),
            (50, np.round(draw(50)), 100),
        ]
    ]
    Graph(tmp_path, build, boxes=[None, 4], scores=[None], limit=(tf.int32, [])).check(*cases)


def test_combined_suppression_and_crops(tmp_path):
    def build(boxes, scores, images):
        combine = tf.image.combined_non_max_suppression
        owners = tf.range(tf.shape(boxes)[1]) % 2
        return [
            *combine(boxes[:, :, :1], scores, 4, 10, 0.4, 0.2),
            *combine(boxes, scores, 5, 100, pad_per_class=True, clip_boxes=False),
            tf.image.crop_and_resize(images, boxes[0, :, 0], owners, [3, 4], "bilinear", 2.0),
            tf.image.crop_and_resize(images, boxes[0, :, 1], owners, [1, 5], "nearest"),
        ]

    shapes = {"boxes": [None, None, 3, 4], "scores": [None, None, 3], "images": [2, None, None, 2]}
    cases = [
        [draw_boxes(batch, count, 3), draw(batch, count, 3) + shift, draw(2, 9, 6, 2)]
        for batch, count, shift in [(1, 2, 0), (2, 30, -9), (3, 60, 0)]
    ]
    Graph(tmp_path, build, **shapes).check(*cases)


def detect(image):
    """Gives the boxes that are left, their scores and their positions among all."""
    features = tf.nn.relu(tf.nn.conv2d(image[None], weigh(3, 3, 3, 16), 2, "SAME"))
    heads = tf.nn.conv2d(features, weigh(3, 3, 16, 5), 2, "SAME")
    offsets, scores = tf.reshape(heads[..., :4], [-1, 4]), tf.reshape(heads[..., 4], [-1])
    centres = tf.cast(tf.where(tf.ones_like(heads[0, ..., 0])), tf.float32) + offsets[:, :2] / 8
    reach = 0.7 + tf.tanh(offsets[:, 2:]) / 8
    boxes, scores = tf.concat([centres - reach, centres + reach], 1), tf.sigmoid(scores)
    kept = tf.image.non_max_suppression(boxes, scores, 20, 0.1, 0.55)
    return [tf.gather(boxes, kept), tf.gather(scores, kept), kept]


def test_detector(tmp_path):
    graph = Graph(tmp_path, detect, image=[None, None, 3])
    blank, images = np.zeros([16, 16, 3], "f"), [draw(*size, 3) for size in [(40, 52), (24, 24)]]
    graph.check([blank], *([image] for image in images))
    assert graph.expect(blank)[0].shape == (0, 4)

    model = graph.compile(graph.quantize(draw(32, 24, 24, 3)))
    assert [part.shape for part in model(blank)] == [(0, 4), (0,), (0,)]
    for image in images:
        (*exact, wanted), (*copy, found) = graph.expect(image), model(image)
        # Rounding may swap boxes whose scores are close.
        shared, first, second = np.intersect1d(wanted, found, return_indices=True)
        assert len(shared) >= 0.8 * max(len(wanted), len(found)) > 0
        for want, got in zip(exact, copy, strict=True):
            assert decibels(want[first], got[second]) > 22


PROGRAM = r"""
#include "mask.h"
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  float x[] = {1, -2, 3, -4, -5}, y[5], sum;
  int64_t dims[] = {5}, bound[1], shape[1];
  const void *inputs[] = {x};
  void *outputs[] = {y, &sum}, *workspace = malloc(mask_workspace_size(dims));
  printf("%d ", mask_output_bound(dims, 0, bound));
  printf("%d ", mask_run_sized(NULL, dims, inputs, outputs, (int64_t *[]){shape, NULL}, workspace));
  printf("%d %d %g %g %g\n", (int)bound[0], (int)shape[0], y[0], y[1], sum);
  puts(mask_error(mask_output_shape(dims, 0, shape)));
  puts(mask_error(mask_output_shape(dims, 1, shape)));
  puts(mask_error(mask_run(NULL, dims, inputs, outputs, workspace)));
}
"""


def test_c_api(tmp_path):
    graph = Graph(tmp_path, lambda x: [x[x > 0], tf.reduce_sum(x[x > 0])], x=[None])
    done = qat("compile", graph.path, "-o", tmp_path / "mask.so", "--output=y0", "--output=y1")
    assert done.returncode == 0, done.stderr
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", "main.c", "./mask.so", "-o", "main"], cwd=tmp_path, check=True)
    lines = subprocess.check_output("./main", cwd=tmp_path, text=True).splitlines()
    assert lines[0] == "0 0 5 2 1 3 4"
    assert lines[2] == "no error"
    assert "run_sized" in lines[1] == lines[3]
