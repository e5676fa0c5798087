"""Writes the .npy files of this folder: make_samples.py FASHION_MNIST_FOLDER"""

import gzip
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def load_split(folder: Path, split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The pixels and labels of `train` or `t10k`."""

    def read(kind: str, header_bytes: int) -> NDArray[np.uint8]:
        data = gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    return read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8)


def scale(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    return pixels / np.float32(255)


def main(folder: Path) -> None:
    here = Path(__file__).parent
    np.save(here / "calibration.npy", scale(load_split(folder, "train")[0][:256]))
    pixels, labels = load_split(folder, "t10k")
    np.save(here / "test-pixels.npy", pixels[:1000])
    np.save(here / "test-labels.npy", labels[:1000])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
