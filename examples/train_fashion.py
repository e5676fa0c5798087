"""Trains fashion-mobile.pb: train_fashion.py FASHION_MNIST_FOLDER OUT.pb"""

import sys
from pathlib import Path

import keras
import tensorflow as tf
from keras import layers
from make_samples import load_split, scale
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

EPOCHS = 8
STEPS_PER_EPOCH = 469


def norm(x: keras.KerasTensor, relu: bool = True) -> keras.KerasTensor:
    x = layers.BatchNormalization(momentum=0.9)(x)
    return layers.ReLU(6)(x) if relu else x


def build_model() -> keras.Model:
    """Inverted residual blocks, as in MobileNetV2."""
    images = keras.Input((28, 28, 1))
    x = norm(layers.Conv2D(16, 3, 2, "same", use_bias=False)(images))
    for width, stride in ((16, 1), (32, 2), (32, 1), (48, 2), (48, 1)):
        y = norm(layers.Conv2D(x.shape[-1] * 3, 1, use_bias=False)(x))
        y = norm(layers.DepthwiseConv2D(3, stride, "same", use_bias=False)(y))
        y = norm(layers.Conv2D(width, 1, use_bias=False)(y), relu=False)
        x = x + y if stride == 1 else y
    x = norm(layers.Conv2D(128, 1, use_bias=False)(x))
    return keras.Model(images, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def main(folder: Path, out: Path) -> None:
    keras.utils.set_random_seed(1)
    model = build_model()
    rate = keras.optimizers.schedules.CosineDecay(6e-3, EPOCHS * STEPS_PER_EPOCH)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    pixels, labels = load_split(folder, "train")
    model.fit(scale(pixels), labels, 128, EPOCHS, verbose=2)
    pixels, labels = load_split(folder, "t10k")
    print("test accuracy", model.evaluate(scale(pixels), labels, 500, verbose=0)[1])

    infer = tf.function(lambda images: tf.identity(model(images, training=False), name="logits"))
    concrete = infer.get_concrete_function(tf.TensorSpec([None, 28, 28, 1], name="images"))
    frozen = convert_variables_to_constants_v2(concrete)
    out.write_bytes(frozen.graph.as_graph_def().SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
