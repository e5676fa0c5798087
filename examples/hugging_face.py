"""Freezes a Hugging Face model for qat: hugging_face.py NAME FOLDER

FOLDER gets `model.pb`, which takes one sample at a time, and `calibration.npz` and `test.npz`.
A language model or an image classifier gives logits, and any other the mean of its tokens' states.
Needs `transformers` 4 and `tf-keras`, and for images `pillow`.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
import transformers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

Arrays = dict[str, Any]
Network = Callable[..., tf.Tensor]


def read_texts(path: Path | None) -> list[str]:
    """A text for each line or, with no file, for each paragraph of Python's own manual."""
    if path:
        return [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    blocks = "\n\n".join(topics.values()).split("\n\n")
    return list(dict.fromkeys(" ".join(b.split()) for b in blocks if b[:1].isalpha()))


def load_text_model(
    name: str, texts: list[str], length: int, causal: bool
) -> tuple[Network, Arrays]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if causal:
        model = transformers.TFAutoModelForCausalLM.from_pretrained(name, use_safetensors=True)
        stream = np.concatenate(tokenizer(texts)["input_ids"]).astype(np.int32)
        windows = stream[: len(stream) // length * length].reshape(-1, length)
        return lambda **x: model(**x, use_cache=False).logits, {"input_ids": windows}

    encoder = transformers.TFAutoModel.from_pretrained(name, use_safetensors=True)

    def embed(**inputs: tf.Tensor) -> tf.Tensor:
        weights = tf.cast(inputs["attention_mask"], tf.float32)[:, :, None]
        return tf.reduce_sum(encoder(**inputs)[0] * weights, 1) / tf.reduce_sum(weights, 1)

    tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length)
    return embed, {key: np.int32(tokens[key]) for key in ("input_ids", "attention_mask")}


def load_image_model(name: str, folder: Path, count: int) -> tuple[Network, Arrays]:
    """Takes random crops of the folder's pictures, each of most of its width and height."""
    from PIL import Image

    files = sorted(file for file in folder.iterdir() if file.suffix in (".jpg", ".jpeg", ".png"))
    random, crops = np.random.default_rng(0), []
    for index in range(count):
        picture = Image.open(files[index * len(files) // count]).convert("RGB")
        left, top, right, bottom = random.uniform(0, 0.2, 4) * (2 * picture.size)
        crops.append(picture.crop((left, top, picture.width - right, picture.height - bottom)))
    processor = transformers.AutoImageProcessor.from_pretrained(name, use_fast=False)
    kind = transformers.TFAutoModelForImageClassification
    model = kind.from_pretrained(name, use_safetensors=True)
    return lambda **x: model(**x).logits, {
        "pixel_values": np.float32(processor(crops)["pixel_values"])
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, help="lines of text, or a folder of pictures")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--samples", type=int, default=32, help="to calibrate, and again to test")
    arguments = parser.parse_args()
    name, count = arguments.name, 2 * arguments.samples

    kind = "".join(transformers.AutoConfig.from_pretrained(name).architectures or ())
    if "ImageClassification" not in kind:
        causal = "LMHead" in kind or "CausalLM" in kind
        network, arrays = load_text_model(
            name, read_texts(arguments.data), arguments.tokens, causal
        )
    elif arguments.data:
        network, arrays = load_image_model(name, arguments.data, count)
    else:
        parser.error("an image model needs --data FOLDER")

    specs = {key: tf.TensorSpec((1, *a.shape[1:]), a.dtype, key) for key, a in arrays.items()}
    traced = tf.function(network, autograph=False).get_concrete_function(**specs)
    graph = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    (arguments.folder / "model.pb").write_bytes(graph.SerializeToString())
    total = min(map(len, arrays.values()))
    rows = np.linspace(0, total - 1, min(count, total), dtype=int)
    for split, half in zip(("calibration", "test"), np.array_split(rows, 2), strict=True):
        np.savez(arguments.folder / split, **{key: array[half] for key, array in arrays.items()})


if __name__ == "__main__":
    main()
