"""A layer with the batch norm after it folded in, which stays right whatever the model does.

The layer's plan gives the normalized result. The layer wraps that in a deferred tensor, and the
batch norm unwraps it. Anything else that touches the wrapper gets the layer's own output, from a
second plan that is made when it is first needed. So a bad guess about the model costs time, or is
an error if the layer's input has changed by then.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit._arrays import Array
from quantjit.torch import _layers, _modules, _operators, _plans
from quantjit.torch._deferred import Deferred
from quantjit.torch._operators import Binding
from quantjit.torch._pickling import portable
from quantjit.torch._tracing import Exported, history_of, with_values


class _Call(threading.local):
    # The wrappers of the model call that this thread is in, or None outside of one.
    wrappers: list["weakref.ref[Deferred]"] | None = None


_call = _Call()


def within_call(forward: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Folds are used only here, so that no wrapper outlives the input that it may still need."""
    if torch.compiler.is_dynamo_compiling():
        return forward(*arguments, **named)
    outer, wrappers = _call.wrappers, list["weakref.ref[Deferred]"]()
    _call.wrappers = wrappers
    try:
        result = forward(*arguments, **named)
    finally:
        _call.wrappers = outer
    for reference in wrappers:
        if (escaped := reference()) is not None:
            escaped.computed()
            result = with_values(result) if isinstance(escaped, Exported) else result
    return result


def use_folds(model: nn.Module) -> None:
    model.forward = update_wrapper(partial(within_call, model.forward), model.forward)


class Unnormalized(Deferred):
    """A layer's output. `normalized` is what `norm` makes of it, until `norm` has taken that."""

    norm: nn.Module
    normalized: Tensor | None


class _ExportedUnnormalized(Exported, Unnormalized):
    pass


def norm_scales(norm: Any) -> Array:
    """What a batch norm's plan multiplies each channel by."""
    weight, _, _, variance = (part.astype(np.float64) for part in norm._core.parameters())
    with np.errstate(all="ignore"):
        scales: Array = weight / np.sqrt(variance + norm._core.option("eps"))
    return scales


def can_unfold(norm: _layers.BatchNorm) -> bool:
    """Whether dividing folded weights by the scales gives back the layer's own."""
    scales = np.abs(norm_scales(norm.plan))
    return bool(((scales > 2.0**-60) & (scales < 2.0**60)).all())


class FoldedBatchNorm(_layers.BatchNorm):
    """Its plans are None if it comes from a file of release 0.1, which lacks its parameters."""

    def __init__(self, source: nn.Module, plan: Any, last_plan: Any) -> None:
        super().__init__(source, plan, last_plan)
        self.folded_dimensions = self.dimensions[0]

    def entries(self) -> dict[str, Any]:
        # No plan has the module's own name, so that a reader of the file does not apply it again.
        own = {f".unfolded{end}": plan for end, plan in super().entries().items() if plan}
        return {".folded": np.array([self.folded_dimensions])} | own

    def _parameter_values(self) -> Sequence[Array]:
        if self.plan is None:
            raise RuntimeError(
                f"the file lacks the parameters of {self.source_name}, which is folded"
            )
        return super()._parameter_values()

    def _compiled(self, input: Tensor) -> Tensor | None:
        """The folded result, if this is the first thing to use the layer's output."""
        if (folded := getattr(input, "_quantjit_folded", None)) is None:
            return None
        norm, normalized, history = folded
        is_unused = norm is self and history == history_of(input)
        input._quantjit_folded = None
        return normalized if is_unused and input.dim() == self.folded_dimensions else None

    def forward(self, input: Tensor) -> Tensor:
        self._require_eval()
        is_own = isinstance(input, Unnormalized) and input.norm is self
        if (is_own or self.plan is None) and input.dim() != self.folded_dimensions:
            raise ValueError(
                f"the input has {input.dim()} dimensions, but this batch norm was folded for "
                f"{self.folded_dimensions}"
            )
        if torch.compiler.is_dynamo_compiling() and (result := self._compiled(input)) is not None:
            return result
        if is_own and input.normalized is not None and not input.is_computed:
            result, input.normalized = input.normalized, None
            return result
        return input if self.plan is None else super().forward(input)


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


@dataclass(frozen=True)
class _PlanWeights:
    """What is needed to get a layer's own weights back."""

    folded: Any
    norm: Any
    shape: Any

    def unfolded(self) -> Array:
        scales = norm_scales(self.norm)
        weight: Array = self.folded._core.parameters()[0].reshape(len(scales), -1) / scales[:, None]
        return weight.astype(np.float32).reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _PlanWeights, (portable(self.folded), portable(self.norm), self.shape)


def _unfolded_linear(weights: _PlanWeights, bias: Array) -> qj.Linear:
    return qj.Linear(weights.unfolded(), bias, weight_type="float32", isa=weights.folded.isa)


def _unfolded_conv(geometry: Any, weights: _PlanWeights, bias: Array) -> qj.Conv2d:
    return _plans.conv(geometry, weights.unfolded(), bias, weights.folded.isa)


class FoldedLayer(_modules.Converted):
    """What the folded linear layer and convolution share. `own_bias` is the one before folding."""

    def __init__(
        self, source: nn.Module, plan: Any, norm: FoldedBatchNorm, own_bias: Array
    ) -> None:
        super().__init__(source, plan)
        self.__dict__["norm"] = norm  # It is not a child.
        self.own_bias = own_bias
        self._unfolded = Binding(
            partial(
                self._unfolder(), _PlanWeights(plan, norm.plan, self._shapes["weight"]), own_bias
            )
        )

    def entries(self) -> dict[str, Any]:
        return super().entries() | {".unfolded_bias": self.own_bias}

    def _parameter_values(self) -> Sequence[Array]:
        return _PlanWeights(
            self.plan, self.norm.plan, self._shapes["weight"]
        ).unfolded(), self.own_bias

    def _compiled_parameter(self, name: str, shape: Sequence[int]) -> Tensor:
        position = self._PARAMETERS.index(name)
        return _operators.parameter(self._unfolded, position, shape, self._dtype)

    def _unfolder(self) -> Callable[..., Any]:
        """A function from the weights and the bias to the layer's own plan, without `self`."""
        raise NotImplementedError

    def _unfold(self, input: Tensor, version: int, dtype: torch.dtype) -> Tensor:
        if _version_of(input) != version:
            raise RuntimeError(
                f"the output of {self.source_name} is needed after its input has changed; "
                "convert with fold_batch_norms=False"
            )
        return self.run(self._unfolded, input).to(dtype)

    def _compiled(self, input: Tensor) -> Tensor:
        """A graph gets both results, and drops the one that it does not use."""
        output = self.run(self._unfolded, input)
        output._quantjit_folded = self.norm, self.run(self._binding, input), history_of(output)
        return output

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return self._compiled(input)
        if _call.wrappers is None or _modules.is_nested(input):
            return self.run(self._unfolded, input)
        input = _modules.data_of(input)
        normalized = self.run(self._binding, input)
        # Nothing shows that an inference tensor has been changed in place, so it is copied.
        kept = input.clone() if input.is_inference() else input
        unfold = partial(self._unfold, kept, _version_of(kept), normalized.dtype)
        kind = _ExportedUnnormalized if torch.compiler.is_compiling() else Unnormalized
        output = kind.of(
            normalized.shape, normalized.dtype, unfold, normalized.stride(), normalized.device
        )
        output.norm, output.normalized = self.norm, normalized
        _call.wrappers.append(weakref.ref(output))
        return output


class FoldedLinear(FoldedLayer, _layers.Linear):  # type: ignore[misc,unused-ignore]
    def _get_name(self) -> str:
        return "quantjit.Linear"

    def _unfolder(self) -> Callable[..., Any]:
        return _unfolded_linear

    def prepare_relu(self) -> None:
        """Its plan is for what follows the batch norm."""


class FoldedConv2d(FoldedLayer, _layers.Conv2d):
    def _get_name(self) -> str:
        return "quantjit.Conv2d"

    def _unfolder(self) -> Callable[..., Any]:
        names = ("stride", "padding", "dilation", "groups")
        return partial(_unfolded_conv, SimpleNamespace(**{n: getattr(self, n) for n in names}))


FOLDED_LAYERS: dict[str, type[FoldedLayer]] = {"linear": FoldedLinear, "conv": FoldedConv2d}
