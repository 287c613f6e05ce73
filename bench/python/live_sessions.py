"""Exported DLRMs with live tables and no writer, against the same with fixed tables."""

from functools import partial

import torch
from dlrm import exported_scorer
from dlrm_models import ROWS, SHAPES
from timing import Counters, compare, converted, report, use_one_thread_and_small_pages


def main() -> None:
    use_one_thread_and_small_pages()
    torch.manual_seed(0)
    rows = [min(count, 200_000) for count in ROWS]
    cases: dict[str, Counters] = {}
    for name, shape in SHAPES.items():
        model, example = converted(shape.model(rows), "accurate"), shape.request(rows, 64)
        live, fixed = (exported_scorer(model, example, is_live) for is_live in (True, False))
        for batch in (1, 32, 500):
            speed = compare(live, {"fixed": fixed}, partial(shape.request, rows, batch), rounds=61)
            cases[f"{name} batch={batch}"] = {"x fixed": speed.ratio, "ms": speed.milliseconds}
    report("live_sessions", "live sessions", cases)


if __name__ == "__main__":
    main()
