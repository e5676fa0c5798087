"""Replaces `tensorflow.tools.graph_transforms`."""

from collections.abc import Sequence
from typing import Any

from qat_mlir._rewriting import run_on_graph


def TransformGraph(
    input_graph_def: Any, inputs: Sequence[str], outputs: Sequence[str], transforms: Sequence[str]
) -> Any:
    """Returns a GraphDef with the transforms applied in order.

    Args:
        input_graph_def: A GraphDef, which is left as it is.
        inputs: The names of the nodes that are fed.
        outputs: The names of the nodes that are fetched.
        transforms: Each like `fold_constants` or `remove_nodes(op=Identity)`.

    Raises:
        ValueError: A transform is unknown, or fails.
    """
    return run_on_graph(
        input_graph_def,
        *("transform", "--in_graph=-", "--out_graph=-"),
        f"--inputs={_join(',', inputs)}",
        f"--outputs={_join(',', outputs)}",
        f"--transforms={_join(' ', transforms)}",
    )


def _join(separator: str, words: Sequence[str]) -> str:
    return words if isinstance(words, str) else separator.join(words)
