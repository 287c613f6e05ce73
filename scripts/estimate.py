"""Feeds the hot loops of dumped kernels to llvm-mca. Writes results in Google Benchmark's form."""

import json
import re
import subprocess
import sys
from pathlib import Path

ITERATIONS = 500
CORES = {
    "avx512": ["icelake-server", "znver4"],
    "avx512_vnni": ["icelake-server", "znver4"],
    "neon": ["neoverse-n1", "neoverse-v2"],
    "neon_dot": ["neoverse-n1", "neoverse-v2"],
    "neon_i8mm": ["neoverse-v2"],
}
VECTOR_ARITHMETIC = re.compile(r"%[xyz]mm|\bv\d+\.")
# Without VNNI a multiply-add is two instructions.
MULTIPLIES = re.compile(r"vpdpbusd|vpmaddwd|vpaddd|vfmadd|smlal|sdot|usmmla|fmla")


def run(command: list[str], text: str) -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def target(core: str) -> str:
    return "aarch64" if core.startswith("neoverse") else "x86_64"


def longest_hot_loop(kernel: Path, core: str) -> list[str]:
    lines = kernel.with_suffix(".loops").read_text().splitlines()
    loops = [tuple(map(int, line.split())) for line in lines]
    begin, end = max(loops, key=lambda loop: loop[1] - loop[0])
    code = " ".join(hex(byte) for byte in kernel.read_bytes()[begin:end])
    listing = run(["llvm-mc-19", "--disassemble", f"-triple={target(core)}", f"-mcpu={core}"], code)
    return [line for line in listing.splitlines() if ".text" not in line]


def simulate(loop: list[str], core: str) -> tuple[float, float]:
    """Returns the cycles per iteration, and the cycles that the busiest port needs."""
    options = [f"-mtriple={target(core)}", f"-mcpu={core}", f"-iterations={ITERATIONS}", "-json"]
    summary = json.loads(run(["llvm-mca-19", *options], "\n".join(loop)))["CodeRegions"][0]
    pressures = summary["ResourcePressureView"]["ResourcePressureInfo"]
    busiest = max(entry["ResourceUsage"] for entry in pressures)
    return summary["SummaryView"]["TotalCycles"] / ITERATIONS, float(busiest)


def estimate(kernel: Path, isa: str, core: str) -> dict[str, str | float]:
    loop = longest_hot_loop(kernel, core)
    cycles, _ = simulate(loop, core)
    kind, data_type = kernel.name.split("-")[:2]
    essential = VECTOR_ARITHMETIC if kind == "embedding" else MULTIPLIES
    _, bound = simulate([line for line in loop if essential.search(line)], core)
    if kind == "embedding":
        return {"name": f"embedding estimates/{data_type} {core}", "cycles": cycles, "bound": bound}
    return {"name": f"linear estimates/{isa}, {data_type} {core}", "percent": 100 * bound / cycles}


def main() -> None:
    dump, output = map(Path, sys.argv[1:])
    results = [
        estimate(kernel, isa, core)
        for isa, cores in CORES.items()
        for kernel in sorted(dump.glob(f"*.{isa}.bin"))
        for core in cores
    ]
    for result in results:
        print(*(f"{k} {v:.1f}" if isinstance(v, float) else f"{v:64}" for k, v in result.items()))
    output.write_text(json.dumps({"benchmarks": results}))


if __name__ == "__main__":
    main()
