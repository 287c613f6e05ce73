"""The modules that stand in for PyTorch's linear layers, convolutions and batch norms."""

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any

import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit.torch._graph import operators
from quantjit.torch._graph.dispatch import CALL_ERRORS, is_plain_float32, name_in
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.nested import map_nested
from quantjit.torch._runtime.binding import Binding, Target
from quantjit.torch._runtime.private import is_intercepted

_CPU = torch.device("cpu")


def has_activation(plan: qj.Linear) -> bool:
    return (plan._core.option("clamp_min"), plan._core.option("clamp_max")) != (-inf, inf)


class Product(Converted):
    """A linear layer or a convolution. It may have several plans, and `run` takes one of them."""

    _PARAMETERS = ("weight", "bias")
    with_relu: Binding | None = None

    def run(self, binding: Binding, input: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, input: Tensor) -> Tensor:
        return self.run(self._binding, input)

    def _result_type(self, input: Tensor) -> torch.dtype:
        """The type that PyTorch would give the result. It refuses the inputs that PyTorch does."""
        if not isinstance(input, Tensor):
            raise self._error(TypeError, f"the input is a {type(input).__name__}, not a tensor")
        device = "cpu" if input.is_cpu else "cuda"
        if torch.is_autocast_enabled(device) and self._dtype != torch.float64:
            return self._dtype if self._is_packed else torch.get_autocast_dtype(device)
        if input.dtype is not self._dtype:
            raise self._error(TypeError, f"the input is {input.dtype}, not {self._dtype}")
        return self._dtype


class Linear(Product):
    _KIND = "Linear"

    def __init__(self, source: Any, plan: qj.Linear) -> None:
        super().__init__(source, plan)
        self._sizes = [plan.in_features, plan.out_features]

    def prepare_relu(self) -> None:
        """Makes a second plan on the same weights, for a parent that applies a ReLU next."""
        if self.with_relu is None and not has_activation(self.plan):
            self.with_relu = Binding(Target(qj.Linear._of(self.plan._core.with_relu(True))))

    def run(self, binding: Binding, input: Tensor) -> Tensor:
        if is_plain_float32(input) and input.is_cpu and self._dtype is torch.float32:
            try:
                return torch.from_numpy(binding.target.plan._core.run(input, None))
            except CALL_ERRORS as error:
                raise name_in(error, self.source_name) from None
        dtype = self._result_type(input)
        if input.is_nested:
            return map_nested(partial(self.run, binding), input, 1)
        result = operators.linear(binding, input, None, None, self._sizes, binding.dtype)
        return result if result.dtype is dtype else result.to(dtype)

    def takes_over_from(self, before: "Linear | None") -> bool:
        """Whether a chain may run this layer next, without its call and its checks."""
        fits = before is None or before._sizes[1] == self._sizes[0]
        is_float32 = self._dtype is self._binding.dtype is torch.float32
        return fits and is_float32 and self._place == _CPU

    def fuses_cross(self, input: Tensor, x0: Tensor) -> bool:
        is_float32 = x0.dtype == self._result_type(input) == self._binding.dtype == torch.float32
        return is_float32 and not is_intercepted(self)

    def cross(self, input: Tensor, x0: Tensor, x: Tensor) -> Tensor:
        """`x0 * self(input) + x`"""
        return operators.linear(self._binding, input, x0, x, self._sizes, torch.float32)


class TransposedLinear(Linear):
    """Hugging Face's Conv1D, whose weight is (inputs, outputs)."""

    def _values(self, name: str, shape: Sequence[int]) -> Tensor:
        return super()._values(name, shape[::-1]).t().contiguous()

    def forward(self, x: Tensor) -> Tensor:
        return self.run(self._binding, x)


def _is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would return channels-last for this input, which it does for slices too."""
    if tensor.dim() != 4 or tensor.is_contiguous():
        return False
    batch, channel, row, column = tensor.stride()
    return bool(0 < channel <= column <= row <= batch)


class Conv2d(Product):
    """The output has the input's memory format. Only channels-last needs no copy."""

    _KIND = "Conv2d"

    def __init__(self, source: Any, plan: qj.Conv2d) -> None:
        super().__init__(source, plan)
        option = plan._core.option
        height, width = (
            (size - 1) * gap + 1
            for size, gap in zip(source.kernel_size, source.dilation, strict=True)
        )
        overhang = [
            height - option("padding_top") - option("padding_bottom"),
            width - option("padding_left") - option("padding_right"),
        ]
        self._geometry = source.out_channels, overhang, list(source.stride)

    def run(self, binding: Binding, input: Tensor) -> Tensor:
        dtype = self._result_type(input)
        if input.dim() == 3:
            return self.run(binding, input[None])[0]
        if input.dim() != 4 or input.shape[1] != self.in_channels:
            expected = f"(batch, {self.in_channels}, height, width)"
            message = f"the input has the shape {tuple(input.shape)}, but must be {expected}"
            raise self._error(ValueError, message)
        images = input.permute(0, 2, 3, 1).contiguous().float()
        result = operators.conv2d(binding, images, *self._geometry).to(dtype).permute(0, 3, 1, 2)
        return result if _is_channels_last(input) else result.contiguous()


class BatchNorm(Converted):
    """`plan` is for channels first, and `last_plan` for channels last."""

    _PARAMETERS = ("weight", "bias", "running_mean", "running_var")

    def __init__(self, source: Any, plan: Any, last_plan: Any) -> None:
        super().__init__(source, plan)
        self._last_binding = Binding(Target(last_plan))
        self.dimensions = (4,) if isinstance(source, nn.BatchNorm2d) else (2, 3)

    def entries(self) -> dict[str, Any]:
        return {"": self.plan, ".channels_last": self._last_binding.target.source}

    def _check(self, input: Tensor) -> None:
        if self.training:
            raise RuntimeError("a converted model is for inference only; call eval() on it")
        if input.dim() not in self.dimensions:
            expected = " or ".join(map(str, self.dimensions))
            raise self._error(ValueError, f"the input has {input.dim()} dimensions, not {expected}")
        # Mixed precision keeps batch norms in float32.
        is_mixed = self._dtype is torch.float32 and input.dtype in (torch.float16, torch.bfloat16)
        if input.dtype is not self._dtype and not is_mixed:
            raise self._error(TypeError, f"the input is {input.dtype}, not {self._dtype}")

    def forward(self, input: Tensor) -> Tensor:
        self._check(input)
        x = input.to(self._binding.dtype)
        if not _is_channels_last(input):
            return operators.batch_norm(self._binding, x.contiguous()).to(input.dtype)
        result = operators.batch_norm(self._last_binding, x.movedim(1, -1).contiguous())
        return result.movedim(-1, 1).to(input.dtype)
