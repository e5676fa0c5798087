"""Keys: the names by which a user knows the inputs and outputs of a model."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qat_mlir._tools import ToolError, run_tool


class Keys(NamedTuple):
    """The name of the tensor for each key."""

    inputs: Mapping[str, str] = {}
    outputs: Mapping[str, str] = {}


def _may_have_keys(path: Path) -> bool:
    if path.is_dir() or path.stem == "saved_model" or path.suffix == ".meta":
        return True
    return path.is_file() and b"_qat_input_keys" in path.read_bytes()


def read_keys(model: Any, path: Path, flags: Sequence[str], signature: str | None) -> Keys:
    """The keys of `model`, which the tools read from `path` with `flags`."""
    if isinstance(keys := getattr(model, "keys", None), Keys):
        return keys
    # Inspecting takes long beside a cache hit, so plain graphs are spared it.
    if not (signature or hasattr(model, "signature_def") or _may_have_keys(path)):
        return Keys()
    try:
        report = run_tool("qat", "inspect", path, "--json", *flags)
    except ToolError:
        # The fault may lie outside the part that is wanted; if not, the next tool reports it.
        return Keys()
    offered = json.loads(report.stdout)["signatures"]
    for entry in offered:
        if len(offered) == 1 or entry["name"] == (signature or "serving_default"):
            return Keys(entry["inputs"], entry["outputs"])
    return Keys()


def name_nodes(graph_def: Any, keys: Mapping[str, str]) -> dict[str, str]:
    """Renames nodes after their `keys`, as far as names allow; returns every node's new name."""
    wanted = {
        node: re.sub(r"^[^A-Za-z0-9.]|[^\w./-]", ".", key, flags=re.A) for node, key in keys.items()
    }
    others = {node.name: node.name for node in graph_def.node if node.name not in wanted}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for old, new in (wanted | others).items():
        while not new or new in taken or (old not in wanted and new != old and new in others):
            new += "_1" if new else "."
        names[old] = new
        taken.add(new)
    for node in graph_def.node:
        node.name = names[node.name]
        node.input[:] = [rename_edge(edge, names) for edge in node.input]
    return names


def note_keys(graph_def: Any, keys: Keys) -> None:
    """Notes each key on its node, as the tools do, which then carry it from file to file."""
    nodes = {node.name: node for node in graph_def.node}
    for attr, side in (("_qat_input_keys", keys.inputs), ("_qat_output_keys", keys.outputs)):
        for key, tensor in side.items():
            name, _, port = tensor.partition(":")
            nodes[name].attr[attr].list.s.append(f"{key}:{port}".encode())


def rename_edge(edge: str, names: Mapping[str, str]) -> str:
    return re.sub(r"[^^:]+", lambda node: names[node[0]], edge, count=1)
