"""The modules that stand in for PyTorch's."""

from typing import Any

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


class Converted(nn.Module):
    """Runs `plan`, and keeps the plain attributes of `source`, such as `in_features`."""

    def __init__(self, source: nn.Module, plan: Any) -> None:
        super().__init__()
        for name, value in vars(source).items():
            if not name.startswith("_") and isinstance(value, int | float | str | tuple | None):
                setattr(self, name, value)
        self.plan = plan

    def entries(self) -> dict[str, Any]:
        """What to save, by the suffix that it adds to the module's name."""
        return {"": self.plan}

    def extra_repr(self) -> str:
        return repr(self.plan)

    def _get_name(self) -> str:
        return f"quantjit.{type(self).__name__}"

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            raise AttributeError(
                f"a converted {type(self).__name__} has no weight; to keep a layer as it is, "
                "give convert precision={its name: None}"
            )
        return super().__getattr__(name)

    def _require_eval(self) -> None:
        if self.training:
            raise RuntimeError("a converted model is for inference only; call eval() on it")


class Embedding(Converted):
    def forward(self, input: Tensor) -> Tensor:
        return tensor_of(self.plan(data_of(input)))


class EmbeddingBag(Converted):
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights = None if per_sample_weights is None else data_of(per_sample_weights)
        return tensor_of(self.plan(data_of(input), offsets, weights))


class Linear(Converted):
    def forward(self, input: Tensor) -> Tensor:
        return tensor_of(self.plan(data_of(input)))


class Conv2d(Converted):
    """Returns its input's memory format. Only channels-last is used without a copy."""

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
        return result.contiguous() if input.is_contiguous() else result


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
        x = data_of(input)
        if x.is_contiguous() or not (moved := x.movedim(1, -1)).is_contiguous():
            return tensor_of(self.plan(x.contiguous()))
        return tensor_of(self.last_plan(moved)).movedim(-1, 1)


class FoldedBatchNorm(Converted):
    """Left where a batch norm went into the layer before it, which holds for one rank of input."""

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
    """The bounds of the activation that a converted layer has taken over."""
    return module.plan._core.activation if isinstance(module, Linear) else (-np.inf, np.inf)
