"""How far a model's outputs are from the right ones.

Each column of each output is measured against its own spread over the samples, and the worst
column counts. So neither an offset nor a much larger output can hide an error. A mask such as
-1e9 cannot either: a column is split into clusters where its sorted values jump, and each value is
measured against the spread of its own cluster.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor

from quantjit.torch._layers.nested import is_nested
from quantjit.torch._runtime.deferred import with_values

LEAST_SAMPLES = 16
_JUMP = 10  # A gap is a jump if it is this many times the sum of all smaller gaps.
_LEAST_DISTINCT = 4  # A cluster with fewer different values says nothing about its spread.
_ROUNDINGS = 2  # Differences of this many units in the last place do not count.


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Copies of the tensors in a model's result."""
    if is_nested(value):
        yield from tensors_in(torch.cat([torch.atleast_1d(part) for part in value.unbind()]))
    elif isinstance(value, Tensor):
        dense = with_values(value).detach().to_dense()
        yield (torch.view_as_real(dense) if dense.is_complex() else dense).to("cpu", copy=True)
    elif isinstance(value, float):
        yield torch.tensor(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, Mapping) or is_dataclass(value):
        yield from tensors_in(list((value if isinstance(value, Mapping) else vars(value)).values()))
    elif callable(getattr(value, "values", None)):  # TorchRec's jagged and keyed tensors.
        yield from tensors_in(value.values())


def _distinct_rows(matrix: Tensor) -> int:
    mixing = torch.linspace(1, 2, matrix.shape[1], dtype=torch.float64).sqrt()
    return len((matrix.nan_to_num(0, 0, 0) * mixing).sum(1).unique())


def _as_samples(output: Tensor) -> Tensor:
    """A (samples, columns) matrix. The samples take as many leading axes as they need."""
    values = output.double()
    matrix = values.reshape(-1, 1)
    for axes in range(1, values.dim()):
        matrix = values.reshape(values.shape[:axes].numel(), -1)
        if _distinct_rows(matrix) >= LEAST_SAMPLES:
            break
    return matrix


def _clusters(gaps: Tensor) -> Tensor:
    """For each value of each sorted column, the number of jumps below it."""
    ordered = gaps.sort(0).values
    smaller = ordered.cumsum(0) - ordered
    # The first few gaps may be tiny by chance.
    is_jump = (ordered > _JUMP * smaller) & ((ordered > 0).cumsum(0) > _LEAST_DISTINCT)
    least_jump = ordered.where(is_jump, math.inf).amin(0)
    return (gaps >= least_jump).cumsum(0)


def _spreads(matrix: Tensor) -> Tensor:
    """For each value, the spread that its error is measured against."""
    is_finite = matrix.isfinite()
    values, order = matrix.where(is_finite, 0).sort(0)
    counts = is_finite.gather(0, order).double()
    gaps = values.diff(dim=0, prepend=values[:1])

    def within(clusters: Tensor) -> tuple[Tensor, Tensor]:
        """The spread of each value's cluster, and how many different values that has."""

        def total(terms: Tensor) -> Tensor:
            return torch.zeros_like(terms).scatter_add(0, clusters, terms).gather(0, clusters)

        size = total(counts).clamp(min=1)
        deviations = (values - total(values) / size) * counts
        distinct = total((gaps > 0).double()) + (clusters == 0)
        return (total(deviations.square()) / size).sqrt() * (distinct > 1), distinct

    own, distinct = within(_clusters(gaps))
    whole, distinct_in_all = within(torch.zeros_like(order))
    spreads = own.where(distinct >= _LEAST_DISTINCT, whole)
    # A column that hardly varies, as after a ReLU, is measured like the output's other columns.
    is_varied = distinct_in_all[0] >= LEAST_SAMPLES // 2
    others = spreads.amin(0)[is_varied] if is_varied.any() else _pooled_spread(matrix)
    spreads = spreads.where(is_varied, spreads.clamp(min=float(others.median())))
    return torch.empty_like(spreads).scatter(0, order, spreads)


def _pooled_spread(matrix: Tensor) -> Tensor:
    """Stands in where no column varies enough: the spread of all values, or else their size."""
    values = matrix[matrix.isfinite()].unique()
    if len(values) < LEAST_SAMPLES // 2:
        return values.abs().sum() / max(len(values), 1)
    return _spreads(values[:, None]).amin()


class Yardstick:
    """Measures results against the `expected` one."""

    def __init__(self, expected: Any) -> None:
        self._outputs = list(tensors_in(expected))
        self._matrices = [_as_samples(x) if x.numel() else x for x in self._outputs]
        self._spreads = [
            _spreads(matrix) if output.is_floating_point() and output.numel() else None
            for output, matrix in zip(self._outputs, self._matrices, strict=True)
        ]

    @property
    def has_enough_samples(self) -> bool:
        """Floats must vary. Integers, such as predicted classes, need only be many."""
        return any(
            (len(matrix) if spreads is None else _distinct_rows(matrix)) >= LEAST_SAMPLES
            for matrix, spreads in zip(self._matrices, self._spreads, strict=True)
            if matrix.numel()
        )

    def _error_of(self, position: int, output: Tensor) -> float:
        expected, spreads = self._outputs[position], self._spreads[position]
        if spreads is None:  # The share of the values that differ.
            return int((output != expected).sum()) / max(output.numel(), 1)
        right = self._matrices[position]
        got = output.double().reshape(right.shape)
        rounding = _ROUNDINGS * torch.finfo(expected.dtype).eps * right.abs()
        is_right = (got == right) | (got.isnan() & right.isnan()) | ((got - right).abs() < rounding)
        errors = ((got - right) / spreads).nan_to_num(math.inf, math.inf, math.inf)
        counts = right.isfinite().sum(0).clamp(min=1)
        return math.sqrt((errors.where(~is_right, 0).square().sum(0) / counts).max())

    def error(self, result: Any) -> float:
        """Infinite if the shapes differ, as they do when two models take different branches."""
        outputs = list(tensors_in(result))
        if [x.shape for x in outputs] != [x.shape for x in self._outputs]:
            return math.inf
        return max((self._error_of(i, output) for i, output in enumerate(outputs)), default=0.0)
