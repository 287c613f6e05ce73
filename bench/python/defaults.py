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


class HistoryEncoder(nn.Module):
    """PyTorch runs each of these layers as one fused operator, which skips any padding."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(dim, 2, 4 * dim, batch_first=True)
        self.items, self.layers = nn.Embedding(MOST_ROWS, dim), nn.TransformerEncoder(layer, 2)

    def forward(self, ids: Tensor, padding: Tensor | None) -> Tensor:
        result: Tensor = self.layers(self.items(ids), src_key_padding_mask=padding)
        return result


def histories(length: int, is_padded: bool) -> Case:
    def request(batch: int) -> Any:
        padding = torch.arange(length) > torch.randint(length, (batch, 1))
        return torch.randint(MOST_ROWS, (batch, length)), padding if is_padded else None

    return HistoryEncoder(64), request


def dlrm(name: str) -> Case:
    shape, rows = SHAPES[name], [min(count, MOST_ROWS) for count in ROWS]
    return shape.model(rows), lambda batch: shape.request(rows, batch)[:2]


CASES: dict[str, Callable[[], Case]] = {
    "narrow layer": partial(one_layer, 16, 1),
    "wide layer": partial(one_layer, 1024, 1024),
    "small MLP": partial(mlp, 16, 64, 32, 1),
    "large MLP": partial(mlp, 512, 1024, 512, 256, 1),
    "transformer": partial(histories, 20, False),
    "padded transformer": partial(histories, 20, True),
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
