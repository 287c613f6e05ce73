"""Makes requests of other sizes from the example, by repeating or dropping its own entries."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from quantjit.torch._onnx.inputs import FlatModel, Request


class Axis(NamedTuple):
    input: str
    number: int

    def __str__(self) -> str:
        return f"{self.input}.size({self.number})"


def axes_of(request: Request) -> list[Axis]:
    return [Axis(name, number) for name, x in request.items() for number in range(x.dim())]


def shapes_text(request: Request) -> str:
    return ", ".join(f"{name} {tuple(x.shape)}" for name, x in request.items())


def _picks(old_size: int, size: int) -> Tensor:
    """Positions in their order, from the first to the last, so that offsets stay valid."""
    seeded = torch.Generator().manual_seed(size)
    every = torch.randperm(old_size, generator=seeded)[:size]
    more = torch.randint(old_size, [size - len(every)], generator=seeded)
    picks = torch.cat([every, more]).sort().values
    picks[-1:], picks[:1] = old_size - 1, 0
    return picks


def _resampled(x: Tensor, axis: int, size: int) -> Tensor:
    if x.shape[axis] == 0:
        return x.new_zeros(*x.shape[:axis], size, *x.shape[axis + 1 :])
    return x.index_select(axis, _picks(x.shape[axis], size))


class Variants:
    """A KeyedJaggedTensor has two axes: its batch, which its lengths stand for, and its values."""

    def __init__(self, flat: FlatModel) -> None:
        self.example, self._key_counts = flat.example, {k: len(v) for k, v in flat.keys.items()}
        weights = {f"{name}.weights" for name in flat.keys}
        axes = (axis for axis in axes_of(flat.example) if axis.input not in weights)
        self.sizes = {axis: self._size(axis) for axis in axes}

    def _jagged_name(self, axis: Axis) -> str | None:
        name = axis.input.rpartition(".")[0]
        return name if name in self._key_counts else None

    def counts_values(self, axis: Axis) -> bool:
        return self._jagged_name(axis) is not None and axis.input.endswith(".values")

    def _size(self, axis: Axis) -> int:
        size, name = self.example[axis.input].shape[axis.number], self._jagged_name(axis)
        return size if name is None or self.counts_values(axis) else size // self._key_counts[name]

    def resized(self, sizes: Mapping[Axis, int]) -> Request:
        """The number of values follows the batch, unless it is given."""
        request = dict(self.example)
        for axis in sorted(sizes, key=self.counts_values):
            size, name, x = sizes[axis], self._jagged_name(axis), request[axis.input]
            if name is None:
                request[axis.input] = _resampled(x, axis.number, size)
            elif self.counts_values(axis):
                request |= _with_values(request, name, size)
            elif self.sizes[axis] > 0:
                request |= self._with_samples(request, name, _picks(self.sizes[axis], size))
        return request

    def without_content(self) -> Iterator[Request]:
        """A model may drop padding, and so be left with nothing, as for a new user."""
        jagged = tuple(f"{name}." for name in self._key_counts)
        ids = [
            n
            for n, x in self.example.items()
            if not x.is_floating_point() and not n.startswith(jagged)
        ]
        yield from (self.example | {name: torch.zeros_like(self.example[name])} for name in ids)

    def _with_samples(self, request: Request, name: str, picks: Tensor) -> Request:
        lengths = request[f"{name}.lengths"]
        bags = torch.arange(len(lengths)).view(self._key_counts[name], -1)[:, picks].flatten()
        chosen = lengths[bags].long()
        shifts = (lengths.cumsum(0) - lengths)[bags] - (chosen.cumsum(0) - chosen)
        positions = torch.arange(int(chosen.sum())) + shifts.repeat_interleave(chosen)
        values = {part: request[part][positions] for part in _value_parts(request, name)}
        return values | {f"{name}.lengths": lengths[bags]}


def _with_values(request: Request, name: str, count: int) -> Request:
    lengths = request[f"{name}.lengths"]
    if len(lengths) == 0:
        return {}
    bags = _resampled(torch.repeat_interleave(lengths), 0, count)
    lengths = bags.bincount(minlength=len(lengths)).to(lengths.dtype)
    values = {part: _resampled(request[part], 0, count) for part in _value_parts(request, name)}
    return values | {f"{name}.lengths": lengths}


def _value_parts(request: Request, name: str) -> list[str]:
    return [part for part in (f"{name}.values", f"{name}.weights") if part in request]


def distinct(requests: Iterable[Request]) -> Iterable[Request]:
    """The first request of each shape."""
    seen = set()
    for request in requests:
        if (shapes := shapes_text(request)) not in seen:
            seen.add(shapes)
            yield request
