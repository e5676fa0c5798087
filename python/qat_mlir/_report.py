"""`report`: which layers of a quantized model hurt, through `qat report`."""

import html
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qat_mlir._files import write_file
from qat_mlir._models import open_model
from qat_mlir._samples import Samples, spell_inputs
from qat_mlir._tools import run_tool, spell_flags
from qat_mlir._warnings import pass_on_warnings


class Report:
    """A page, which a notebook shows, and the `figures` that `qat report --json` prints."""

    def __init__(self, page: str, figures: dict[str, Any]) -> None:
        self.html = page
        self.figures = figures

    def save(self, path: str | os.PathLike[str]) -> None:
        write_file(path, self.html.encode())

    def _repr_html_(self) -> str:
        # A frame keeps the page's style apart from the notebook's.
        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        page = html.escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def report(
    model: Any,
    quantized: Any,
    samples: Any,
    labels: ArrayLike | None = None,
    *,
    consts: Mapping[str, bool | float] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    signature: str | None = None,
) -> Report:
    """Compares `quantized` with the float `model` that it was made from, layer by layer.

    `samples` are as for `quantize`. `labels`, or those that the samples are paired with, are a
    class index or a one-hot row for each.
    """
    data = Samples(samples)
    flags = spell_flags(const=consts, checkpoint=checkpoint, signature=signature)
    with (
        open_model(model, data) as (exact, _),
        open_model(quantized, data) as (rounded, _),
        tempfile.TemporaryDirectory(prefix="qat-") as folder,
    ):
        files, label_file = data.write(folder, exact, flags)
        if labels is not None:
            label_file = Path(folder, "labels.npy")
            np.save(label_file, np.asarray(labels), allow_pickle=False)
        page = Path(folder, "report.html")
        flags += spell_inputs(files) + spell_flags(labels=label_file)
        done = run_tool("qat", "report", exact, rounded, "-o", page, "--json", *flags)
        pass_on_warnings(done.stderr)
        return Report(page.read_text(encoding="utf-8"), json.loads(done.stdout))
