"""Feeds the hot loops of dumped kernels to llvm-mca.

usage: estimate.py DUMP_DIRECTORY ISA:ARCHITECTURE:CORE...
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ITERATIONS = 500
VECTOR_ARITHMETIC = re.compile(r"%[xyz]mm|\bv\d+\.")
VECTOR_WORK = re.compile(rf"{VECTOR_ARITHMETIC.pattern}|\b[qd]\d+,")  # With Arm's loads and stores.
# Without VNNI a multiply-add is two instructions.
MULTIPLIES = re.compile(r"[vt]p?dpbusd|vpmadd|vpadd[dw]|vfmadd|smlal|smull|sdot|usmmla|fmla")


class Target(NamedTuple):
    isa: str
    arch: str
    core: str


def run(command: list[str], text: str) -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def longest_hot_loop(kernel: Path, target: Target) -> list[str]:
    lines = kernel.with_suffix(".loops").read_text().splitlines()
    loops = [tuple(map(int, line.split())) for line in lines]
    begin, end = max(loops, key=lambda loop: loop[1] - loop[0])
    code = " ".join(hex(byte) for byte in kernel.read_bytes()[begin:end])
    options = [f"-triple={target.arch}", f"-mcpu={target.core}"]
    listing = run(["llvm-mc-19", "--disassemble", *options], code)
    return [line for line in listing.splitlines() if ".text" not in line]


def simulate(loop: list[str], target: Target) -> tuple[float, float]:
    """Returns the cycles per iteration, and the cycles that the busiest port needs."""
    options = [f"-mtriple={target.arch}", f"-mcpu={target.core}", f"-iterations={ITERATIONS}"]
    summary = json.loads(run(["llvm-mca-19", "-json", *options], "\n".join(loop)))["CodeRegions"][0]
    pressures = summary["ResourcePressureView"]["ResourcePressureInfo"]
    busiest = max(entry["ResourceUsage"] for entry in pressures)
    return summary["SummaryView"]["TotalCycles"] / ITERATIONS, float(busiest)


def kind_and_type(kernel: Path) -> tuple[str, str]:
    """A kernel's name is KIND-FIELD=VALUE-..., without fields that have their default."""
    kind, *pairs = kernel.name.rsplit(".", 2)[0].split("-")
    fields = dict(pair.partition("=")[::2] for pair in pairs)
    if kind == "lookup":
        return kind, fields.get("format", "int8")
    if kind.startswith("top_k"):
        details = [fields[name] for name in ("product", "vectors") if name in fields]
        return "top_k", " ".join([kind.removeprefix("top_k_"), *details])
    if kind == "amx_block":
        return kind, f"int{fields.get('bits', '8')} tiles"
    if kind == "int8_tile":
        return kind, f"int{fields.get('bits', '8')} {fields['product']}"
    return kind, fields.get("weight_type", "float32")


def estimate(kernel: Path, target: Target) -> dict[str, str | float]:
    isa, core = target.isa, target.core
    loop = longest_hot_loop(kernel, target)
    cycles, _ = simulate(loop, target)
    kind, data_type = kind_and_type(kernel)
    essential = {"lookup": VECTOR_ARITHMETIC, "top_k": VECTOR_WORK}.get(kind, MULTIPLIES)
    _, bound = simulate([line for line in loop if essential.search(line)], target)
    if kind == "lookup":
        return {"name": f"embedding estimates/{data_type} {core}", "cycles": cycles, "bound": bound}
    if kind == "top_k":
        name = f"top-k estimates/{isa}, {data_type} {core}"
        return {"name": name, "cycles": cycles, "bound": bound}
    return {"name": f"linear estimates/{isa}, {data_type} {core}", "percent": 100 * bound / cycles}


def main() -> None:
    dump = Path(sys.argv[1])
    targets = [Target(*argument.split(":")) for argument in sys.argv[2:]]
    results = [
        estimate(kernel, target)
        for target in targets
        for kernel in sorted(dump.glob(f"*.{target.isa}.bin"))
    ]
    for result in results:
        print(*(f"{k} {v:.1f}" if isinstance(v, float) else f"{v:64}" for k, v in result.items()))


if __name__ == "__main__":
    main()
