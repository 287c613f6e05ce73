"""Asks the model itself which sizes of its inputs may vary."""

from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import Any

from torch.export import Dim

from quantjit.torch._onnx.inputs import Request
from quantjit.torch._onnx.reference import Reference
from quantjit.torch._onnx.variants import Axis, Variants


def _likely_groups(sizes: Mapping[Axis, int]) -> Iterator[list[Axis]]:
    """The ways in which axes may have to change together, the widest first."""
    for size in dict.fromkeys(sizes.values()):
        equal = [axis for axis in sizes if sizes[axis] == size]
        yield equal
        for number in sorted({axis.number for axis in equal}):
            yield [axis for axis in equal if axis.number == number]
    yield from ([axis] for axis in sizes)


def _ranks(model: Reference, request: Request) -> list[int] | None:
    outputs = model.outputs_for(request)
    return None if outputs is None else [output.dim() for output in outputs]


def _takes(model: Reference, variants: Variants, sizes: Mapping[Axis, int]) -> bool:
    """A model that squeezes an inner axis may run with a larger one, but gives another rank."""
    ranks = _ranks(model, variants.resized(sizes))
    if ranks is None or all(axis.number == 0 for axis in sizes):
        return ranks is not None
    return ranks == _ranks(model, variants.example)


def example_to_trace(model: Reference, variants: Variants, wanted: Mapping[Axis, Any]) -> Request:
    """PyTorch takes a size of 0 or 1 for a constant, so each grows if the model allows that.

    One user's features, which are broadcast against N items, must not seem to fit those. So each
    group of axes grows to a size that no other has.
    """
    grown: dict[Axis, int] = {}
    small = {axis: size for axis, size in variants.sizes.items() if size < 2 and wanted[axis]}
    for group in _likely_groups(small):
        size = next(n for n in count(2) if n not in (*variants.sizes.values(), *grown.values()))
        more = {axis: size for axis in group if axis not in grown}
        if more and _takes(model, variants, grown | more):
            grown |= more
    return variants.resized(grown)


def require_free_sizes(
    model: Reference, variants: Variants, wanted: Mapping[Axis, Any], fixed: Collection[Axis]
) -> None:
    """The trace may fix a size only if the model takes no other, as for a layer's width."""
    sizes = {a: n for a, n in variants.sizes.items() if a in fixed and wanted[a] == Dim.AUTO}
    for group in _likely_groups(sizes):
        size = sizes[group[0]]
        for other in {size + 1, 2 * size, size - 1} - {size, -1, 0, 1}:  # A 1 would be broadcast.
            if _takes(model, variants, dict.fromkeys(group, other)):
                raise ValueError(
                    f"the trace fixes {group[0]}, though the model takes other sizes. len(x), "
                    "int(size) or a loop over a size can cause that. Write x.shape[0] for len(x), "
                    "or fix the size with dynamic_shapes"
                )
