"""Models that are converted without an example, against their float originals."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from dlrm_models import ROWS, SHAPES
from timing import Counters, compare, report, use_one_thread_and_small_pages
from torch import Tensor, nn

import quantjit as qj

MOST_ROWS = 100_000
Case = tuple[nn.Module, Callable[[int], Any]]  # A model, and what makes its arguments for a batch.


def mlp(*sizes: int) -> Case:
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), lambda batch: [torch.randn(batch, sizes[0])]


def one_layer(inputs: int, outputs: int) -> Case:
    return nn.Linear(inputs, outputs), lambda batch: [torch.randn(batch, inputs)]


def history_encoder(dim: int, length: int) -> Case:
    """PyTorch runs each of these layers as one fused operator."""
    layer = nn.TransformerEncoderLayer(dim, 2, 4 * dim, batch_first=True)
    model = nn.Sequential(nn.Embedding(MOST_ROWS, dim), nn.TransformerEncoder(layer, 2))
    return model, lambda batch: [torch.randint(MOST_ROWS, (batch, length))]


def dlrm(name: str) -> Case:
    shape, rows = SHAPES[name], [min(count, MOST_ROWS) for count in ROWS]
    return shape.model(rows), lambda batch: shape.request(rows, batch)[:2]


CASES: dict[str, Callable[[], Case]] = {
    "narrow layer": partial(one_layer, 16, 1),
    "wide layer": partial(one_layer, 1024, 1024),
    "small MLP": partial(mlp, 16, 64, 32, 1),
    "large MLP": partial(mlp, 512, 1024, 512, 256, 1),
    "transformer": partial(history_encoder, 64, 20),
    **{f"{name} DLRM": partial(dlrm, name) for name in SHAPES},
}


def call(model: nn.Module, arguments: Any) -> Tensor:
    result: Tensor = model(*arguments)
    return result


def main() -> None:
    use_one_thread_and_small_pages()
    torch.manual_seed(0)
    cases: dict[str, Counters] = {}
    for name, make in CASES.items():
        model, request = make()
        ours, original = partial(call, qj.torch.convert(model)), partial(call, model.eval())
        for batch in (1, 32, 500):
            speed = compare(ours, {"": original}, partial(request, batch))
            cases[f"{name} batch={batch}"] = {"x peer": speed.ratio, "ms": speed.milliseconds}
    report("defaults", "Without an example", cases)


if __name__ == "__main__":
    main()
