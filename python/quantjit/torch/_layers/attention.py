"""nn.MultiheadAttention with its projections as linear layers, which can then be converted."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from quantjit.torch._layers.nested import is_nested
from quantjit.torch._layers.sources import extra_attributes, linear_of
from quantjit.torch._runtime.private import is_traced

_MASKED = -1e4  # A score that is lowered by this much gets no weight.


def _additive(mask: Tensor, like: Tensor, name: str) -> Tensor:
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must hold booleans or floats, not {mask.dtype}")
    return mask.to(like.dtype)


def _future(queries: int, keys: int, like: Tensor) -> Tensor:
    return like.new_full((queries, keys), -math.inf).triu(1)


def _require_causal(mask: Tensor) -> None:
    """If a mask contradicts `is_causal`, PyTorch applies it or not, depending on its path."""
    future = _future(mask.shape[-2], mask.shape[-1], mask)
    if not torch.where(future == 0, mask == 0, mask <= _MASKED).all():
        raise ValueError("is_causal is set, but attn_mask is not the causal mask")


class Attention(nn.MultiheadAttention):
    """It has `in_proj` for all three projections, or else `q_proj`, `k_proj` and `v_proj`."""

    def __init__(self, source: Any) -> None:
        nn.Module.__init__(self)
        self.__dict__.update(extra_attributes(source))
        if source._qkv_same_embed_dim:
            self.in_proj = linear_of(source.in_proj_weight, source.in_proj_bias)
        else:
            # The biases are one parameter, which stays whole so that files name it as ever.
            for name in ("q_proj", "k_proj", "v_proj"):
                self.add_module(name, linear_of(getattr(source, f"{name}_weight"), None))
            self._parameters["in_proj_bias"] = source.in_proj_bias
        self.add_module("out_proj", linear_of(source.out_proj.weight, source.out_proj.bias))
        if source.bias_k is not None:
            self.bias_k, self.bias_v = source.bias_k, source.bias_v

    def __getattr__(self, name: str) -> Any:
        """Answers for the original's parameters, such as `in_proj_weight`."""
        layer, _, part = name.rpartition("_")
        if layer not in ("in_proj", "q_proj", "k_proj", "v_proj") or name in self._parameters:
            return super().__getattr__(name)
        return getattr(self._modules[layer], part) if layer in self._modules else None

    def _heads(self, x: Tensor, count: int) -> tuple[Tensor, ...]:
        """Splits `count` projections, each into (batch, heads, tokens, head_dim)."""
        order = (2, 0, 3, 1, 4) if self.batch_first or x.dim() == 2 else (2, 1, 3, 0, 4)
        x = x[None] if x.dim() == 2 else x
        return x.view(*x.shape[:2], count, self.num_heads, self.head_dim).permute(order).unbind()

    def _projections(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        if not self._qkv_same_embed_dim:
            parts = [self.q_proj(query), self.k_proj(key), self.v_proj(value)]
            if (biases := self.in_proj_bias) is not None:
                parts = [x + b.to(x.dtype) for x, b in zip(parts, biases.chunk(3), strict=True)]
            return [self._heads(x, 1)[0] for x in parts]
        layer: Any = self._modules["in_proj"]
        of_query = self._heads(layer(query), 3)
        of_key = of_query if key is query else self._heads(layer(key), 3)
        of_value = of_key if value is key else self._heads(layer(value), 3)
        return of_query[0], of_key[1], of_value[2]

    def _extended(self, x: Tensor, extra: Tensor | None) -> Tensor:
        """Adds the tokens of `add_bias_kv` and `add_zero_attn` to the keys or the values."""
        if extra is not None:
            token = extra.to(x.dtype).view(1, self.num_heads, 1, -1)
            x = torch.cat([x, token.expand(x.shape[0], -1, -1, -1)], 2)
        return functional.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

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
            columns = _additive(padding, q, "key_padding_mask").view(batch, 1, 1, tokens)
            columns = columns.expand(-1, -1, queries, -1)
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
        if not is_batched and key_padding_mask is not None:
            key_padding_mask = key_padding_mask[None]
        mask = self._mask(key_padding_mask, attn_mask, q, given_keys := k.shape[2])
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        if is_causal and mask is not None and key_padding_mask is None and not need_weights:
            if not (torch.compiler.is_compiling() or is_traced()):
                _require_causal(mask[..., :given_keys])
            mask = _future(q.shape[2], k.shape[2], q)[None, None]
        y, weights = self._attend(q, k, v, mask, need_weights)
        y = y.transpose(1, 2).flatten(2)
        out_proj: Any = self._modules["out_proj"]  # It spares a slow call of __getattr__.
        if weights is not None and average_attn_weights:
            weights = weights.mean(1)
        if not is_batched:
            return out_proj(y[0]), None if weights is None else weights[0]
        return out_proj(y if self.batch_first else y.transpose(0, 1)), weights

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
