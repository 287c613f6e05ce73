"""Keeps PyTorch's transformer encoder off the paths that do not suit converted layers."""

from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch._runtime.private import is_intercepted


class _WithoutGradients:
    """Is true where PyTorch would skip the padding of a model whose parameters want gradients."""

    def __bool__(self) -> bool:
        return not torch.is_grad_enabled()


class TransformerEncoder(nn.TransformerEncoder):
    """Gives the zeros that PyTorch leaves where it skips padding, without slow nested tensors."""

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        padding = src_key_padding_mask
        if padding is None or mask is not None or is_causal or not self._may_skip_padding(src):
            return super().forward(src, mask, padding, is_causal)
        is_padding = padding != 0
        # PyTorch skips only padding that is at the end of every sequence.
        is_skipped = is_padding & ~(is_padding[:, :-1] & ~is_padding[:, 1:]).any()
        # A mask of floats is added to the scores, unless it marks what is skipped.
        is_masked = is_skipped if padding.is_floating_point() else is_padding
        added = padding.to(src.dtype).masked_fill(is_masked, -torch.inf)
        for layer in self.layers:
            src = layer(src, src_mask=None, is_causal=False, src_key_padding_mask=added)
        src = src.masked_fill(is_skipped[..., None], 0)
        return src if self.norm is None else self.norm(src)

    def _may_skip_padding(self, src: Tensor) -> bool:
        is_usual = src.dim() == 3 and not (src.is_nested or self.layers[0].training)
        is_enabled = torch.backends.mha.get_fastpath_enabled() and not torch.is_autocast_enabled()
        return is_usual and is_enabled and bool(self.use_nested_tensor)


class TransformerEncoderLayer(nn.TransformerEncoderLayer):
    """Spares the tests for PyTorch's fused path, and the calls of dropouts that do nothing."""

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        parts: Any = self._modules
        if not all(_is_idle(parts[name]) for name in ("dropout", "dropout1", "dropout2")):
            return super().forward(src, src_mask, src_key_padding_mask, is_causal)
        masks = {"attn_mask": src_mask, "key_padding_mask": src_key_padding_mask}

        def attend(x: Tensor) -> Tensor:
            return parts["self_attn"](x, x, x, **masks, need_weights=False, is_causal=is_causal)[0]

        def feed_forward(x: Tensor) -> Tensor:
            return parts["linear2"](self.activation(parts["linear1"](x)))

        for block, norm in ((attend, parts["norm1"]), (feed_forward, parts["norm2"])):
            src = src + block(norm(src)) if self.norm_first else norm(src + block(src))
        return src


def _is_idle(dropout: nn.Module) -> bool:
    return type(dropout) is nn.Dropout and not (dropout.training or is_intercepted(dropout))


def adapt(module: Any, wants_gradients: bool) -> None:
    if isinstance(module, nn.TransformerEncoderLayer):
        module.activation_relu_or_gelu = 0  # Its fused path would unpack the weights at each call.
        if type(module) is nn.TransformerEncoderLayer:
            module.__class__ = TransformerEncoderLayer
    if isinstance(module, nn.TransformerEncoder) and module.use_nested_tensor:
        vars(module)["use_nested_tensor"] = _WithoutGradients() if wants_gradients else True
        if type(module) is nn.TransformerEncoder:
            module.__class__ = TransformerEncoder
