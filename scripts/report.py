"""Rewrites the tables of docs/performance.md, and the chart, from the files in build/results.

Its argument names the CPU that those come from, such as "Zen 3".

The page says what goes where, in comments that each precede one generated table:

    <!-- cases: GROUPS | FORMAT -->   cases on one host; a name's last word picks the column
    <!-- targets
    LABEL | GROUPS/CASES | COUNTER | mean, min or max | TARGET [| LABEL IN THE CHART]
    -->                               a row for each line, and a column for each host with a figure

GROUPS and CASES are regular expressions. In FORMAT, {COUNTER} stands for that counter. With
headings, as in "HEADING: FORMAT | HEADING: FORMAT", each is a column and each case is a row. TARGET
is a number, "at most" and a number, or "none". Figures without new results stay as they are. A
table of cases stays with the host in its corner; delete its rows to give it to another.
"""

import json
import re
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import chart

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- (cases:|targets)(.*?)-->\n)\n?((?:\|[^\n]*\n)*)\n*", re.DOTALL)
ISA_NAMES = {"avx2": "AVX2", "avx512_vnni": "AVX-512"}
OTHER_HOSTS = {"cuda": "H100", "estimates": "Estimate"}
CHARTED_HOSTS = ["Zen 3, AVX2", "Zen 4, AVX-512", "Zen 5, AVX-512", "Emerald Rapids, AVX-512"]
Counters = dict[str, Any]
Results = dict[str, dict[str, Counters]]
Bars = dict[str, dict[str, float]]


def load_results(cpu: str) -> Results:
    """Maps the host, and then "group/case", to the counters."""
    results: Results = {}
    for path in sorted((ROOT / "build/results").glob("*.json")):
        report = json.loads(path.read_text())
        isa = "estimates" if path.stem == "estimates" else report["context"]["isa"]
        host = OTHER_HOSTS.get(isa, f"{cpu}, {ISA_NAMES.get(isa, isa)}")
        for entry in report["benchmarks"]:
            results.setdefault(host, {})["/".join(entry["name"].split("/")[:2])] = entry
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


def cells_of(table: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def select(results: Results, pattern: str, host: str) -> dict[str, Counters]:
    cases = results.get(host, {})
    return {case: entry for case, entry in cases.items() if re.fullmatch(pattern, case)}


def fill(template: str, counters: Counters) -> str:
    return re.sub(r"\{(.*?)\}", lambda name: number(counters[name[1]]), template)


def cases_table(results: Results, request: str, old: str) -> str:
    groups, *templates = request.strip().split(" | ")
    pattern = f"(?:{groups})/.*"
    timed = (host for host in results if select(results, pattern, host))
    host = cells_of(old)[0][0] if old else next(timed, "")
    cases = select(results, pattern, host)
    found = {name.split("/")[0] for name in cases}
    if not found:
        print(f"kept for want of results: {groups}")
        return old
    cells: dict[str, dict[str, str]] = {}
    for name, counters in cases.items():
        case = name.replace("/", ": ") if len(found) > 1 else name.split("/")[1]
        if ": " not in templates[0]:
            row, _, column = case.rpartition(" ")
            cells.setdefault(row, {})[column] = fill(templates[0], counters)
        else:
            cells[case] = dict(fill(template, counters).split(": ") for template in templates)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    body = [[name, *(row.get(column, "") for column in columns)] for name, row in cells.items()]
    return markdown([[host, *columns], *body])


def measured(results: Results, host: str, request: list[str]) -> str | None:
    pattern, counter, statistic, target = request
    values = [
        entry[counter] for entry in select(results, pattern, host).values() if counter in entry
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


def targets_table(results: Results, request: str, old: str, bars: Bars) -> str:
    """Adds to `bars` the figures that the chart shows, by label and host."""
    old_rows = cells_of(old)
    kept = {
        (row[0], host): cell
        for row in old_rows
        for host, cell in zip(old_rows[0], row, strict=True)
    }
    lines = [line.split(" | ") for line in request.strip().splitlines()]
    if len({line[0] for line in lines}) < len(lines):
        raise SystemExit(f"two rows of one table have the same label:{request}")
    columns = [["Measure", *(line[0] for line in lines)], ["Target", *(line[4] for line in lines)]]
    for host in dict.fromkeys([*(old_rows[0][2:] if old else []), *results]):
        cells = [
            measured(results, host, line[1:5]) or kept.get((line[0], host), "") for line in lines
        ]
        if any(cells):
            columns.append([host, *cells])
        for line, cell in zip(lines, cells, strict=True):
            if line[5:] and cell:
                bars.setdefault(line[5], {})[host] = float(cell.split()[0])
    return markdown([list(row) for row in zip(*columns, strict=True)])


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit('usage: scripts/report CPU, such as "Zen 3"')
    results = load_results(sys.argv[1])
    bars: Bars = {}

    def regenerate(block: re.Match[str]) -> str:
        if block[2] == "cases:":
            table = cases_table(results, block[3], block[4])
        else:
            table = targets_table(results, block[3], block[4], bars)
        return f"{block[1]}\n{table}\n" if table else f"{block[1]}\n"

    page = ROOT / "docs/performance.md"
    page.write_text(BLOCK.sub(regenerate, page.read_text()).rstrip() + "\n")
    chart.draw(ROOT / "docs/speed.png", CHARTED_HOSTS, bars)


if __name__ == "__main__":
    main()
