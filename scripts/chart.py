"""Draws speed ratios as bars."""

from pathlib import Path

from matplotlib.figure import Figure

FASTER, SLOWER = "#1f5fa8", "#e69f00"


def draw(path: Path, host: str, ratios: dict[str, float]) -> None:
    figure = Figure(figsize=(9, 0.9 + 0.32 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = [FASTER if ratio >= 1 else SLOWER for ratio in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), 0.65, color=colours)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0}
    axes.bar_label(bars, fmt="{:.2f}x", padding=3, fontsize=9, bbox=backing)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.set_title(f"{host}, one thread", loc="left", fontsize=11)
    axes.set_xlabel("Speed as a multiple of the peer's (geometric mean)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
