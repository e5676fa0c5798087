"""Times a token of DistilGPT2 against a loop that only reads as many bytes as its weights have.

The decoder is that of examples/generate.py. All take turns on one thread. Needs `qat` on PATH,
`qat_mlir` importable and `transformers` 4.
"""

import argparse
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np
import qat_mlir
from ops import aligned, bind_byte_movers, describe_machine, print_head, print_row, race

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py"))
# Of the products: 12 squares in each of 6 layers, and the vocabulary.
WEIGHTS = (6 * 12 * 768 + 50257) * 768
PASTS = (16, 200)


def compare(folder: Path, bits: int, rounds: int) -> None:
    model = qat_mlir.compile(EXAMPLE["prepare"](folder, bits))
    prompt = np.arange(max(PASTS), dtype=np.int32)[None]
    calls = [
        model.bind(*EXAMPLE["feed"](model, tokens, start))
        for tokens, start in [(prompt, 0), *((prompt[:, :1], past) for past in PASTS)]
    ]
    data = aligned(WEIGHTS * bits // 32, "float32")
    data[:] = 1
    # A turn is many tokens long, as a text is.
    calls += bind_byte_movers(data, None)
    whole, *times = race(calls, rounds, clock=time.thread_time, turn_seconds=0.04)
    limit = min(times[len(PASTS) :])
    cells = [f"{seconds * 1e3:.2f} ms, {limit / seconds:.0%}" for seconds in times[: len(PASTS)]]
    print_row(str(bits), f"{limit * 1e3:.2f} ms", *cells, f"{whole * 1e3:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bits", nargs="*", type=int, default=[8, 4])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the graphs")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    print(describe_machine())
    columns = ["Bits", "Reading", *(f"After {past} tokens" for past in PASTS)]
    print_head("A token, and its share of the limit", *columns, f"A prompt of {max(PASTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        for bits in options.bits:
            compare(options.keep or Path(scratch), bits, options.rounds)


if __name__ == "__main__":
    main()
