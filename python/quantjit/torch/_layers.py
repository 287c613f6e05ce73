"""The modules that stand in for PyTorch's linear layers, convolutions and batch norms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit._arrays import Array
from quantjit.torch import _operators
from quantjit.torch._modules import Converted, data_of, is_nested, map_nested, plan_dtype
from quantjit.torch._operators import Binding, is_watched, tensor_of


class Linear(Converted):
    _PARAMETERS = ("weight", "bias")

    def __init__(self, source: nn.Module, plan: Any) -> None:
        super().__init__(source, plan)
        self._sizes, self._plan_dtype = [plan.in_features, plan.out_features], plan_dtype(plan)
        self._with_relu: Binding | None = None

    def _parameter_values(self) -> Sequence[Array]:
        weight, bias = super()._parameter_values()
        return weight.reshape(len(bias), -1), bias

    def prepare_relu(self) -> None:
        """Makes a second plan on the same weights, for `forward` with `relu`."""
        if self._with_relu is None and clamp_of(self) == (-np.inf, np.inf):
            self._with_relu = Binding(qj.Linear._of(self.plan._core.with_relu()))

    def run(self, binding: Binding, input: Tensor) -> Tensor:
        if is_nested(input):
            return map_nested(partial(self.run, binding), input, 1)
        if not is_watched():
            return self._autocast(tensor_of(binding.target.plan(data_of(input))))
        dtype = (
            self._plan_dtype
            if binding is self._binding or binding is self._with_relu
            else torch.float32
        )
        return self._autocast(
            _operators.linear(binding, data_of(input), None, None, self._sizes, dtype)
        )

    def forward(
        self, input: Tensor, *, relu: bool = False, cross: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """The modules around this one may ask for an epilogue that it can run."""
        if cross is None:
            return self.run((relu and self._with_relu) or self._binding, input)
        x0, x = data_of(cross[0]), data_of(cross[1])
        if not is_watched():
            return tensor_of(self.plan.cross(data_of(input), x0, x))
        return _operators.linear(self._binding, data_of(input), x0, x, self._sizes, torch.float32)

    def fuses_relu(self) -> bool:
        return self._with_relu is not None and not is_intercepted(self)

    def fuses_cross(self, x0: Tensor) -> bool:
        is_float32 = x0.dtype == self._dtype == self._plan_dtype == torch.float32
        return (
            is_float32
            and not torch.is_autocast_enabled(self._place.type)
            and not is_intercepted(self)
        )


class TransposedLinear(Linear):
    """Hugging Face's Conv1D, whose weight is (inputs, outputs)."""

    def _get_name(self) -> str:
        return "quantjit.Linear"

    def _parameter_values(self) -> Sequence[Array]:
        weight, bias = super()._parameter_values()
        return np.ascontiguousarray(weight.T), bias

    def _compiled_parameter(self, name: str, shape: Sequence[int]) -> Tensor:
        return super()._compiled_parameter(name, shape[::-1]).t().contiguous()

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return self.run(self._binding, x)


def is_intercepted(module: nn.Module) -> bool:
    """A hook or a patched `forward` must get the module's own call, which rules fusing out."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        # The compiler watches for a later patch only if `forward` has been read.
        or (callable(module.forward) and "forward" in module.__dict__)
        or nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
    )


def _is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would return channels-last for this input, which it does for slices too."""
    if tensor.dim() != 4 or tensor.is_contiguous():
        return False
    batch, channel, row, column = tensor.stride()
    return bool(0 < channel <= column <= row <= batch)


class Conv2d(Converted):
    """The output has the input's memory format. Only channels-last needs no copy."""

    _PARAMETERS = ("weight", "bias")

    def __init__(self, source: nn.Module, plan: Any) -> None:
        super().__init__(source, plan)
        option = plan._core.option
        padding = (
            option("padding_top") + option("padding_bottom"),
            option("padding_left") + option("padding_right"),
        )
        spans = [
            (size - 1) * gap + 1
            for size, gap in zip(source.kernel_size, source.dilation, strict=True)
        ]
        self._geometry = (
            source.out_channels,
            [spans[0] - padding[0], spans[1] - padding[1]],
            list(source.stride),
        )

    def run(self, binding: Binding, input: Tensor) -> Tensor:
        if input.dim() == 3:
            return self.run(binding, input[None])[0]
        if input.dim() != 4 or input.shape[1] != self.in_channels:
            raise ValueError(
                f"the input has the shape {tuple(input.shape)}, "
                f"but must be (batch, {self.in_channels}, height, width)"
            )
        images = data_of(input).permute(0, 2, 3, 1).contiguous().float()
        result = (
            _operators.conv2d(binding, images, *self._geometry)
            if is_watched()
            else tensor_of(binding.target.plan(images))
        )
        result = self._autocast(result).permute(0, 3, 1, 2)
        return result if _is_channels_last(input) else result.contiguous()

    def forward(self, input: Tensor) -> Tensor:
        return self.run(self._binding, input)


def _normalize(binding: Binding, x: Tensor) -> Tensor:
    return _operators.batch_norm(binding, x) if is_watched() else tensor_of(binding.target.plan(x))


class BatchNorm(Converted):
    """`plan` is for channels first, and `last_plan` for channels last."""

    _PARAMETERS = ("weight", "bias", "running_mean", "running_var")

    def __init__(self, source: nn.Module, plan: Any, last_plan: Any) -> None:
        super().__init__(source, plan)
        self.last_plan, self._last_binding = last_plan, Binding(last_plan)
        self.dimensions = (4,) if isinstance(source, nn.BatchNorm2d) else (2, 3)
        self._plan_dtype = plan and getattr(torch, plan._core.option("type"))

    def entries(self) -> dict[str, Any]:
        return {"": self.plan, ".channels_last": self.last_plan}

    def forward(self, input: Tensor) -> Tensor:
        self._require_eval()
        if input.dim() not in self.dimensions:
            expected = " or ".join(map(str, self.dimensions))
            raise ValueError(f"the input has {input.dim()} dimensions, not {expected}")
        if not input.is_floating_point():
            raise TypeError(f"the input must hold floats, not {input.dtype}")
        x = data_of(input).to(self._plan_dtype)  # Mixed precision keeps batch norms in float32.
        if _is_channels_last(input):
            y = _normalize(self._last_binding, x.movedim(1, -1).contiguous()).movedim(-1, 1)
        else:
            y = _normalize(self._binding, x.contiguous())
        return y.to(input.dtype)


def clamp_of(module: nn.Module) -> tuple[float, float]:
    """The bounds of the activation that is fused into a converted layer."""
    if not isinstance(module, Linear):
        return -np.inf, np.inf
    return module.plan._core.option("clamp_min"), module.plan._core.option("clamp_max")
