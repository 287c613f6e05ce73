"""Times whole calls on the smallest inputs, which bounds what Python adds to a call in C++."""

import timeit
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from timing import ROUNDS, report

import quantjit as qj

CALLS = 2000


def calls(wrap: Callable[[Any], Any]) -> dict[str, Callable[[], object]]:
    ones = partial(np.ones, dtype=np.float32)
    bag = qj.EmbeddingBag(qj.EmbeddingTable.quantize(ones((10, 16))))
    indices, offsets, row = wrap(np.arange(2)), wrap(np.arange(2)), wrap(ones((1, 16)))
    conv = qj.Conv2d(ones((16, 16, 1, 1)), layout="nhwc")
    return {
        "EmbeddingBag": partial(bag, indices, offsets),
        "EmbeddingBag, weights and out": partial(
            bag, indices, offsets, wrap(ones(2)), wrap(ones((2, 16)))
        ),
        "EmbeddingBagCollection": partial(qj.EmbeddingBagCollection([bag, bag]), indices, offsets),
        "Linear": partial(qj.Linear(ones((16, 16))), row),
        "BatchNorm": partial(qj.BatchNorm(ones(16), ones(16)), row),
        "Conv2d": partial(conv, wrap(ones((1, 1, 1, 16)))),
    }


def main() -> None:
    kinds: dict[str, Callable[[Any], Any]] = {"NumPy": np.asarray, "PyTorch": torch.from_numpy}
    cases = {
        f"{name} {kind}": {
            "us": median(timeit.repeat(call, number=CALLS, repeat=ROUNDS)) / CALLS * 1e6
        }
        for kind, wrap in kinds.items()
        for name, call in calls(wrap).items()
    }
    report("calls", "Python calls", cases)


if __name__ == "__main__":
    main()
