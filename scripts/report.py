"""Rewrites the tables of docs/performance.md, and the chart, from the files in build/results.

The page says what goes where, in comments that each precede one generated table:

    <!-- cases: GROUPS | FORMAT -->   cases on one host; a name's last word picks the column
    <!-- targets
    LABEL | GROUPS/CASES | COUNTER | mean, min or max | TARGET [| LABEL IN THE CHART]
    -->                               a row for each line, and a column for each host with a figure

GROUPS and CASES are regular expressions. In FORMAT, {COUNTER} stands for that counter. With several
formats, as in "HEADING: FORMAT | HEADING: FORMAT", each is a column and each case is a row. TARGET
is a number, "at most" and a number, or "none". Figures without new results stay as they are.
"""

import json
import re
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import chart

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- (cases:|targets)(.*?)-->\n)\n?((?:\|[^\n]*\n)*)\n*", re.DOTALL)
HOSTS = {"avx2": "Zen 3, AVX2", "avx512_vnni": "Zen 5, AVX-512", "cuda": "H100"}
MAIN_ISA = "avx2"
Counters = dict[str, Any]
Results = dict[tuple[str, str], Counters]


def load_results() -> Results:
    """Maps "group/case" and the instruction set to the counters."""
    results: Results = {}
    for path in sorted((ROOT / "build/results").glob("*.json")):
        report = json.loads(path.read_text())
        isa = MAIN_ISA if path.stem == "estimates" else report["context"]["isa"]
        for entry in report["benchmarks"]:
            name = "/".join(entry["name"].split("/")[:2])
            results[name, isa] = entry
    return results


def number(value: float | str) -> str:
    if isinstance(value, str):
        return value
    if 0 < value < 0.05:
        return f"{value:.1e}"
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def select(results: Results, pattern: str, wanted_isa: str) -> dict[str, Counters]:
    return {
        case: entry
        for (case, isa), entry in results.items()
        if isa == wanted_isa and re.fullmatch(pattern, case)
    }


def fill(template: str, counters: Counters) -> str:
    return re.sub(r"\{(.*?)\}", lambda name: number(counters[name[1]]), template)


def cases_table(results: Results, request: str, old: str) -> str:
    groups, *templates = request.strip().split(" | ")
    isa = "cuda" if groups.startswith("GPU") else MAIN_ISA
    cases = select(results, f"(?:{groups})/.*", isa)
    found = {name.split("/")[0] for name in cases}
    if not found:
        print(f"kept for want of results: {groups}")
        return old
    cells: dict[str, dict[str, str]] = {}
    for name, counters in cases.items():
        case = name.replace("/", ": ") if len(found) > 1 else name.split("/")[1]
        if len(templates) == 1:
            row, _, column = case.rpartition(" ")
            cells.setdefault(row, {})[column] = fill(templates[0], counters)
        else:
            cells[case] = dict(fill(template, counters).split(": ") for template in templates)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    body = [[name, *(row.get(column, "") for column in columns)] for name, row in cells.items()]
    is_estimate = groups.endswith("estimates")
    return markdown([["Estimate" if is_estimate else HOSTS[isa], *columns], *body])


def measured(results: Results, isa: str, request: list[str]) -> str | None:
    pattern, counter, statistic, target = request
    values = [
        entry[counter] for entry in select(results, pattern, isa).values() if counter in entry
    ]
    if not values:
        return None
    value = (
        geometric_mean(values)
        if statistic == "mean"
        else {"min": min, "max": max}[statistic](values)
    )
    if target == "none":
        return number(value)
    limit = float(target.split()[-1])
    met = value <= limit if target.startswith("at most") else value >= limit
    return number(value) + ("" if met else " (not met)")


def targets_table(results: Results, request: str, old: str, bars: dict[str, float]) -> str:
    """Adds to `bars` the main host's figures that the chart shows."""
    old_rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in old.splitlines()]
    kept = {
        (row[0], host): cell
        for row in old_rows
        for host, cell in zip(old_rows[0], row, strict=True)
    }
    lines = [line.split(" | ") for line in request.strip().splitlines()]
    columns = [["Measure", *(line[0] for line in lines)], ["Target", *(line[4] for line in lines)]]
    for isa, host in HOSTS.items():
        cells = [
            measured(results, isa, line[1:5]) or kept.get((line[0], host), "") for line in lines
        ]
        if any(cells):
            columns.append([host, *cells])
        if isa == MAIN_ISA:
            charted = zip(lines, cells, strict=True)
            bars |= {line[5]: float(cell.split()[0]) for line, cell in charted if line[5:] and cell}
    return markdown([list(row) for row in zip(*columns, strict=True)])


def main() -> None:
    results = load_results()
    bars: dict[str, float] = {}

    def regenerate(block: re.Match[str]) -> str:
        if block[2] == "cases:":
            table = cases_table(results, block[3], block[4])
        else:
            table = targets_table(results, block[3], block[4], bars)
        return f"{block[1]}\n{table}\n" if table else f"{block[1]}\n"

    page = ROOT / "docs/performance.md"
    page.write_text(BLOCK.sub(regenerate, page.read_text()).rstrip() + "\n")
    chart.draw(ROOT / "docs/speed.png", HOSTS[MAIN_ISA], bars)


if __name__ == "__main__":
    main()
