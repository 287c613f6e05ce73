"""Rewrites the tables of docs/performance.md, and the chart, from the files in build/results.

Its argument names the CPU that those come from, such as "Zen 3". report.toml says what each row
holds. The page has a column for each host, with the release that was timed there. A table with new
results gets a new column for their host, and its other columns stay as they are.
"""

import json
import re
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import chart
import tomllib

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
STATISTICS: dict[str, Any] = {"mean": geometric_mean, "min": min, "max": max}

Row = dict[str, str]  # As in report.toml.
Cases = dict[str, dict[str, Any]]  # The counters of each "group/case".
Columns = dict[str, dict[str, str]]  # The cells, by the column's title and then the row's label.


def load_results(cpu: str) -> dict[str, Cases]:
    """By host. Runs that were held to an instruction set, as in NAME.avx2.json, are left out."""
    results: dict[str, Cases] = {}
    for path in sorted((ROOT / "build/results").glob("*.json")):
        if "." in path.stem:
            continue
        report = json.loads(path.read_text())
        cases = results.setdefault("H100" if report["context"]["isa"] == "cuda" else cpu, {})
        cases |= {"/".join(x["name"].split("/")[:2]): x for x in report["benchmarks"]}
    return results


def release() -> str:
    """Such as "0.3"."""
    project = (ROOT / "CMakeLists.txt").read_text()
    return str(re.findall(r"project\(quantjit VERSION (\d+\.\d+)", project)[0])


def figure(row: Row, cases: Cases) -> str:
    """Empty if none of the row's cases has been timed."""
    chosen = (counters for name, counters in cases.items() if re.fullmatch(row["cases"], name))
    values = [counters[row["counter"]] for counters in chosen if row["counter"] in counters]
    return f"{STATISTICS[row.get('statistic', 'mean')](values):.2f}" if values else ""


def columns_of(table: str) -> Columns:
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    titles, body = lines[0], lines[2:]
    return {title: {cells[0]: cells[i] for cells in body} for i, title in enumerate(titles) if i}


def updated(columns: Columns, rows: list[Row], results: dict[str, Cases]) -> Columns:
    for host, cases in results.items():
        if cells := {row["label"]: text for row in rows if (text := figure(row, cases))}:
            title = f"{host} ({release()})"
            others = {
                name: old for name, old in columns.items() if not name.startswith(host + " (")
            }
            columns = {title: columns.get(title, {}) | cells, **others}
    return columns


def markdown(columns: Columns, rows: list[Row]) -> str:
    lines = [["Case", *columns]]
    lines += [[row["label"], *(x.get(row["label"], "") for x in columns.values())] for row in rows]
    text = [f"| {' | '.join(line)} |\n" for line in lines]
    return "".join([text[0], "|---" * len(lines[0]) + "|\n", *text[1:]])


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit('usage: scripts/report CPU, such as "Zen 3"')
    results, page = load_results(sys.argv[1]), PAGE.read_text()
    bars: dict[str, dict[str, float]] = {}
    for heading, rows in tomllib.loads((ROOT / "scripts/report.toml").read_text()).items():
        table = re.findall(rf"## {heading}\n(?:[^|\n].*\n|\n)*((?:\|.*\n)+)", page)[0]
        columns = updated(columns_of(table), rows, results)
        page = page.replace(table, markdown(columns, rows))
        for row in (row for row in rows if "chart" in row):
            cells = {title: column.get(row["label"]) for title, column in columns.items()}
            bars[row["chart"]] = {title: float(cell) for title, cell in cells.items() if cell}
    PAGE.write_text(page)
    chart.draw(ROOT / "docs/speed.png", bars)


if __name__ == "__main__":
    main()
