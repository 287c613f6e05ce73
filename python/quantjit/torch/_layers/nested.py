"""Runs a layer on a nested tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_nested(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_nested


def map_nested(compute: Callable[[Tensor], Tensor], nested: Any, inner: int) -> Tensor:
    """Applies a function of the last `inner` dimensions to all parts of a nested tensor at once."""
    if nested.layout == torch.jagged:
        if nested._ragged_idx >= nested.dim() - inner:
            raise ValueError("the input is ragged in the dimension that the layer sums over")
        return torch.nested.nested_tensor_from_jagged(
            compute(nested.values()), nested.offsets(), nested.lengths(), nested._ragged_idx
        )
    parts = nested.unbind()
    outer = [part.shape[: part.dim() - inner] for part in parts]
    rows = [
        p.reshape(shape.numel(), *p.shape[len(shape) :])
        for p, shape in zip(parts, outer, strict=True)
    ]
    results = compute(torch.cat(rows)).split([shape.numel() for shape in outer])
    shaped = [r.view(*shape, r.shape[-1]) for r, shape in zip(results, outer, strict=True)]
    return torch.nested.as_nested_tensor(shaped)
