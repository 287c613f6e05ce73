"""Rewrites the tables of docs/performance.md from the files in build/results.

The page says what goes where, in comments that each precede one generated table:

    <!-- cases: GROUP | FORMAT -->    a group's cases; the last word of each name picks the column
    <!-- targets
    LABEL | GROUPS/CASES | COUNTER | mean, min or max | TARGET
    -->                               one row per line; GROUPS/CASES is a regular expression

In FORMAT, {COUNTER} stands for that counter.
"""

import json
import re
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"(<!-- (cases:|targets)(.*?)-->\n)\n?(?:\|[^\n]*\n)*", re.DOTALL)
Results = dict[str, dict[str, float]]


def load_results() -> Results:
    """Maps "group/case" to its counters. NAME.ISA.json adds " on ISA" to its groups."""
    results: Results = {}
    for path in sorted((ROOT / "build/results").glob("*.json")):
        suffix = "".join(f" on {isa}" for isa in path.stem.split(".")[1:])
        for entry in json.loads(path.read_text())["benchmarks"]:
            group, case = entry["name"].split("/")[:2]
            results[f"{group}{suffix}/{case}"] = entry
    return results


def number(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def select(results: Results, pattern: str) -> Results:
    found = {name: entry for name, entry in results.items() if re.fullmatch(pattern, name)}
    if not found:
        raise SystemExit(f"no results match '{pattern}'; run the commands on the page first")
    return found


def fill(template: str, counters: dict[str, float]) -> str:
    return re.sub(r"\{(.*?)\}", lambda name: number(counters[name[1]]), template)


def cases_table(results: Results, request: str) -> str:
    group, template = (part.strip() for part in request.split("|"))
    cells: dict[str, dict[str, str]] = {}
    for name, counters in select(results, re.escape(group) + "/.*").items():
        row, _, column = name.split("/")[1].rpartition(" ")
        cells.setdefault(row, {})[column] = fill(template, counters)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    body = [[name, *(row.get(column, "") for column in columns)] for name, row in cells.items()]
    return markdown([[group, *columns], *body])


def target_row(results: Results, line: str) -> list[str]:
    label, pattern, counter, statistic, target = (part.strip() for part in line.split(" | "))
    values = [entry[counter] for entry in select(results, pattern).values()]
    value = {"mean": geometric_mean(values), "min": min(values), "max": max(values)}[statistic]
    limit = float(target.split()[-1])
    met = value <= limit if target.startswith("at most") else value >= limit
    return [label, target, number(value) + ("" if met else " (not met)")]


def main() -> None:
    results = load_results()

    def regenerate(block: re.Match[str]) -> str:
        if block[2] == "cases:":
            return f"{block[1]}\n{cases_table(results, block[3])}"
        rows = [target_row(results, line) for line in block[3].strip().splitlines()]
        return f"{block[1]}\n{markdown([['Measure', 'Target', 'Measured'], *rows])}"

    page = ROOT / "docs/performance.md"
    page.write_text(BLOCK.sub(regenerate, page.read_text()))


if __name__ == "__main__":
    main()
