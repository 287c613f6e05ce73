"""The operators that meet queries with all rows of a table."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import quantjit as qj
from quantjit.torch._graph.dispatch import Operator, Result
from quantjit.torch._graph.operators import require_size
from quantjit.torch._runtime.binding import Target
from quantjit.torch._runtime.tensors import dtype_name

_FILTERS = "Tensor? allow, Tensor? exclude, Tensor? exclude_offsets"
# A block of dequantized rows stays in a CPU's L2. A GPU needs more to be kept busy.
_BLOCK_VALUES = {"cpu": 1 << 17, "cuda": 1 << 24}


class Search(Operator):
    """It gives scores and rows."""

    _RETURNS = "(Tensor, Tensor)"

    @staticmethod
    def _tensors_of(arrays: Sequence[Any]) -> tuple[Tensor, ...]:
        return tuple(map(torch.as_tensor, arrays))

    def _fake(self, key: Tensor, *arguments: Any) -> Any:
        return tuple(arguments[0].new_empty(s, dtype=t) for s, t in self.describe(*arguments))


class _MatrixSearch(Search):
    def _kernel(self, key: Tensor, *arguments: Any) -> Any:
        """It has no plan, so a graph that holds it may run in any process."""
        return self.run(Target(None), *arguments)


def _derived(target: Target, purpose: str, make: Callable[[qj.EmbeddingTable], Any]) -> Any:
    if (plan := target.derived.get(purpose)) is None:
        plan = target.derived[purpose] = make(target.source.table)
    return plan


def _search_results(queries: Tensor, allow: Any, shape: Sequence[int], k: int) -> list[Result]:
    require_size(queries, -1, shape[1])
    if allow is not None and allow.dtype in (torch.bool, torch.uint8):  # Integers are keys.
        require_size(allow, -1, shape[0] if allow.dtype is torch.bool else (shape[0] + 7) // 8)
    return [([*queries.shape[:-1], k], dtype) for dtype in (torch.float32, torch.int64)]


def _search(plan: qj.TopK, queries: Tensor, k: int, filters: Sequence[Any]) -> Any:
    allow, exclude, offsets = filters[:3]
    return plan(queries, k, allow=allow, exclude=exclude, exclude_offsets=offsets)


def _search_table(target: Target, queries: Tensor, *rest: Any) -> Any:
    return _search(_derived(target, "search", qj.TopK), queries, rest[-1], rest)


def _search_matrix(_: Target, queries: Tensor, weight: Tensor, *rest: Any) -> Any:
    packed = weight.contiguous().view(torch.uint8)
    format: Any = dtype_name(weight.dtype)
    return _search(qj.TopK(qj.EmbeddingTable.from_packed(packed, format)), queries, rest[-1], rest)


def _product_result(x: Tensor, shape: Sequence[int]) -> Result:
    require_size(x, -1, shape[1])
    return [*x.shape[:-1], shape[0]], x.dtype


def _table_product(target: Target, x: Tensor, shape: Sequence[int]) -> Tensor:
    """Dequantizes a block of rows at a time, so that no float copy of the table is made."""
    if isinstance(target.source.table, qj.KeyedTable):
        raise ValueError("a keyed table has no numbered rows; search it with quantjit.torch.top_k")
    result = x.new_empty(_product_result(x, shape)[0])
    (rows, dim), dtype = shape, dtype_name(x.dtype)
    read = _derived(target, dtype, lambda t: qj.EmbeddingBag(t, mode="none", out_dtype=dtype))
    queries = x.reshape(-1, dim)
    columns = result.view(len(queries), rows)
    step = max(_BLOCK_VALUES[x.device.type] // dim, 1)
    values = x.new_empty(min(step, rows), dim)
    numbers = torch.arange(rows, device=x.device)
    for ids, out in zip(numbers.split(step), columns.split(step, 1), strict=True):
        block = values if len(ids) == len(values) else values[: len(ids)]
        torch.mm(queries, read(ids, out=block).T, out=out)
    return result


top_k = Search(
    f"top_k(Tensor key, Tensor queries, {_FILTERS}, int[] shape, SymInt k)",
    lambda queries, allow, _, __, shape, k: _search_results(queries, allow, shape, k),
    _search_table,
    reads_tables=True,
)
top_k_in_matrix = _MatrixSearch(
    f"top_k_in_matrix(Tensor key, Tensor queries, Tensor weight, {_FILTERS}, SymInt k)",
    lambda queries, weight, allow, _, __, k: _search_results(queries, allow, weight.shape, k),
    _search_matrix,
)
table_product = Operator(
    "table_product(Tensor key, Tensor x, int[] shape)",
    _product_result,
    _table_product,
    reads_tables=True,
)
