"""Paired timing and reporting, as in bench/support."""

import json
import random
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import quantjit as qj

ROUNDS = 41
Counters = dict[str, float]


def use_one_thread() -> None:
    import torch

    warnings.simplefilter("ignore")  # PyTorch calls its own quantization deprecated.
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    qj.set_num_threads(1)


def _seconds(run: Callable[[Any], object], fresh_input: Callable[[], Any]) -> float:
    run(fresh_input())  # So that each side finds its own weights as warm as they can be.
    argument = fresh_input()
    start = time.perf_counter()
    run(argument)
    return time.perf_counter() - start


def compare(
    ours: Callable[[Any], object],
    rivals: Mapping[str, Callable[[Any], object]],
    fresh_input: Callable[[], Any],
) -> Counters:
    """Our median milliseconds, and for each rival the median of its time over ours."""
    contenders = [("", ours), *rivals.items()]
    times: dict[str, list[float]] = {name: [] for name, _ in contenders}
    for _ in range(ROUNDS):
        random.shuffle(contenders)
        for name, run in contenders:
            times[name].append(_seconds(run, fresh_input))
    ratios = {
        f"x {name}": median(
            theirs / own for theirs, own in zip(times[name], times[""], strict=True)
        )
        for name in rivals
    }
    return {"ms": 1000 * median(times[""])} | ratios


def report(program: str, group: str, cases: Mapping[str, Counters]) -> None:
    """Prints a table, and saves it for scripts/report.py."""
    counters = list(next(iter(cases.values())))
    print(f"\n{group:42}", *(f"{name:>15}" for name in counters))
    for case, values in cases.items():
        print(f"  {case:40}", *(f"{values[name]:15.4g}" for name in counters))
    if len(cases) > 1 and any(name.startswith("x ") for name in counters):
        means = [geometric_mean(values[name] for values in cases.values()) for name in counters]
        print(f"  {'geometric mean':40}", *(f"{mean:15.4g}" for mean in means))
    isa = qj.Linear([[1]]).isa
    path = Path(__file__).parents[2] / "build/results" / f"{program}.{isa}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    entries = [{"name": f"{group}/{case}", **values} for case, values in cases.items()]
    path.write_text(json.dumps({"context": {"isa": isa}, "benchmarks": entries}))
