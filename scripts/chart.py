"""Draws speed ratios as bars."""

from pathlib import Path

from matplotlib.figure import Figure

COLOURS = ["#1f5fa8", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#d55e00"]
GAP = 0.8  # Between two groups of bars, in bars.


def draw(path: Path, ratios: dict[str, dict[str, float]]) -> None:
    """`ratios` maps a label, and then a host, to a figure."""
    places: dict[str, dict[float, float]] = {}
    ticks, top = [], 0.0
    for row in ratios.values():
        for offset, (host, ratio) in enumerate(row.items()):
            places.setdefault(host, {})[top + offset] = ratio
        ticks.append(top + (len(row) - 1) / 2)
        top += len(row) + GAP

    figure = Figure(figsize=(9, 0.9 + 0.16 * top), layout="constrained")
    axes = figure.subplots()
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0}
    for (host, own), colour in zip(places.items(), COLOURS[: len(places)], strict=True):
        bars = axes.barh(list(own), list(own.values()), 0.9, color=colour, label=host)
        axes.bar_label(bars, fmt="{:.2f}x", padding=3, fontsize=8, bbox=backing)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.set_yticks(ticks, list(ratios))
    axes.set_ylim(top - GAP, -1)
    axes.margins(x=0.1)
    axes.legend(title="Host (release)", frameon=False, loc="upper right")
    axes.set_xlabel("Speed on one core as a multiple of the peer's (geometric mean)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
