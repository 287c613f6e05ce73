"""Operators that take indices. ONNX counts a negative index from the end, where PyTorch fails."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from quantjit.torch._onnx.translations.integers import integer_node

_aten = torch.ops.aten


def _checked(indices: Tensor, values: Tensor, axis: int) -> Tensor:
    size = values.shape[axis] if values.dim() else 1
    return integer_node("checked_index", indices.long(), size)


def segments_of(starts: Tensor, count: Any) -> Tensor:
    """For each of `count` positions, the last segment that starts there or before."""
    marks = torch.zeros(count + 1, dtype=torch.int64)
    marks = marks.scatter_add(0, starts.long(), torch.ones_like(starts, dtype=torch.int64))
    return marks.cumsum(0).narrow(0, 0, count) - 1


def _embedding(weight: Tensor, indices: Tensor, *_: Any, **__: Any) -> Tensor:
    return _aten.embedding.default(weight, _checked(indices, weight, 0))


def _one_hot(indices: Tensor, count: Any = -1) -> Any:
    if count == -1:
        return NotImplemented
    return (integer_node("checked_index", indices, count)[..., None] == torch.arange(count)).long()


def _repeat(values: Tensor, counts: Tensor, *rest: Any, **named: Any) -> Tensor:
    """A negative count is an error in PyTorch."""
    checked = integer_node("checked_index", counts.long(), torch.iinfo(torch.int64).max)
    return _aten.repeat_interleave.self_Tensor(values, checked, *rest, **named)


def _index(values: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """ONNX takes no int32 here."""
    wide = [x.long() if x is not None and x.dtype == torch.int32 else x for x in indices]
    return _aten.index.Tensor(values, wide)


def _along_axis(
    operator: Any, values: Tensor, axis: int, indices: Tensor, *rest: Any, **named: Any
) -> Tensor:
    """PyTorch lets a scatter's source be larger than its indices, and ONNX does not."""
    if rest and isinstance(source := rest[0], Tensor):
        for number, size in enumerate(indices.shape):
            source = source.narrow(number, 0, size)
        rest = (source, *rest[1:])
    return operator(values, axis, _checked(indices, values, axis), *rest, **named)


def _scatter_reduce(
    values: Tensor,
    axis: int,
    indices: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool = True,
) -> Tensor:
    """The exporter takes a mean for a plain scatter, and its extremes pass over a NaN."""
    if reduce != "mean":
        scatter = partial(_along_axis, _aten.scatter_reduce.two, include_self=include_self)
        result = scatter(values, axis, indices, source, reduce)
        if reduce not in ("amax", "amin") or not values.is_floating_point():
            return result
        nans = scatter(values.isnan().float(), axis, indices, source.isnan().float(), "sum")
        return result.masked_fill(nans > 0, torch.nan)
    counts = torch.zeros_like(values).scatter_add(axis, indices, torch.ones_like(source))
    keeps_own = counts >= 0 if include_self else counts == 0
    sums = values.masked_fill(~keeps_own, 0).scatter_add(axis, indices, source)
    return sums.div(counts + keeps_own, rounding_mode=None if sums.is_floating_point() else "floor")


def _index_add(
    values: Tensor, axis: int, indices: Tensor, source: Tensor, alpha: Any = 1
) -> Tensor:
    """The exporter would use ScatterND, whose threads lose terms that have the same index."""
    shape = [-1 if number == axis % values.dim() else 1 for number in range(values.dim())]
    terms = source if alpha == 1 else source * alpha
    return values.scatter_add(axis, indices.long().view(shape).expand_as(source), terms)


def _index_put(values: Tensor, indices: Any, source: Tensor, accumulate: bool = False) -> Any:
    """See `_index_add`."""
    if not accumulate:
        return NotImplemented
    places = _index(torch.arange(values.numel()).view(values.shape), indices)
    terms = source.expand_as(places).flatten()
    return values.flatten().scatter_add(0, places.flatten(), terms).view(values.shape)


def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scales_gradient: bool = False,
    mode: int = 0,
    _is_sparse: bool = False,
    factors: Tensor | None = None,
    has_end: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """The exporter's translation loops over the bags, and ONNX Runtime cannot load it.

    Padding, and lookups behind the last bag, go to one more bag, which is then dropped.
    """
    count, rows = offsets.shape[0] - int(has_end), _aten.embedding.default(weight, indices)
    # Only for plain sums and means does PyTorch read the last bag's end.
    reads_end = mode != 2 and padding is None
    bags = segments_of(offsets if reads_end else offsets.narrow(0, 0, count), indices.shape[0])
    if padding is not None:
        bags = bags.where(indices != padding % weight.shape[0], torch.full_like(bags, count))
    rows = rows if factors is None else rows * factors[:, None]
    pooled = weight.new_zeros(count + 1, weight.shape[1]).scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return pooled.narrow(0, 0, count), bags, bags, bags  # Only the gradient needs the others.


def translations() -> dict[Any, Callable[..., Any]]:
    along_axis = [_aten.index_select.default, _aten.gather.default, _aten.scatter_add.default]
    along_axis += [_aten.scatter.src, _aten.scatter.value]
    return {op: partial(_along_axis, op) for op in along_axis} | {
        _aten.embedding.default: _embedding,
        _aten.embedding_bag.default: _embedding_bag,
        _aten.embedding_bag.padding_idx: _embedding_bag,
        _aten.index.Tensor: _index,
        _aten.index_add.default: _index_add,
        _aten.index_put.default: _index_put,
        _aten.one_hot.default: _one_hot,
        _aten.repeat_interleave.self_Tensor: _repeat,
        _aten.scatter_reduce.two: _scatter_reduce,
    }
