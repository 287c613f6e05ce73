"""Rewrites the tables of docs/performance.md, and the chart, from the files in build/results.

The page says what goes where, in comments that each precede one generated table:

    <!-- cases: GROUP | FORMAT -->    a group's cases; the last word of each name picks the column
    <!-- targets
    LABEL | GROUPS/CASES | COUNTER | mean, min or max | TARGET [| LABEL IN THE CHART]
    -->                               one row per line; GROUPS/CASES is a regular expression

In FORMAT, {COUNTER} stands for that counter. GROUP is on AVX-512 VNNI, or ends in " on ISA". No one
machine need have every instruction set: figures for which there are no results stay as they are.
"""

import json
import re
from pathlib import Path
from statistics import geometric_mean

import chart

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- (cases:|targets)(.*?)-->\n)\n?((?:\|[^\n]*\n)*)\n*", re.DOTALL)
DEFAULT_ISA = "avx512_vnni"
MACHINES = {DEFAULT_ISA: "AVX-512 (Zen 5)", "avx2": "AVX2 (Zen 3)"}
Results = dict[tuple[str, str], dict[str, float]]


def load_results() -> Results:
    """Maps "group/case" and the instruction set to the counters."""
    results: Results = {}
    for path in sorted((ROOT / "build/results").glob("*.json")):
        report = json.loads(path.read_text())
        isa = DEFAULT_ISA if path.stem == "estimates" else report["context"]["isa"]
        for entry in report["benchmarks"]:
            name = "/".join(entry["name"].split("/")[:2])
            results[name, isa] = entry
    if not results:
        raise SystemExit("build/results is empty; run the commands on the page first")
    return results


def number(value: float) -> str:
    if 0 < value < 0.005:
        return f"{value:.1e}"
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def select(results: Results, pattern: str, wanted_isa: str) -> dict[str, dict[str, float]]:
    return {
        case: entry
        for (case, isa), entry in results.items()
        if isa == wanted_isa and re.fullmatch(pattern, case)
    }


def fill(template: str, counters: dict[str, float]) -> str:
    return re.sub(r"\{(.*?)\}", lambda name: number(counters[name[1]]), template)


def cases_table(results: Results, request: str, old: str) -> str:
    heading, template = (part.strip() for part in request.split("|"))
    group, _, isa = heading.partition(" on ")
    cells: dict[str, dict[str, str]] = {}
    for name, counters in select(results, re.escape(group) + "/.*", isa or DEFAULT_ISA).items():
        row, _, column = name.split("/")[1].rpartition(" ")
        cells.setdefault(row, {})[column] = fill(template, counters)
    if not cells:
        print(f"kept for want of results: {heading}")
        return old
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    body = [[name, *(row.get(column, "") for column in columns)] for name, row in cells.items()]
    return markdown([[heading, *columns], *body])


def measured(results: Results, isa: str, request: list[str]) -> str | None:
    pattern, counter, statistic, target = request
    values = [
        entry[counter] for entry in select(results, pattern, isa).values() if counter in entry
    ]
    if not values:
        return None
    value = {"mean": geometric_mean(values), "min": min(values), "max": max(values)}[statistic]
    limit = float(target.split()[-1])
    met = value <= limit if target.startswith("at most") else value >= limit
    return number(value) + ("" if met else " (not met)")


def targets_table(
    results: Results, request: str, old: str, bars: dict[str, list[float | None]]
) -> str:
    """Adds to `bars` the rows that the chart shows."""
    old_rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in old.splitlines())
    before = {cells[0]: cells[2:] for cells in old_rows}
    rows = [["Measure", "Target", *MACHINES.values()]]
    for line in request.strip().splitlines():
        label, *parts = line.split(" | ")
        kept = dict(zip(MACHINES, before.get(label, []), strict=False))
        cells = [measured(results, isa, parts[:4]) or kept.get(isa, "") for isa in MACHINES]
        rows.append([label, parts[3], *cells])
        for short_label in parts[4:]:
            bars[short_label] = [float(cell.split()[0]) if cell else None for cell in cells]
    return markdown(rows)


def main() -> None:
    results = load_results()
    bars: dict[str, list[float | None]] = {}

    def regenerate(block: re.Match[str]) -> str:
        if block[2] == "cases:":
            return f"{block[1]}\n{cases_table(results, block[3], block[4])}\n"
        return f"{block[1]}\n{targets_table(results, block[3], block[4], bars)}\n"

    page = ROOT / "docs/performance.md"
    page.write_text(BLOCK.sub(regenerate, page.read_text()).rstrip() + "\n")
    chart.draw(ROOT / "docs/speed.png", list(MACHINES.values()), bars)


if __name__ == "__main__":
    main()
