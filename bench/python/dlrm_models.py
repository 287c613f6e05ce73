"""TorchRec's DLRMs with random weights, and requests for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM, DLRM_DCN

# The tables of MLPerf's DLRM-DCNv2.
HUGE = 40_000_000
ROWS = [HUGE, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, HUGE, 3067956, 405282, 10]
ROWS += [2209, 11938, 155, 4, 976, 14, HUGE, HUGE, HUGE, 590152, 12973, 108, 36]
MANY_LOOKUPS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
FEATURES = [f"cat_{i}" for i in range(len(ROWS))]


class Request(NamedTuple):
    """The same lookups in the form that each side takes, so that none pays for converting them."""

    dense: Tensor
    features: KeyedJaggedTensor
    matrix: Tensor  # A sample to a row. It counts the rows of all tables in one sequence.


@dataclass
class Shape:
    dim: int
    top: list[int]
    lookups: list[int]
    cross_layers: int = 0  # Without any, it has the dot interaction.

    def model(self, rows: list[int]) -> nn.Module:
        tables = EmbeddingBagCollection(
            [
                EmbeddingBagConfig(count, self.dim, name=f"t_{feature}", feature_names=[feature])
                for count, feature in zip(rows, FEATURES, strict=True)
            ]
        )
        bottom = [512, 256, self.dim]
        if self.cross_layers:
            return DLRM_DCN(tables, 13, bottom, self.top, self.cross_layers, 512).eval()
        return DLRM(tables, 13, bottom, self.top).eval()

    def request(self, rows: list[int], batch: int) -> Request:
        indices = [torch.randint(n, (batch, k)) for n, k in zip(rows, self.lookups, strict=True)]
        values = torch.cat([part.flatten() for part in indices])
        lengths = torch.tensor(self.lookups).repeat_interleave(batch)
        features = KeyedJaggedTensor.from_lengths_sync(FEATURES, values, lengths)
        features.offsets()  # The peers need them, and should not pay for them.
        matrix = torch.cat([part + sum(rows[:table]) for table, part in enumerate(indices)], 1)
        return Request(torch.rand(batch, 13), features, matrix)


SHAPES = {
    "small": Shape(32, [256, 64, 1], [1] * len(ROWS)),
    "large": Shape(128, [1024, 1024, 512, 256, 1], [1] * len(ROWS)),
    "DCN": Shape(128, [1024, 1024, 512, 256, 1], MANY_LOOKUPS, 3),
}


def score(model: Callable[..., Tensor], request: Request) -> Tensor:
    return model(request.dense, request.features)
