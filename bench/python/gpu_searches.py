"""TopK on a GPU, against PyTorch's product and `topk` in fp16."""

from collections.abc import Iterator
from functools import partial

import torch
from gpu_timing import replayed, require_same_bits
from timing import Counters
from torch import Tensor

import quantjit as qj

ROWS, DIM, K = 10_000_000, 128, 100


def in_pytorch(weights: Tensor, x: Tensor) -> object:
    return (x @ weights.T).topk(K)


def searches() -> Iterator[tuple[str, Counters]]:
    weights = torch.randn(ROWS, DIM, dtype=torch.float16, device="cuda")
    on_cpu = qj.TopK(qj.EmbeddingTable.quantize(weights.cpu(), "int8"))
    search = on_cpu.to("cuda")
    for batch in (1, 16, 64, 256):
        x = torch.randn(batch, DIM, device="cuda")
        for own, expected in zip(search(x, K), on_cpu(x.cpu(), K), strict=True):
            require_same_bits(own, expected)
        time = replayed(partial(search, x, K))
        theirs = replayed(partial(in_pytorch, weights, x.half()))
        yield f"batch={batch}", {"x PyTorch": theirs / time, "us": time}
