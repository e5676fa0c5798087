"""Continues a text with DistilGPT2: generate.py FOLDER PROMPT

The first call writes the decoder to FOLDER and quantizes it. One compiled library then takes the
whole prompt, and after it one token at a time. Its keys and values are variables, so they are the
library's state, and each step writes only its own part of them. Needs `transformers` 4.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import qat_mlir
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

NAME = "distilbert/distilgpt2"


def export_decoder(config: dict[str, Any], weights: dict[str, Any], folder: Path) -> None:
    """The decoder takes new tokens and the position of the first, and predicts the next."""
    import tensorflow as tf

    heads, capacity = config["n_head"], config["n_positions"]
    size = config["n_embd"] // heads
    module = tf.Module()
    module.weights = {name: tf.Variable(array) for name, array in weights.items()}
    module.caches = [
        [tf.Variable(tf.zeros([heads, capacity, size])) for _ in ("keys", "values")]
        for _ in range(config["n_layer"])
    ]

    def get(name: str) -> Any:
        return module.weights[f"transformer.{name}"]

    def normalize(x: Any, name: str) -> Any:
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(centred * centred, -1, keepdims=True)
        scale = tf.math.rsqrt(variance + config["layer_norm_epsilon"])
        return centred * scale * get(f"{name}.weight") + get(f"{name}.bias")

    def project(x: Any, name: str) -> Any:
        return x @ get(f"{name}.weight") + get(f"{name}.bias")

    def attend(x: Any, caches: list[Any], start: Any, positions: Any) -> Any:
        end = start + tf.shape(x)[0]
        query, *new = (
            tf.transpose(tf.reshape(part, [-1, heads, size]), [1, 0, 2])
            for part in tf.split(x, 3, -1)
        )
        for cache, part in zip(caches, new, strict=True):
            cache[:, start:end].assign(part)
        keys, values = (cache[:, :end] for cache in caches)
        scores = tf.matmul(query, keys, transpose_b=True) / size**0.5
        scores = tf.where(tf.range(tf.shape(keys)[1]) <= positions[:, None], scores, -1e9)
        mixed = tf.nn.softmax(scores) @ values
        return tf.reshape(tf.transpose(mixed, [1, 0, 2]), [-1, heads * size])

    def predict(tokens: Any, start: Any) -> dict[str, Any]:
        positions = start + tf.range(tf.shape(tokens)[1])
        x = tf.gather(get("wte.weight"), tokens[0]) + tf.gather(get("wpe.weight"), positions)
        for layer, caches in enumerate(module.caches):
            joined = project(normalize(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
            x += project(attend(joined, caches, start, positions), f"h.{layer}.attn.c_proj")
            wide = project(normalize(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x += project(tf.nn.gelu(wide, approximate=True), f"h.{layer}.mlp.c_proj")
        last = normalize(x[-1][None], "ln_f")
        return {"logits": tf.matmul(last, get("wte.weight"), transpose_b=True)}

    specs = [tf.TensorSpec([1, None], tf.int32), tf.TensorSpec([], tf.int32)]
    tf.saved_model.save(module, folder, tf.function(predict, specs, autograph=False))


def load_tokenizer() -> Any:
    return Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))


def prepare(folder: Path, bits: int) -> Path:
    decoder, quantized = folder / "decoder", folder / f"decoder{bits}.pb"
    if not decoder.exists():
        config = json.loads(Path(hf_hub_download(NAME, "config.json")).read_text())
        export_decoder(config, load_file(hf_hub_download(NAME, "model.safetensors")), decoder)
    if not quantized.exists():
        text = " ".join(" ".join(topics.values()).split())
        tokens = np.int32(load_tokenizer().encode(text).ids)
        # A window shows the head only one token, so there are many short ones.
        windows = tokens[: len(tokens) // 256 * 256].reshape(256, -1)[:, :12]
        samples = {"tokens": windows, "start": np.zeros((), np.int32)}
        blocks = None if bits == 8 else 32
        qat_mlir.quantize(decoder, samples, None, bits, edge_bits=bits, block_size=blocks).save(
            quantized
        )
    return quantized


def feed(model: Any, tokens: Any, start: int) -> list[Any]:
    return [np.asarray(tokens if info.shape else start, np.int32) for info in model.inputs]


def generate(model: Any, prompt: Sequence[int], count: int) -> Iterator[int]:
    """Takes the likeliest token each time."""
    start, tokens = 0, list(prompt)
    for _ in range(count):
        [logits] = model(*feed(model, [tokens], start))
        start, tokens = start + len(tokens), [int(logits.argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30, help="how many to generate")
    parser.add_argument("--bits", type=int, default=8, help="of the weights")
    arguments = parser.parse_args()
    model, tokenizer = qat_mlir.compile(prepare(arguments.folder, arguments.bits)), load_tokenizer()
    prompt = tokenizer.encode(arguments.prompt).ids
    print(tokenizer.decode([*prompt, *generate(model, prompt, arguments.tokens)]))


if __name__ == "__main__":
    main()
