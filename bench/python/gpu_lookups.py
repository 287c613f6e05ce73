"""Lookups on a GPU, against the bandwidth of a copy and against PyTorch's quantized bags."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from gpu_timing import eager, replayed, require_same_bits
from timing import Counters
from torch import Tensor

import quantjit as qj

ROWS = 20_000_000
DISTINCT_ROWS = 50_000
REQUESTS = 4
# The rows of each table, capped at 40 million as in MLPerf, and its lookups in each bag.
DCN_ROWS = [40_000_000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40_000_000, 3067956, 405282]
DCN_ROWS += [10, 2209, 11938, 155, 4, 976, 14, *[40_000_000] * 3, 590152, 12973, 108, 36]
DCN_LOOKUPS = [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]


class Table:
    """A large table on the GPU. Its rows repeat those of a small one, which the CPU looks up."""

    def __init__(self, rows: int, dim: int, format: Any = "int8", weights: Any = None) -> None:
        weights = torch.randn(DISTINCT_ROWS, dim) if weights is None else weights
        self.small = qj.EmbeddingTable.quantize(weights[:rows], format)
        distinct = torch.from_numpy(self.small.packed.copy()).cuda()
        self.packed = distinct.repeat(-(-rows // len(distinct)), 1)[:rows]
        self.large = qj.EmbeddingTable.from_packed(self.packed, format)

    def draw(self, count: int) -> Tensor:
        return torch.randint(len(self.packed), (count,), device="cuda")

    def check(self, result: Tensor, indices: Tensor, offsets: Tensor) -> None:
        rows = indices.cpu() % self.small.shape[0]
        require_same_bits(result, qj.EmbeddingBag(self.small)(rows, offsets.cpu()))

    def in_pytorch(self, indices: Tensor, offsets: Tensor) -> Tensor:
        return torch.ops.quantized.embedding_bag_byte_rowwise_offsets(self.packed, indices, offsets)


def time_bags(table: Table, lengths: Tensor, bandwidth: float) -> Counters:
    """The useful bytes are the rows, the indices, the offsets and the output."""
    bag, offsets = qj.EmbeddingBag(table.large), (lengths.cumsum(0) - lengths).cuda()
    requests = [table.draw(int(lengths.sum())) for _ in range(REQUESTS)]
    result: Any = bag(requests[0], offsets)
    table.check(result, requests[0], offsets)
    time = replayed(*(partial(bag, indices, offsets) for indices in requests))
    useful = len(requests[0]) * (table.packed.shape[1] + 8) + offsets.nbytes + result.nbytes
    return {"us": time, "of copy": useful / time / bandwidth}


def uneven_lengths(bags: int, mean: int, spread: float = 1.7) -> Tensor:
    """By default half of the bags have a quarter of the mean, and the longest has thousands."""
    lengths = torch.empty(bags).log_normal_(0, spread)
    return (lengths * mean / lengths.mean()).round().long()


def single_tables(bandwidth: float) -> Iterator[tuple[str, Counters]]:
    int8 = [("int8", dim) for dim in (32, 64, 128, 256)]
    for format, dim in [*int8, ("int8_inline", 128), ("float8_e4m3", 128)]:
        table = Table(ROWS, dim, format)
        for bags, length in ((65_536, 20), (262_144, 1), (8_192, 100)):
            lengths = torch.full((bags,), length)
            yield f"{format} {dim} {bags}x{length}", time_bags(table, lengths, bandwidth)
        lengths = uneven_lengths(65_536, 20)
        yield f"{format} {dim} uneven", time_bags(table, lengths, bandwidth)
        lengths = torch.full((65_536,), 10).index_fill(0, torch.tensor(60_000), 655_360)
        yield f"{format} {dim} one-huge", time_bags(table, lengths, bandwidth)


def dcn_tables(batch: int = 2048) -> Counters:
    """Ours waits for its errors in each eager call, and PyTorch's loop ends with a `cat`."""
    tables = [Table(rows, 128) for rows in DCN_ROWS]
    plan = qj.EmbeddingBagCollection(qj.EmbeddingBag(t.large, use_lengths=True) for t in tables)
    lengths = torch.tensor(DCN_LOOKUPS, device="cuda").repeat_interleave(batch)
    offsets = [torch.arange(batch, device="cuda") * length for length in DCN_LOOKUPS]
    requests = [
        [table.draw(batch * length) for table, length in zip(tables, DCN_LOOKUPS, strict=True)]
        for _ in range(REQUESTS)
    ]
    ours = [partial(plan, torch.cat(request), lengths) for request in requests]
    result: Any = ours[0]()
    for table, *arguments in zip(tables, result.split(128, 1), requests[0], offsets, strict=True):
        table.check(*arguments)

    def loop(request: list[Tensor]) -> Tensor:
        return torch.cat(list(map(Table.in_pytorch, tables, request, offsets)), 1)

    time, peer = eager(*ours), eager(*(partial(loop, request) for request in requests))
    return {"us": time, "graph us": replayed(*ours), "peer us": peer, "x peer": peer / time}
