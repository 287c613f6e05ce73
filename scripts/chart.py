"""Draws speed ratios as bars."""

from pathlib import Path

from matplotlib.figure import Figure

COLOURS = ["#1f5fa8", "#e69f00"]
THICKNESS = 0.38


def draw(path: Path, series: list[str], rows: dict[str, list[float | None]]) -> None:
    """Each row has a value for each series, or None where it was not measured."""
    figure = Figure(figsize=(8.5, 0.9 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for number, (name, colour) in enumerate(zip(series, COLOURS, strict=True)):
        places = [row + (number - 0.5) * THICKNESS for row in range(len(rows))]
        values = [row[number] for row in rows.values()]
        bars = axes.barh(places, [v or 0 for v in values], THICKNESS, label=name, color=colour)
        labels = ["not timed" if v is None else f"{v:.2f}x" for v in values]
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0}
        axes.bar_label(bars, labels, padding=3, fontsize=9, bbox=backing)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.set_xlabel("Speed as a multiple of the peer's (one thread, geometric mean)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(series), frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
