"""The operators of FBGEMM that TorchRec's jagged tensors and usual modules call."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import accumulate
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from quantjit.torch._onnx.translations.indexing import segments_of
from quantjit.torch._runtime import private


def _inclusive_sums(lengths: Tensor) -> Tensor:
    return lengths.long().cumsum(-1).to(lengths.dtype)


def _exclusive_sums(lengths: Tensor) -> Tensor:
    return _inclusive_sums(lengths) - lengths


def _complete_sums(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(*lengths.shape[:-1], 1), _inclusive_sums(lengths)], -1)


def _offsets_range(offsets: Tensor, count: Any) -> Tensor:
    """Each value's position in its segment."""
    return (torch.arange(count) - offsets.long()[segments_of(offsets, count)]).to(offsets.dtype)


def _to_padded(values: Tensor, offsets: Tensor, length: Any, padding: float = 0.0) -> Tensor:
    positions = offsets.long()[:-1, None] + torch.arange(length)
    last = torch.full((), values.shape[0], dtype=torch.int64)
    padded = torch.cat([values, values.new_full((1, *values.shape[1:]), padding)])
    return padded[torch.where(positions < offsets.long()[1:, None], positions, last)]


def _jagged_to_padded_dense(
    values: Tensor, offsets: Sequence[Tensor], lengths: Sequence[Any], padding_value: float = 0.0
) -> Tensor:
    for level, length in zip(reversed(offsets), reversed(lengths), strict=True):
        values = _to_padded(values, level, length, padding_value)
    return values


def _segment_sums(batch: Any, offsets: Tensor, values: Tensor) -> Tensor:
    sums = _complete_sums(values)[offsets.long() * batch]
    return sums[1:] - sums[:-1]


def _permute(
    order: Tensor, lengths: Tensor, values: Tensor, weights: Any = None, count: Any = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each row of `lengths` describes a run of values, and `order` picks among those runs."""
    sizes = (lengths.sum(1) if lengths.dim() == 2 else lengths).long()
    starts = _exclusive_sums(sizes[order])
    count = sizes[order].sum().item() if count is None else count
    shifts = _exclusive_sums(sizes)[order] - starts
    positions = torch.arange(count) + shifts[segments_of(starts, count)]
    return lengths[order], values[positions], None if weights is None else weights[positions]


def _permute_flat(
    order: Tensor, lengths: Tensor, values: Tensor, batch: Any, *rest: Any
) -> tuple[Tensor, Tensor, Tensor | None]:
    lengths, values, weights = _permute(order, lengths.view(-1, batch), values, *rest)
    return lengths.flatten(), values, weights


def _regroup(
    pooled: Sequence[Tensor],
    keys: Sequence[Sequence[str]],
    widths: Sequence[Sequence[int]],
    groups: Sequence[Sequence[str]],
) -> list[Tensor]:
    columns = {
        key: tensor.narrow(1, end - width, width)
        for tensor, its_keys, its_widths in zip(pooled, keys, widths, strict=True)
        for key, width, end in zip(its_keys, its_widths, accumulate(its_widths), strict=True)
    }
    return [torch.cat([columns[key] for key in group], 1) for group in groups]


def _regroup_by_moves(
    pooled: Sequence[Tensor], moves: Tensor, in_widths: Tensor, out_widths: Tensor, widths: Any
) -> list[Tensor]:
    """A row of `moves` holds an input, an output, the first column in each, and a width.

    They are constants, so a session computes the columns only once.
    """
    source, target, first_in, first_out = moves.long()[:, :4].unbind(1)
    sources = _exclusive_sums(in_widths.long())[source] + first_in
    targets = _exclusive_sums(out_widths.long())[target] + first_out
    targets, order = targets.sort()
    columns = (
        torch.arange(sum(widths)) + (sources[order] - targets)[segments_of(targets, sum(widths))]
    )
    joined = torch.cat(list(pooled), 1)
    return [joined[:, part] for part in columns.split(widths)]


_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "asynchronous_complete_cumsum": _complete_sums,
    "asynchronous_exclusive_cumsum": _exclusive_sums,
    "asynchronous_inclusive_cumsum": _inclusive_sums,
    "jagged_1d_to_dense": _to_padded,
    "jagged_2d_to_dense": _to_padded,
    "jagged_to_padded_dense": _jagged_to_padded_dense,
    "offsets_range": _offsets_range,
    "permute_1D_sparse_data": _permute,
    "permute_2D_sparse_data": _permute,
    "permute_2D_sparse_data_input1D": _permute_flat,
    "permute_multi_embedding_function": _regroup_by_moves,
    "regroup_keyed_tensor": _regroup,
    "segment_sum_csr": _segment_sums,
}


def padding_to_any_length() -> Any:
    """By default TorchRec pads to `int(longest)`, which no trace can follow. Within this, it keeps
    that length as a symbol.
    """
    if "torchrec" not in sys.modules:
        return nullcontext()
    jagged = sys.modules["torchrec"].JaggedTensor

    def with_length(method: Callable[..., Any]) -> Callable[..., Any]:
        def pad(self: Any, desired_length: Any = None, padding_value: float = 0.0) -> Any:
            length = self.lengths().max().item() if desired_length is None else desired_length
            if desired_length is None:  # Attention asks, though its nodes take any length.
                private.assume(length >= 1)
            return method(self, length, padding_value)

        return pad

    names = ("to_padded_dense", "to_padded_dense_weights")
    methods: Any = {name: with_length(getattr(jagged, name)) for name in names}
    return patch.multiple(jagged, **methods)


def translations() -> dict[Any, Callable[..., Any]]:
    """It is empty unless FBGEMM has been imported."""
    operators = ((getattr(torch.ops.fbgemm, name, None), f) for name, f in _TRANSLATIONS.items())
    return {operator.default: function for operator, function in operators if operator}
