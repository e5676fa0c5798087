"""Trains keywords.pb on synthetic speech: train_keywords.py FOLDER

It needs `espeak-ng` on PATH, and writes the model, its calibration samples and one clip of each
word by a voice that training has not heard.
"""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

WORDS = ["yes", "no", "stop", "go"]
VOICES = ["m1", "m2", "m3", "m4", "m5", "m6", "f1", "f2", "f3", "f4"]
NEW_VOICES = ["m7", "f5"]
RATE = 22050
WAV_HEADER = 44


def say(word: str, voice: str, rng: np.random.Generator) -> np.ndarray:
    """One second that holds the word, at any speed and pitch, with some noise."""
    style = [f"-ven+{voice}", f"-s{rng.integers(120, 220)}", f"-p{rng.integers(25, 75)}"]
    wav = subprocess.run(["espeak-ng", *style, "--stdout", word], capture_output=True, check=True)
    speech = np.frombuffer(wav.stdout[WAV_HEADER:], np.int16) / 2**15 * rng.uniform(0.3, 1)
    clip = np.pad(speech, [rng.integers(RATE // 3), RATE])[:RATE]
    return (clip + rng.normal(0, rng.uniform(0.001, 0.01), RATE)).astype(np.float32)


def make_set(voices: list[str], count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten cepstral coefficients for each of 49 frames, and the words."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % len(WORDS)
    clips = np.stack([say(WORDS[label], rng.choice(voices), rng) for label in labels])
    spectra = tf.abs(tf.signal.stft(clips, RATE // 25, RATE // 50))
    bands = tf.signal.linear_to_mel_weight_matrix(40, spectra.shape[-1], RATE, 20, 4000)
    cepstra = tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(spectra @ bands + 0.1))
    return cepstra[..., :10, None].numpy(), labels


def build_model() -> keras.Model:
    """A small depthwise separable network."""
    features = x = keras.Input((49, 10, 1))
    stages = [layers.Conv2D(32, (10, 4), 2, "same", use_bias=False)]
    for _ in range(2):
        stages.append(layers.DepthwiseConv2D(3, padding="same", use_bias=False))
        stages.append(layers.Conv2D(32, 1, use_bias=False))
    for stage in stages:
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(stage(x)))
    return keras.Model(features, layers.Dense(len(WORDS))(layers.GlobalAveragePooling2D()(x)))


def main(folder: Path) -> None:
    keras.utils.set_random_seed(1)
    model = build_model()
    rate = keras.optimizers.schedules.CosineDecay(1e-2, 15 * 25)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    features, labels = make_set(VOICES, 800, seed=0)
    model.fit(features, labels, 32, 15, verbose=2)
    clips, labels = make_set(NEW_VOICES, 100, seed=1)
    print("accuracy on new voices", model.evaluate(clips, labels, verbose=0)[1])

    infer = tf.function(lambda features: model(features, training=False))
    concrete = infer.get_concrete_function(tf.TensorSpec([1, 49, 10, 1], name="features"))
    graph = convert_variables_to_constants_v2(concrete).graph.as_graph_def()
    (folder / "keywords.pb").write_bytes(graph.SerializeToString())
    np.save(folder / "keywords-calibration.npy", features[:96])
    np.save(folder / "keywords-clips.npy", clips[: len(WORDS)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
