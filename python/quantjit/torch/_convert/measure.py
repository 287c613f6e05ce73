"""How far a model's outputs are from the right ones.

Each column of each output is measured against its own spread over the samples, and the worst
column counts. So neither an offset nor a much larger output can hide an error. A mask such as
-1e9 cannot either: a column is split into clusters where its sorted values jump, and each value is
measured against the spread of its own cluster.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quantjit.torch._convert.objects import parts_of
from quantjit.torch._layers.nested import is_nested
from quantjit.torch._runtime.deferred import with_values

LEAST_SAMPLES = 16
_JUMP = 10  # A gap is a jump if it is this many times the sum of all smaller gaps.
_LEAST_DISTINCT = 4  # A cluster with fewer different values says nothing about its spread.
_ROUNDINGS = 2  # Differences of this many units in the last place do not count.


def _numbers(value: Any) -> Any:
    """A float, or an array or nested list of numbers, as an array. Anything else gives None."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if not isinstance(first, float | np.ndarray | np.number) and (
        first is value or type(first) is not int
    ):
        return None
    with suppress(ValueError):  # The lists differ in length.
        return array if (array := np.array(value)).dtype.kind in "biuf" else None


def tensors_in(value: Any, above: tuple[int, ...] = ()) -> Iterator[Tensor]:
    """Copies of all the numbers in a model's result or inputs, whatever holds them."""
    if is_nested(value):
        yield from tensors_in(torch.cat([torch.atleast_1d(part) for part in value.unbind()]))
    elif isinstance(value, Tensor):
        dense = with_values(value).detach().to_dense()
        yield (torch.view_as_real(dense) if dense.is_complex() else dense).to("cpu", copy=True)
    elif (array := _numbers(value)) is not None:
        yield torch.from_numpy(array)
    elif hasattr(value, "length_per_key") or hasattr(value, "weights_or_none"):  # TorchRec's.
        yield from tensors_in(value.values())
    elif not callable(value) and id(value) not in above:
        parts = value.items() if isinstance(value, Mapping) else parts_of(value, spells_keys=False)
        for _, part in parts:
            yield from tensors_in(part, (*above, id(value)))


def _distinct_rows(matrix: Tensor) -> int:
    mixing = torch.linspace(1, 2, matrix.shape[1], dtype=torch.float64).sqrt()
    return len((matrix.nan_to_num(0, 0, 0) * mixing).sum(1).unique())


def _by_leading_axes(values: Tensor) -> Tensor:
    """A (samples, columns) matrix. The samples take as many leading axes as they need."""
    matrix = values.reshape(-1, 1)
    for axes in range(1, values.dim()):
        matrix = values.reshape(values.shape[:axes].numel(), -1)
        if _distinct_rows(matrix) >= LEAST_SAMPLES:
            break
    return matrix


def _arrangements(output: Tensor, batches: set[int]) -> list[tuple[int, int]]:
    """The ways in which the samples may lie in an output: as the middle of (before, samples, rest).

    They are on its leading axes, or on an axis whose size is a multiple of an input's batch size.
    """
    found = {(1, len(_by_leading_axes(output.double())))}
    for batch, (axis, size) in product(batches, enumerate(output.shape)):
        before = output.shape[:axis].numel()
        if size == batch or (size % batch == 0 and axis == 0):
            found |= {(before, batch), (before * size // batch, batch)}
    return sorted(found)


def _as_matrix(output: Tensor, before: int, samples: int) -> Tensor:
    return output.double().reshape(before, samples, -1).transpose(0, 1).flatten(1)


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


def _varies(tensor: Tensor, batches: set[int]) -> bool:
    matrices = (_as_matrix(tensor, *way) for way in _arrangements(tensor, batches))
    return any(_distinct_rows(matrix) >= LEAST_SAMPLES for matrix in matrices)


def _worst_column(got: Tensor, right: Tensor, spreads: Tensor, dtype: torch.dtype) -> float:
    rounding = _ROUNDINGS * torch.finfo(dtype).eps * right.abs()
    is_right = (got == right) | (got.isnan() & right.isnan()) | ((got - right).abs() < rounding)
    errors = ((got - right) / spreads).nan_to_num(math.inf, math.inf, math.inf)
    counts = right.isfinite().sum(0).clamp(min=1)
    return math.sqrt((errors.where(~is_right, 0).square().sum(0) / counts).max())


class Yardstick:
    """Measures results against the one that is `expected` for these inputs."""

    def __init__(self, expected: Any, inputs: Any) -> None:
        self._outputs, given = list(tensors_in(expected)), list(tensors_in(inputs))
        batches = {len(x) for x in given if x.dim() and len(x) >= LEAST_SAMPLES}
        floats = {i: x for i, x in enumerate(self._outputs) if x.is_floating_point() and x.numel()}
        self._spreads = {
            (i, way): _spreads(_as_matrix(output, *way))
            for i, output in floats.items()
            for way in _arrangements(output, batches)
        }
        # Integers, such as predicted classes, hardly vary even on real samples.
        evidence = floats.values() or [x for x in given if x.numel() and self._outputs]
        self.has_enough_samples = any(_varies(tensor, batches) for tensor in evidence)

    def error(self, result: Any) -> float:
        """Infinite if the shapes differ, as they do when two models take different branches."""
        outputs, expected = list(tensors_in(result)), self._outputs
        if [x.shape for x in outputs] != [x.shape for x in expected]:
            return math.inf
        integers = (x for x in zip(outputs, expected, strict=True) if not x[1].is_floating_point())
        errors = [int((got != right).sum()) / max(got.numel(), 1) for got, right in integers]
        for (i, way), spreads in self._spreads.items():
            got, right = _as_matrix(outputs[i], *way), _as_matrix(expected[i], *way)
            errors.append(_worst_column(got, right, spreads, expected[i].dtype))
        return max(errors, default=0.0)
