"""Quantization-aware TensorFlow graphs at any bit width, compiled to native integer code.

Importing the package loads nothing heavy: submodules, and the functions they export, load on
first use, and TensorFlow is imported only by the functions that need it.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from qat_mlir._tools import QatError as QatError
from qat_mlir._tools import ToolError as ToolError

# Public names, and the submodules that define them. List each for type checkers too.
_EXPORTS: dict[str, str] = {
    "CompiledModel": "_compile",
    "QuantizationWarning": "_warnings",
    "QuantizedModel": "_quantize",
    "Report": "_report",
    "RunError": "_native",
    "TensorInfo": "_native",
    "compile": "_compile",
    "do_quantize_training_on_graphdef": "_rewriting",
    "export": "_export",
    "finetune": "_finetune",
    "quantize": "_quantize",
    "report": "_report",
    "trainable": "_trainable",
}

if TYPE_CHECKING:
    from qat_mlir import checkpoints as checkpoints
    from qat_mlir import contrib_quantize as contrib_quantize
    from qat_mlir import graph_rewriter_builder as graph_rewriter_builder
    from qat_mlir import graph_transforms as graph_transforms
    from qat_mlir import keras as keras
    from qat_mlir import ops as ops
    from qat_mlir._compile import CompiledModel as CompiledModel
    from qat_mlir._compile import compile as compile
    from qat_mlir._export import export as export
    from qat_mlir._finetune import finetune as finetune
    from qat_mlir._native import RunError as RunError
    from qat_mlir._native import TensorInfo as TensorInfo
    from qat_mlir._quantize import QuantizedModel as QuantizedModel
    from qat_mlir._quantize import quantize as quantize
    from qat_mlir._report import Report as Report
    from qat_mlir._report import report as report
    from qat_mlir._rewriting import (
        do_quantize_training_on_graphdef as do_quantize_training_on_graphdef,
    )
    from qat_mlir._trainable import trainable as trainable
    from qat_mlir._warnings import QuantizationWarning as QuantizationWarning


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        value = getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)
        globals()[name] = value
        return value
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    import pkgutil

    submodules = (module.name for module in pkgutil.iter_modules(__path__))
    names = {"QatError", "ToolError", *_EXPORTS, *submodules}
    return sorted(name for name in names if not name.startswith("_"))
