"""The modules that stand in for PyTorch's."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from quantjit._arrays import Array


def tensor_of(array: Array) -> Tensor:
    if array.dtype.kind == "f":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def data_of(tensor: Tensor) -> Tensor:
    # A tracer would record the result as a constant, and then give it for every input.
    if torch._C._get_tracing_state() is not None:
        raise RuntimeError("a converted model cannot be traced; use quantjit.torch.save")
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


def tensors_in(module: nn.Module) -> Iterator[Tensor]:
    return chain(module.parameters(), module.buffers())


class Converted(nn.Module):
    """Runs `plan`, and keeps the plain attributes of `source`, such as `in_features`."""

    def __init__(self, source: nn.Module, plan: Any) -> None:
        super().__init__()
        for name, value in vars(source).items():
            if not name.startswith("_") and isinstance(value, int | float | str | tuple | None):
                setattr(self, name, value)
        self.plan = plan
        self.source_name = ""
        # Models commonly ask `next(self.parameters())` for their device and type.
        self._dtype = next(
            (t.dtype for t in tensors_in(source) if t.is_floating_point()), torch.float32
        )
        self._empty = nn.Parameter(torch.empty(0, dtype=self._dtype, device="cpu"), False)

    def entries(self) -> dict[str, Any]:
        """The entries to save. Each key is appended to the module's name to name the entry."""
        return {"": self.plan}

    def extra_repr(self) -> str:
        return repr(self.plan)

    def _get_name(self) -> str:
        return f"quantjit.{type(self).__name__}"

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            raise AttributeError(
                f"a converted {type(self).__name__} has no weight; to keep a layer as it is, "
                f"give convert precision={{{self.source_name!r}: None}}"
            )
        return super().__getattr__(name)

    def _save_to_state_dict(self, *_: object) -> NoReturn:
        raise TypeError("a state_dict would lack the converted layers; use quantjit.torch.save")

    def _require_eval(self) -> None:
        if self.training:
            raise RuntimeError("a converted model is for inference only; call eval() on it")


class Table(Converted):
    """Also accepts the input under the keyword `indices`, as PyTorch's quantized tables do."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if "indices" in named:
            named["input"] = named.pop("indices")
        return super().__call__(*arguments, **named)


class Embedding(Table):
    def forward(self, input: Tensor) -> Tensor:
        return tensor_of(self.plan(data_of(input)))


class EmbeddingBag(Table):
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights = None if per_sample_weights is None else data_of(per_sample_weights)
        return tensor_of(self.plan(data_of(input), offsets, weights))


class Linear(Converted):
    def forward(self, input: Tensor) -> Tensor:
        return tensor_of(self.plan(data_of(input)))


def _is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would return channels-last for this input, which it does for slices too."""
    if tensor.dim() != 4 or tensor.is_contiguous():
        return False
    batch, channel, row, column = tensor.stride()
    return bool(0 < channel <= column <= row <= batch)


class Conv2d(Converted):
    """The output has the input's memory format. Only channels-last needs no copy."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 3:
            return self.forward(input[None])[0]
        if input.dim() != 4 or input.shape[1] != self.in_channels:
            raise ValueError(
                f"the input has the shape {tuple(input.shape)}, "
                f"but must be (batch, {self.in_channels}, height, width)"
            )
        images = data_of(input).permute(0, 2, 3, 1).contiguous()
        result = tensor_of(self.plan(images)).permute(0, 3, 1, 2)
        return result if _is_channels_last(input) else result.contiguous()


class BatchNorm(Converted):
    """`plan` is for channels first, and `last_plan` for channels last."""

    def __init__(self, source: nn.Module, plan: Any, last_plan: Any) -> None:
        super().__init__(source, plan)
        self.last_plan = last_plan
        self.dimensions = (4,) if isinstance(source, nn.BatchNorm2d) else (2, 3)

    def entries(self) -> dict[str, Any]:
        return {"": self.plan, ".channels_last": self.last_plan}

    def forward(self, input: Tensor) -> Tensor:
        self._require_eval()
        if input.dim() not in self.dimensions:
            expected = " or ".join(map(str, self.dimensions))
            raise ValueError(f"the input has {input.dim()} dimensions, not {expected}")
        if not input.is_floating_point():
            raise TypeError(f"the input must hold floats, not {input.dtype}")
        x = data_of(input).to(self._dtype)  # Mixed precision keeps batch norms in float32.
        if _is_channels_last(input):
            y = tensor_of(self.last_plan(x.movedim(1, -1).contiguous())).movedim(-1, 1)
        else:
            y = tensor_of(self.plan(x.contiguous()))
        return y.to(input.dtype)


class FoldedBatchNorm(Converted):
    """Stands in for a batch norm that was folded into the layer before it.

    It returns its input, after checking that it has as many dimensions as folding assumed.
    """

    def __init__(self, source: nn.Module) -> None:
        super().__init__(source, None)
        self.dimensions = 4 if isinstance(source, nn.BatchNorm2d) else 2

    def entries(self) -> dict[str, Any]:
        return {".folded": np.array([self.dimensions])}

    def extra_repr(self) -> str:
        return ""

    def forward(self, input: Tensor) -> Tensor:
        self._require_eval()
        if input.dim() != self.dimensions:
            raise ValueError(
                f"the input has {input.dim()} dimensions, but this batch norm was folded for "
                f"{self.dimensions}"
            )
        return input


def clamp_of(module: nn.Module) -> tuple[float, float]:
    """The bounds of the activation that is fused into a converted layer."""
    if not isinstance(module, Linear):
        return -np.inf, np.inf
    return module.plan._core.option("clamp_min"), module.plan._core.option("clamp_max")
