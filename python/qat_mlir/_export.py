"""`export`: a model for LiteRT or ONNX Runtime, through `qat export`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qat_mlir._compile import OpenShape, spell_shapes
from qat_mlir._models import open_model
from qat_mlir._quantize import QuantizedModel
from qat_mlir._tools import run_tool, spell_flags
from qat_mlir._warnings import pass_on_warnings


def export(
    model: Any,
    path: str | os.PathLike[str],
    *,
    inputs: Mapping[str, OpenShape | None] | None = None,
    outputs: Sequence[str] | None = None,
    integer_io: bool = False,
    consts: Mapping[str, bool | float] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    signature: str | None = None,
) -> None:
    """Writes a quantized model for LiteRT if `path` ends in .tflite, or any model as .onnx.

    `inputs` maps names to shapes, in which None leaves a size open. With `integer_io`, a .tflite
    file takes and gives int8. The other options are those of `compile`.
    """
    if Path(path).suffix.lower() not in (".tflite", ".onnx"):
        raise ValueError(f"the path must end in .tflite or .onnx, not {os.fspath(path)!r}")
    with open_model(model) as (file, source):
        if isinstance(source, QuantizedModel):
            outputs = outputs or source.outputs
        flags = spell_flags(
            output=outputs, const=consts, checkpoint=checkpoint, signature=signature
        )
        flags += spell_shapes(inputs or {}) + ["--integer-io"] * integer_io
        pass_on_warnings(
            run_tool("qat", "export", file, "-o", Path(path).absolute(), *flags).stderr
        )
