"""nn.MultiheadAttention with its projections as linear layers, which can then be converted."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from quantjit.torch._modules import extra_attributes, is_nested
from quantjit.torch._torchrec import linear_of


def _additive(mask: Tensor, like: Tensor, name: str) -> Tensor:
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must hold booleans or floats, not {mask.dtype}")
    return mask.to(like.dtype)


class Attention(nn.MultiheadAttention):
    """It has `in_proj` for all three projections, or else `q_proj`, `k_proj` and `v_proj`."""

    def __init__(self, source: nn.MultiheadAttention) -> None:
        nn.Module.__init__(self)
        self.__dict__.update(extra_attributes(source))
        if source._qkv_same_embed_dim:
            self.in_proj = linear_of(source.in_proj_weight, source.in_proj_bias)
        else:
            # The biases are one parameter, which stays whole so that files name it as ever.
            for name in ("q_proj", "k_proj", "v_proj"):
                self.add_module(name, linear_of(getattr(source, f"{name}_weight"), None))
            self._parameters["in_proj_bias"] = source.in_proj_bias
        self.out_proj = linear_of(source.out_proj.weight, source.out_proj.bias)
        if source.bias_k is not None:
            self.bias_k, self.bias_v = source.bias_k, source.bias_v

    def __getattr__(self, name: str) -> Any:
        """Answers for the original's parameters, such as `in_proj_weight`."""
        layer, _, part = name.rpartition("_")
        if layer not in ("in_proj", "q_proj", "k_proj", "v_proj") or name in self._parameters:
            return super().__getattr__(name)
        return getattr(self._modules[layer], part) if layer in self._modules else None

    def _projections(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        if not self._qkv_same_embed_dim:
            parts = [self.q_proj(query), self.k_proj(key), self.v_proj(value)]
            if self.in_proj_bias is None:
                return parts
            return [
                x + bias.to(x.dtype)
                for x, bias in zip(parts, self.in_proj_bias.chunk(3), strict=True)
            ]
        of_query = self.in_proj(query).chunk(3, -1)
        of_key = of_query if key is query else self.in_proj(key).chunk(3, -1)
        of_value = of_key if value is key else self.in_proj(value).chunk(3, -1)
        return [of_query[0], of_key[1], of_value[2]]

    def _heads(self, x: Tensor, extra: Tensor | None, adds_zero: bool) -> Tensor:
        """From (batch, tokens, embed_dim) to (batch, heads, tokens, head_dim)."""
        if extra is not None:
            x = torch.cat([x, extra.to(x.dtype).expand(x.shape[0], 1, -1)], 1)
        if adds_zero:
            x = functional.pad(x, (0, 0, 0, 1))
        return x.unflatten(-1, (self.num_heads, self.head_dim)).transpose(1, 2)

    def _mask(
        self, padding: Tensor | None, pairs: Tensor | None, q: Tensor, tokens: int
    ) -> Tensor | None:
        """What to add to the scores. `tokens` is the number of keys that the caller gave."""
        batch, heads, queries, _ = q.shape
        total = None
        if pairs is not None:
            if pairs.shape not in ((queries, tokens), (batch * heads, queries, tokens)):
                raise RuntimeError(
                    f"attn_mask has the shape {tuple(pairs.shape)}, not {(queries, tokens)}"
                )
            total = _additive(pairs, q, "attn_mask")
            total = (
                total[None, None] if pairs.dim() == 2 else total.view(batch, heads, queries, tokens)
            )
        if padding is not None:
            if padding.shape != (batch, tokens):
                raise RuntimeError(
                    f"key_padding_mask has the shape {tuple(padding.shape)}, not {(batch, tokens)}"
                )
            columns = _additive(padding, q, "key_padding_mask")[:, None, None].expand(
                -1, -1, queries, -1
            )
            total = columns if total is None else total + columns
        added = int(self.bias_k is not None) + int(self.add_zero_attn)
        return total if total is None or added == 0 else functional.pad(total, (0, added))

    def _nested(
        self, query: Tensor, need_weights: bool, average: bool
    ) -> tuple[Tensor, Tensor | None]:
        """TransformerEncoder passes sequences without their padding."""
        lengths = [len(part) for part in query.unbind()]
        x = query.to_padded_tensor(0.0)
        padding = (torch.arange(x.shape[1]) >= torch.tensor(lengths)[:, None]).to(x.device)
        y, weights = self.forward(x, x, x, padding, need_weights, None, average)
        return torch.nested.as_nested_tensor(
            [row[:n] for row, n in zip(y, lengths, strict=True)]
        ), weights

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if is_nested(query):
            if not (
                self.batch_first and query is key is value and attn_mask is key_padding_mask is None
            ):
                raise ValueError("a nested input needs batch_first, self-attention and no masks")
            return self._nested(query, need_weights, average_attn_weights)
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal is only a hint, and needs an attn_mask")
        is_batched = query.dim() == 3
        q, k, v = self._projections(query, key, value)
        if not is_batched:
            q, k, v = q[None], k[None], v[None]
            key_padding_mask = None if key_padding_mask is None else key_padding_mask[None]
        elif not self.batch_first:
            q, k, v = q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1)
        q = self._heads(q, None, False)
        mask = self._mask(key_padding_mask, attn_mask, q, k.shape[1])
        k, v = (
            self._heads(k, self.bias_k, self.add_zero_attn),
            self._heads(v, self.bias_v, self.add_zero_attn),
        )
        y, weights = self._attend(q, k, v, mask, need_weights)
        y = y.transpose(1, 2).flatten(2)
        if weights is not None and average_attn_weights:
            weights = weights.mean(1)
        if not is_batched:
            return self.out_proj(y[0]), None if weights is None else weights[0]
        return self.out_proj(y if self.batch_first else y.transpose(0, 1)), weights

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, need_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        dropout = self.dropout if self.training else 0.0
        if not need_weights:
            return functional.scaled_dot_product_attention(q, k, v, mask, dropout), None
        scores = (q * self.head_dim**-0.5) @ k.transpose(-1, -2)
        weights = functional.dropout(
            (scores if mask is None else scores + mask).softmax(-1), dropout
        )
        return weights @ v, weights
