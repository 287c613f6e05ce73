"""Puts attention into the one form in which ONNX Runtime's operator agrees with PyTorch.

That form has four axes, a mask with a row for each query, and no query whose keys are all masked.
For such a query, as for the padding on the left of a causal model, PyTorch gives zeros. ONNX
Runtime gives NaN, which the next layer spreads to the whole sequence.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def _with_four_axes(x: Tensor, leading: Any) -> Tensor:
    """`leading` are the sizes in front of the heads. They become one axis."""
    x = x[(None,) * (len(leading) + 3 - x.dim())]
    return x.expand(*leading, -1, -1, -1).flatten(0, -4)


def _causal_mask(query: Tensor, key: Tensor) -> Tensor:
    return torch.arange(query.shape[-2])[:, None] >= torch.arange(key.shape[-2])


def _masked(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **named: Any) -> Tensor:
    is_boolean = mask.dtype == torch.bool
    has_keys = (mask if is_boolean else mask != -math.inf).any(-1, keepdim=True)
    mask = mask | ~has_keys if is_boolean else mask.masked_fill(~has_keys, 0)
    mask = mask.expand(-1, -1, query.shape[2], key.shape[2])
    # Layers share the work on the mask, so each adds only this product.
    return _ATTENTION(query, key, value, mask, **named) * has_keys.to(query.dtype)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **named: Any,
) -> Tensor:
    # With more keys than queries, the two differ in where the causal mask starts.
    if is_causal and not statically_known_true(query.shape[-2] == key.shape[-2]):
        attn_mask, is_causal = _causal_mask(query, key), False
    if not named.get("enable_gqa"):
        heads = torch.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
        query, key, value = (x.expand(*heads, -1, -1) for x in (query, key, value))
    leading = query.shape[:-3] or (1,)
    inputs: Any = [_with_four_axes(x, leading) for x in (query, key, value)]
    if attn_mask is None:
        result = _ATTENTION(*inputs, None, dropout_p, is_causal, **named)
    else:
        inputs.append(_with_four_axes(attn_mask, leading))
        result = _masked(*inputs, dropout_p=dropout_p, **named)
    return result if query.dim() == 4 else result.reshape(*query.shape[:-1], value.shape[-1])


def translations() -> dict[Any, Any]:
    return {_ATTENTION: _attention}
