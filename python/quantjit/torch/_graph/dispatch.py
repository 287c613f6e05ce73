"""The one way from a converted layer to its plan.

Each operator is defined in `torch.library`, where compilers, tracers and autograd see it. A call
that nothing watches skips PyTorch's dispatcher, which would cost more than a small layer does.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from quantjit.torch._runtime import private
from quantjit.torch._runtime.binding import Binding, Target, target_of
from quantjit.torch._runtime.deferred import with_values
from quantjit.torch._runtime.private import is_any_autocast_enabled, is_profiled, is_watched
from quantjit.torch._runtime.tensors import tensor_of

CALL_ERRORS = (IndexError, ValueError, TypeError)
RANDOM = torch.Tag.nondeterministic_seeded
Result = tuple[Sequence[Any], torch.dtype]  # A shape and a type.
Results = Any  # A tensor, or a tuple of them.
Handler = Callable[["Operator", Target, Sequence[Any]], Results]

_library = torch.library.Library("quantjit", "DEF")


class _Interception(threading.local):
    handler: Handler | None = None


_interception = _Interception()


@contextmanager
def intercepting(handler: Handler) -> Iterator[None]:
    """Within this, `handler` gives the result of each operator that this thread calls."""
    _interception.handler = handler
    try:
        yield
    finally:
        _interception.handler = None


def name_in(error: Exception, layer: str) -> Exception:
    """Puts the layer's name in front of the message, once."""
    if layer and type(error) in CALL_ERRORS and not str(error).startswith(f"{layer}: "):
        error.args = (f"{layer}: {error}",)
    return error


def _not_differentiable(key: Tensor) -> RuntimeError:
    return RuntimeError(
        f"{target_of(key).name or 'the model'} is converted, so it cannot be differentiated; "
        "detach its input, or give it the precision None"
    )


# A compiler traces the backward pass in advance, so the error must come from an operator that runs.
@torch.library.custom_op("quantjit::refuse_gradient", mutates_args=())
def _refuse_gradient(key: Tensor, gradient: Tensor, shape: Sequence[int]) -> Tensor:
    raise _not_differentiable(key)


_refuse_gradient.register_fake(lambda _, gradient, shape: gradient.new_empty(shape))


def _keep_shapes(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.shapes = [x.shape if getattr(x, "requires_grad", False) else None for x in inputs]


def _backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    (key,) = ctx.saved_tensors
    return tuple(None if s is None else _refuse_gradient(key, gradient, s) for s in ctx.shapes)


def is_plain_float32(x: Any) -> bool:
    """Whether a layer may hand `x` straight to its plan, which spares it half of a small call."""
    return not (
        is_dynamo_compiling()
        or type(x) is not Tensor
        or x.dtype is not torch.float32
        or x.requires_grad
        or x.is_nested
        or _interception.handler
        or is_any_autocast_enabled()
        or is_watched()
        or is_profiled()
    )


class Operator:
    """`describe` is the shape function, and `compute` gets the key's target in place of the key.

    An operator that `reads_tables` is marked as random. Since a table may be live, a compiler must
    not replace the result by a constant, even if the arguments are constant.
    """

    _RETURNS = "Tensor"
    _tensors_of: Callable[[Any], Any] = staticmethod(tensor_of)

    def __init__(
        self,
        schema: str,
        describe: Callable[..., Any],
        compute: Callable[..., Any],
        reads_tables: bool = False,
    ) -> None:
        self.name, self.describe, self._compute = schema.partition("(")[0], describe, compute
        self.tensor_count = schema.count("Tensor") - 1  # They follow the key.
        tags = [torch.Tag.pt2_compliant_tag] + reads_tables * [RANDOM]
        name = f"quantjit::{self.name}"
        torch.library.define(
            name, f"({schema.partition('(')[2]} -> {self._RETURNS}", lib=_library, tags=tags
        )
        torch.library.impl(name, ("cpu", "cuda"), self._kernel, lib=_library)
        torch.library.register_fake(name, self._fake, lib=_library)
        torch.library.register_autograd(name, _backward, setup_context=_keep_shapes, lib=_library)
        self.dispatch = getattr(torch.ops.quantjit, self.name).default

    def __call__(self, binding: Binding, *arguments: Any) -> Results:
        if is_dynamo_compiling():
            return self._call_in_graph(binding, arguments)
        if _interception.handler is not None:
            return _interception.handler(self, binding.target, with_values(arguments))
        for x in arguments[: self.tensor_count]:
            if x is not None and (type(x) is not Tensor or x.requires_grad):
                break
        else:
            if not is_watched():
                return self.run(binding.target, *arguments)
        if private.is_jit_tracing():  # Its result could be saved without the plans.
            raise RuntimeError(
                "a model with quantjit's operators cannot be traced; use torch.export"
            )
        return self._call_in_graph(binding, arguments)

    def _call_in_graph(self, binding: Binding, arguments: Sequence[Any]) -> Results:
        result: Results = self.dispatch(binding.key, *arguments)
        return result

    def run(self, target: Target, *arguments: Any) -> Results:
        try:
            if not is_profiled():
                return self._tensors_of(self._compute(target, *arguments))
            with torch.profiler.record_function(target.label):
                return self._tensors_of(self._compute(target, *arguments))
        except CALL_ERRORS as error:
            name_in(error, target.name)
            raise

    def _kernel(self, key: Tensor, *arguments: Any) -> Results:
        tensors = arguments[: self.tensor_count]
        if private.tracks_tangents() and any(
            x is not None and x.is_floating_point() for x in tensors
        ):
            raise _not_differentiable(key)
        data = (x.detach() if x is not None and x.requires_grad else x for x in tensors)
        return self.run(target_of(key), *data, *arguments[self.tensor_count :])

    def _fake(self, key: Tensor, *arguments: Any) -> Any:
        shape, dtype = self.describe(*arguments)
        device = arguments[0].device if self.tensor_count else key.device
        return key.new_empty(shape, dtype=dtype, device=device)
