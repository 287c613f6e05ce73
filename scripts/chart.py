"""Draws speed ratios as bars."""

from pathlib import Path

from matplotlib.figure import Figure

COLOURS = ["#1f5fa8", "#56b4e9", "#009e73", "#e69f00"]


def draw(path: Path, hosts: list[str], ratios: dict[str, dict[str, float]]) -> None:
    """`ratios` maps a label, and then a host, to a figure."""
    figure = Figure(figsize=(9, 1.1 + 0.17 * len(hosts) * len(ratios)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(hosts)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0}
    for place, (host, colour) in enumerate(zip(hosts, COLOURS, strict=True)):
        shift = (place + 0.5) * height - 0.4
        rows = {i + shift: row[host] for i, row in enumerate(ratios.values()) if host in row}
        bars = axes.barh(list(rows), list(rows.values()), height, color=colour, label=host)
        axes.bar_label(bars, fmt="{:.2f}x", padding=3, fontsize=8, bbox=backing)
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.legend(frameon=False, loc="upper right")
    axes.set_xlabel("Speed on one thread as a multiple of the peer's (geometric mean)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
