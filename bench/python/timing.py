"""Paired timing and reporting, as in bench/support."""

import ctypes
import json
import math
import os
import random
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import quantjit as qj

ROUNDS = 21
PR_SET_THP_DISABLE = 41
Counters = Mapping[str, float | str]
Run = Callable[[Any], object]


class Speed(NamedTuple):
    peer: str  # The fastest one.
    ratio: float  # The median of its time over ours.
    milliseconds: float  # Ours.

    def counters(self, errors: Mapping[str, float], own_error: float) -> Counters:
        """Adds our error, that of the fastest peer, and that of the most accurate one."""
        least = min(errors.values())
        return {
            "x peer": self.ratio,
            "ms": self.milliseconds,
            "error": own_error,
            "peer error": errors[self.peer],
            "least error": least,
            "error ratio": own_error / least if least else math.inf,
            "peer": self.peer,
        }


def use_one_thread_and_small_pages() -> None:
    """Call it first. Our tables ask for huge pages and PyTorch's do not, so neither gets them."""
    import torch

    if ctypes.CDLL(None, use_errno=True).prctl(
        PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0))
    ):
        raise OSError(ctypes.get_errno(), "cannot turn transparent huge pages off")
    warnings.simplefilter("ignore")  # PyTorch calls its own quantization deprecated.
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    qj.set_num_threads(1)


def converted(model: Any, int8_mode: str) -> Any:
    return qj.torch.convert(model, precision={"*": {"format": "int8", "int8_mode": int8_mode}})


def _seconds(run: Run, fresh_input: Callable[[], Any]) -> float:
    run(fresh_input())  # So that each side finds its own weights as warm as they can be.
    argument = fresh_input()
    start = time.perf_counter()
    run(argument)
    return time.perf_counter() - start


def _race(runs: list[Run], fresh_input: Callable[[], Any], rounds: int) -> list[list[float]]:
    """The seconds that each of `runs` took in each round."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for turn in random.sample(range(len(runs)), len(runs)):
            times[turn].append(_seconds(runs[turn], fresh_input))
    return times


def fastest(runs: Mapping[str, Run], fresh_input: Callable[[], Any], rounds: int = ROUNDS) -> str:
    if len(runs) == 1:
        return next(iter(runs))
    trials = _race(list(runs.values()), fresh_input, rounds // 2 + 1)
    seconds = dict(zip(runs, map(median, trials), strict=True))
    print("; ".join(f"{name}: {1000 * value:.3g} ms" for name, value in seconds.items()))
    return min(seconds, key=seconds.__getitem__)


def compare(
    ours: Run, peers: Mapping[str, Run], fresh_input: Callable[[], Any], rounds: int = ROUNDS
) -> Speed:
    """The fastest peer is chosen in rounds of its own, so that no lucky round counts twice."""
    peer = fastest(peers, fresh_input, rounds)
    own, theirs = _race([ours, peers[peer]], fresh_input, rounds)
    ratio = median(their / our for their, our in zip(theirs, own, strict=True))
    return Speed(peer, ratio, 1000 * median(own))


def report(program: str, group: str, cases: Mapping[str, Counters], isa: str | None = None) -> None:
    """Prints a table, and saves it for scripts/report.py."""
    print(f"\n{group:42}", *(f"{name:>12}" for name in next(iter(cases.values()))))
    for case, values in cases.items():
        cells = (f"{v:>12}" if isinstance(v, str) else f"{v:12.4g}" for v in values.values())
        print(f"  {case:40}", *cells)
    isa = isa or qj.Linear([[1]]).isa
    suffix = f".{isa}.json" if os.environ.get("QUANTJIT_ISA") else ".json"
    path = Path(__file__).parents[2] / "build/results" / (program + suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    entries = [{"name": f"{group}/{case}", **values} for case, values in cases.items()]
    path.write_text(json.dumps({"context": {"isa": isa}, "benchmarks": entries}))
