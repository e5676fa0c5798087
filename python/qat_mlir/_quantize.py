"""`quantize`: calibration of a model on samples, through `qat quantize`."""

import json
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qat_mlir._files import write_file
from qat_mlir._keys import Keys, read_keys
from qat_mlir._models import open_model
from qat_mlir._samples import Samples, spell_inputs
from qat_mlir._tools import run_tool, spell_flags
from qat_mlir._warnings import pass_on_warnings

if TYPE_CHECKING:
    from qat_mlir._tracing import Frozen


class QuantizedModel:
    """A frozen fake-quant graph, which `compile` takes and stock TensorFlow runs.

    `summary` is what `qat quantize --json` prints; it has at least `inputs` and `outputs`.
    `keys` has the names that those had in the signature or dictionaries of the float model.
    """

    def __init__(
        self, serialized: bytes, summary: dict[str, Any], keys: Keys | None = None
    ) -> None:
        self.serialized = serialized
        self.summary = summary
        self.keys = keys or Keys()

    @classmethod
    def of(cls, frozen: "Frozen") -> "QuantizedModel":
        summary = {"inputs": frozen.inputs, "outputs": frozen.outputs}
        return cls(frozen.serialized, summary, frozen.keys)

    @property
    def inputs(self) -> list[str]:
        return list(self.summary["inputs"])

    @property
    def outputs(self) -> list[str]:
        return list(self.summary["outputs"])

    @property
    def graph_def(self) -> Any:
        """A copy of the graph as TensorFlow's `GraphDef`."""
        import tensorflow as tf

        return tf.compat.v1.GraphDef.FromString(self.serialized)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the binary GraphDef, whole or not at all."""
        write_file(path, self.serialized)

    def __repr__(self) -> str:
        return f"<QuantizedModel {self.inputs} -> {self.outputs}, {len(self.serialized)} bytes>"


def print_score(summary: Mapping[str, Any]) -> None:
    print("score", summary["score"]["text"], file=sys.stderr)


def quantize(
    path_or_graph: Any,
    calibration: Any = None,
    outputs: Sequence[str] | None = None,
    weight_bits: int = 8,
    activation_bits: int = 8,
    *,
    edge_bits: int = 8,
    activations: str | None = None,
    runtime: str | None = None,
    block_size: int | None = None,
    layers: Mapping[str, int | str] | None = None,
    target_size: int | str | None = None,
    method: str | None = None,
    percentile: float | None = None,
    correction: str | None = None,
    min_snr: float | None = None,
    consts: Mapping[str, bool | float] | None = None,
    max_size: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    signature: str | None = None,
) -> QuantizedModel:
    """Quantizes a model after training. Only a Keras model needs TensorFlow.

    `calibration` has the samples of each input, stacked on axis 0; an array alone serves a model
    with one input. It may also be a `tf.data.Dataset`, an iterable or a generator function, of
    arrays, lists or dictionaries. `activations="dynamic"` needs none. `layers` maps names to widths
    such as 4, "w4a8" or "float", and a `target_size` takes the place of `weight_bits`. The other
    options are those of `qat quantize`. The score is printed to standard error; one below
    `min_snr` decibels raises `QatError`.
    """
    samples = Samples({} if calibration is None else calibration)
    flags = spell_flags(
        output=outputs,
        weight_bits=weight_bits if target_size is None else None,
        activation_bits=activation_bits,
        edge_bits=edge_bits,
        activations=activations,
        runtime=runtime,
        block_size=block_size,
        layer=layers,
        target_size=target_size,
        method=method,
        percentile=percentile,
        correction=correction,
        min_snr=min_snr,
        const=consts,
        max_size=max_size,
        checkpoint=checkpoint,
        signature=signature,
    )
    loading = spell_flags(checkpoint=checkpoint, signature=signature)
    with (
        open_model(path_or_graph, samples) as (path, model),
        tempfile.TemporaryDirectory(prefix="qat-") as folder,
    ):
        boundary = loading + spell_flags(output=outputs, const=consts)
        flags += spell_inputs(samples.write(folder, path, boundary)[0])
        result = Path(folder, "quantized.pb")
        done = run_tool("qat", "quantize", path, "-o", result, "--json", *flags)
        pass_on_warnings(done.stderr)
        summary = json.loads(done.stdout)
        print_score(summary)
        keys = read_keys(model, path, loading, signature)
        kept = (
            {key: tensor for key, tensor in side.items() if tensor in summary[name]}
            for name, side in keys._asdict().items()
        )
        return QuantizedModel(result.read_bytes(), summary, Keys(*kept))
