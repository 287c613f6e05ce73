"""Exact top-k search in a table."""

import operator
from copy import deepcopy
from typing import Any

from quantjit import _core, _cuda
from quantjit._arrays import Data
from quantjit._cuda import Device
from quantjit._handle import Plan
from quantjit._live_table import core_of, table_of
from quantjit._table import EmbeddingTable

LARGEST_K = _core.TopK.largest_k


def checked_k(k: Any) -> int:
    if isinstance(k, bool) or not (isinstance(k, int) or hasattr(k, "__index__")):
        raise TypeError(f"k must be an integer, not {type(k).__name__}")
    number: int = k if isinstance(k, int) else operator.index(k)  # A compiler keeps an int free.
    if not 0 <= number <= LARGEST_K:
        raise ValueError(f"k is {k}, outside [0, {LARGEST_K}]")
    return number


class TopK(Plan[_core.TopK]):
    """A plan that finds the rows of a table with the largest inner products with some queries.

    The search is exact, and reads the rows in place. It sees every update of a live table.

    Args:
        isa: One of `available_isas()`; the fastest by default.
        device: That of the table by default. A plan for a GPU copies the table there, unless it is
            there already or is pinned.
    """

    __slots__ = ()

    def __init__(
        self, table: EmbeddingTable, *, isa: str | None = None, device: Device | None = None
    ) -> None:
        device = core_of(table).device if device is None else device
        self._core = _core.TopK.create(core_of(table), isa=isa, **_cuda.fields(device))

    def __call__(
        self,
        queries: Data,
        k: int,
        *,
        allow: Data | None = None,
        exclude: Data | None = None,
        exclude_offsets: Data | None = None,
    ) -> tuple[Any, Any]:
        """Returns the scores in float32 and the rows in int64, each (..., k), with the best first.

        Equal scores come in the order of their rows. If fewer than k rows can be found, the rest
        is row -1 with a score of minus infinity. A keyed table gives keys in the place of rows.

        Args:
            queries: (..., dim). They must be finite.
            allow: The rows that may be found, as (rows,) for all queries or (..., rows) for each.
                It holds bool, or uint8 as `np.packbits(mask, axis=-1, bitorder="little")` makes.
                For a keyed table it lists keys instead: (n,), or (..., n) padded with -1.
            exclude: (..., n) rows that may not be found, padded with -1. With `exclude_offsets` it
                is a vector instead.
            exclude_offsets: Where each query's part of `exclude` starts. Its length may follow.
        """
        return self._core.run(queries, checked_k(k), allow, exclude, exclude_offsets)

    def __deepcopy__(self, memo: dict[Any, Any]) -> "TopK":
        """Only the rows of a live table can change, so only they are copied."""
        if not self._core.table.is_live:
            return self
        return TopK(deepcopy(self.table, memo), isa=self._core.option("isa"))

    def _moved_to(self, device: Device) -> "TopK":
        return TopK(self.table, isa=self._core.option("isa"), device=device)

    @property
    def table(self) -> EmbeddingTable:
        """The table that this reads."""
        return table_of(self._core.table)

    def __repr__(self) -> str:
        return f"TopK({self.table}, {self._where()})"
