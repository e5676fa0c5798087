"""Carries graphs to the `qat` command and back, for the drop-in rewriters."""

import warnings
from typing import Any

from qat_mlir._tools import ToolError, run_tool
from qat_mlir._warnings import QuantizationWarning


def run_on_graph(graph_def: Any, *arguments: str, stacklevel: int = 3) -> Any:
    """Runs `qat` with a GraphDef on standard input, and returns the one on standard output.

    What the command reports becomes a warning, or a ValueError as in TensorFlow's rewriters.
    """
    try:
        done = run_tool("qat", *arguments, stdin=graph_def.SerializeToString())
    except ToolError as error:
        reasons = [line for line in error.message.splitlines() if line.startswith("error: ")]
        if not reasons:
            raise
        raise ValueError(reasons[0].removeprefix("error: ")) from error
    if report := done.stderr.decode(errors="replace").strip():
        warnings.warn(report, QuantizationWarning, stacklevel=stacklevel)
    return type(graph_def).FromString(done.stdout)


def do_quantize_training_on_graphdef(
    input_graph: Any,
    num_bits: int,
    quant_op: str = "QuantizeAndDequantizeV2",
    *,
    is_training: bool = True,
) -> Any:
    """Returns a GraphDef with quantizers on both inputs of every MatMul and Conv2D.

    Replaces `tf.compat.v1.train.do_quantize_training_on_graphdef`.

    Args:
        input_graph: A GraphDef, which is left as it is.
        num_bits: 1 to 63; for FakeQuantWithMinMaxVars, 2 to 16.
        quant_op: QuantizeAndDequantizeV2 or FakeQuantWithMinMaxVars.
        is_training: If false, the graph reads its ranges and never updates them.

    Raises:
        IndexError: The width is outside 1 to 63.
        ValueError: The graph or the op cannot be used.
    """
    if not 1 <= num_bits <= 63:
        raise IndexError(f"num_bits should be in range [1, 63], but is {num_bits}")
    if not input_graph.node:
        return type(input_graph).FromString(input_graph.SerializeToString())
    return run_on_graph(
        input_graph,
        *("rewrite", "-", "-o", "-", "--scheme=inputs"),
        f"--mode={'train' if is_training else 'eval'}",
        f"--num-bits={num_bits}",
        f"--quant-op={quant_op}",
    )
