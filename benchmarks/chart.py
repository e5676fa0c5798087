"""Draws the times of the model benchmark as the README's chart. It needs Matplotlib."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.pyplot as plt

CONTENDERS = {
    "qat, 8 bits": "#1f6feb",
    "OpenVINO, int8": "#8c959f",
    "LiteRT with XNNPACK, int8": "#8c959f",
    "ONNX Runtime, int8, default": "#8c959f",
    "TensorFlow, float": "#d0d7de",
}


def draw(times: Mapping[str, Mapping[str, float]], machine: str, path: Path) -> None:
    """`times` has the seconds of each contender, for each network."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "qat", "font.size": 9})
    size = (2 + 2.3 * len(times), 2.2)
    figure, [panels] = plt.subplots(
        1, len(times), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    for panel, (network, seconds) in zip(panels, times.items(), strict=True):
        values = [seconds[name] * 1e3 for name in CONTENDERS]
        bars = panel.barh(list(CONTENDERS), values, color=list(CONTENDERS.values()))
        panel.bar_label(bars, fmt="%.3g ms", padding=3)
        panel.set(title=network, xticks=[], xlim=(0, 1.4 * max(values)))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(length=0)
    panels[0].invert_yaxis()
    figure.supxlabel(f"One 224x224 image on one thread of {machine}", fontsize=8)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
