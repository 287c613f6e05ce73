"""The one definition of a tie: two tensors or arrays are tied if they share memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from torch import Tensor, nn

from quantjit.torch._runtime.tensors import has_plain_memory


def extent_of(value: Any) -> tuple[Hashable, int, int]:
    """The address space of a tensor or array, and the first and the end of its bytes there."""
    if isinstance(value, np.ndarray) and value.size:
        space: Hashable = "cpu"
        start, size, strides = value.ctypes.data, value.itemsize, value.strides
    elif isinstance(value, Tensor) and _has_elements(value):
        size = value.element_size()
        # A tensor on the meta device has no address, but it has a storage and an offset.
        space = id(value.untyped_storage()) if value.is_meta else str(value.device)
        start = int(value.storage_offset()) * size if value.is_meta else value.data_ptr()
        strides = tuple(stride * size for stride in value.stride())
    else:
        return ("object", id(value)), 0, 1
    reaches = [(count - 1) * stride for count, stride in zip(value.shape, strides, strict=True)]
    below, above = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
    return space, start + below, start + above + size


def _has_elements(tensor: Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and has_plain_memory(tensor) and tensor.numel() > 0


def view_of(value: Any) -> Hashable:
    """Equal for two tensors that show the same memory in the same way."""
    if not isinstance(value, Tensor) or not _has_elements(value):
        return id(value)
    signs = value.is_conj(), value.is_neg()
    return extent_of(value), value.shape, value.stride(), value.dtype, signs


def tied_groups(values: Iterable[Any]) -> list[list[Any]]:
    """Divides tensors and arrays into groups whose bytes overlap. Most groups have one member."""
    by_space = defaultdict(list)
    for value in values:
        space, start, end = extent_of(value)
        by_space[space].append((start, end, value))
    groups: list[list[Any]] = []
    for members in by_space.values():
        reached = -1
        for start, end, value in sorted(members, key=lambda member: member[0]):
            if start >= reached:
                groups.append([])
            groups[-1].append(value)
            reached = max(reached, end)
    return groups
