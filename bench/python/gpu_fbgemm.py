"""Lookups on a GPU against FBGEMM's table-batched kernel, both in CUDA graphs."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from gpu_lookups import DCN_LOOKUPS, DCN_ROWS, REQUESTS, ROWS, Table, uneven_lengths
from gpu_timing import replayed
from timing import Counters
from torch import Tensor

import quantjit as qj

FORMATS = ("int8", "int8_inline")
ROW_ALIGNMENT, FBGEMM_INT8, ON_DEVICE, SUM = 16, 2, 0, 0


@cache
def fbgemm_lookup() -> Any:
    """Importing fbgemm_gpu would load two gigabytes of training kernels too."""
    if (package := find_spec("fbgemm_gpu")) is None:
        raise SystemExit("this benchmark needs `pip install fbgemm-gpu`")
    folder = Path(next(iter(package.submodule_search_locations or ())))
    torch.ops.load_library(folder / "fbgemm_gpu_tbe_inference.so")
    return torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function


class Tables:
    """The same values in our two formats and in FBGEMM's."""

    def __init__(self, rows: Sequence[int], dim: int) -> None:
        self.rows, self.dim, weights = rows, dim, torch.randn(20_000, dim)
        self.ours = {f: [Table(count, dim, f, weights) for count in rows] for f in FORMATS}
        stride = -(-(dim + 4) // ROW_ALIGNMENT) * ROW_ALIGNMENT
        packed = qj.EmbeddingTable.quantize(weights, layout="tbe", row_stride=stride).packed
        distinct = torch.from_numpy(packed.copy()).cuda()
        sizes = [-(-count // 8) * 8 for count in rows]  # Each table starts on a cache line.
        parts = [distinct[torch.arange(size) % len(distinct)].flatten() for size in sizes]
        on_gpu = partial(torch.tensor, device="cuda")
        self._theirs = (
            torch.cat(parts),
            on_gpu([], dtype=torch.uint8),
            on_gpu([ON_DEVICE] * len(rows), dtype=torch.int32),
            on_gpu([stride * start for start in accumulate(sizes[:-1], initial=0)]),
            on_gpu([FBGEMM_INT8] * len(rows), dtype=torch.uint8),
            on_gpu(range(0, dim * len(rows) + 1, dim), dtype=torch.int32),
        )

    def in_fbgemm(self, offsets: Tensor, gives_halves: bool, indices: Tensor) -> Tensor:
        widths = self.dim * len(self.rows), 0, 0, self.dim, 0, 0  # In all, and for each format.
        options = SUM, None, int(gives_halves), None, None, ROW_ALIGNMENT
        result: Tensor = fbgemm_lookup()(*self._theirs, *widths, indices, offsets, *options)
        return result

    def plan(self, format: str, gives_halves: bool) -> Any:
        dtype = "float16" if gives_halves else "float32"
        make = partial(qj.EmbeddingBag, include_last_offset=True, out_dtype=dtype)
        bags = [make(table.large) for table in self.ours[format]]
        return bags[0] if len(bags) == 1 else qj.EmbeddingBagCollection(bags)

    def race(self, lengths: Sequence[Tensor], gives_halves: bool = False) -> dict[str, float]:
        offsets = torch.cat([torch.zeros(1, dtype=torch.int64), *lengths]).cumsum(0).int().cuda()
        pairs = [(t, int(x.sum())) for t, x in zip(self.ours["int8"], lengths, strict=True)]
        requests = [torch.cat([t.draw(n) for t, n in pairs]).int() for _ in range(REQUESTS)]
        peer = partial(self.in_fbgemm, offsets, gives_halves)
        expected, times = peer(requests[0]).float(), {}
        for format in FORMATS:
            plan = self.plan(format, gives_halves)
            if (plan(requests[0], offsets).float() - expected).norm() > 0.03 * expected.norm():
                raise AssertionError(f"our {format} lookups differ from FBGEMM's")
            times[format] = replayed(*(partial(plan, x, offsets) for x in requests))
        theirs = replayed(*(partial(peer, x) for x in requests))
        speeds = {"x FBGEMM": theirs / times["int8"], "inline": theirs / times["int8_inline"]}
        return {"us": times["int8"], **speeds}


def single_tables() -> Iterator[tuple[str, Counters]]:
    for dim in (32, 64, 128, 256):
        tables, times = Tables([ROWS], dim), []
        for bags, length in ((65_536, 20), (262_144, 1), (8_192, 100), (512, 20)):
            counters = tables.race([torch.full((bags,), length)])
            times.append(counters["us"])
            yield f"{dim} {bags}x{length}", counters
        for name, spread in (("mildly-uneven", 0.8), ("uneven", 1.7)):
            counters = tables.race([uneven_lengths(65_536, 20, spread)])
            yield f"{dim} {name}", counters | {"time of even": counters["us"] / times[0]}


def against_fbgemm() -> Iterator[tuple[str, Counters]]:
    yield from single_tables()
    tables = Tables([min(rows, 10_000_000) for rows in DCN_ROWS], 128)
    for name, lookups in (("DCNv2", DCN_LOOKUPS), ("one-hot", [1] * len(DCN_ROWS))):
        for batch in (64, 512, 2048, 16_384):
            lengths = [torch.full((batch,), length) for length in lookups]
            yield f"{name} {batch}", tables.race(lengths, gives_halves=True)
