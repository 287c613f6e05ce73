"""Makes exported attention agree with PyTorch for a query whose keys are all masked.

PyTorch gives zeros there, as for the padding on the left of a causal model. ONNX Runtime gives NaN,
which the next layer spreads to the whole sequence.
"""

import math
from typing import Any

import torch
from torch import Tensor, fx

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *rest: Any, **named: Any
) -> Tensor:
    if attn_mask is None:
        return _ATTENTION(query, key, value, None, *rest, **named)
    is_boolean = attn_mask.dtype == torch.bool
    has_keys = (attn_mask if is_boolean else attn_mask != -math.inf).any(-1, keepdim=True)
    mask = attn_mask | ~has_keys if is_boolean else attn_mask.masked_fill(~has_keys, 0)
    # Layers share the work on the mask, so each adds only this product.
    return _ATTENTION(query, key, value, mask, *rest, **named) * has_keys.to(query.dtype)


def zero_masked_queries(program: torch.export.ExportedProgram) -> None:
    """The ONNX exporter traces the program again, and so inlines the new function."""
    for module in program.graph_module.modules():
        if isinstance(module, fx.GraphModule):
            for node in module.graph.nodes:
                if node.target is _ATTENTION:
                    node.target = _attention
            module.recompile()
