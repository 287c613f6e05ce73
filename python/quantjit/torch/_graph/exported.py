"""A converted layer's parameters under `torch.export`.

The exporter keeps every operator that it meets, so a parameter whose values go unused must not be
unpacked. `torch.compile` needs no such help, since it drops unused operators.
"""

from typing import Any

from torch import Tensor

from quantjit.torch._runtime.deferred import Weight, with_values
from quantjit.torch._runtime.private import register_pytree_node, without_torch_function

_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "requires_grad")
_FLAGS = ("is_cpu", "is_cuda", "is_meta", "is_nested", "is_quantized", "is_sparse")
_METHODS = ("size", "dim", "numel", "element_size", "is_floating_point")
_WANT_NO_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES + _FLAGS),
    *(getattr(Tensor, name) for name in _METHODS),
}


class ExportedWeight(Weight):
    """The exporter records a call before the dispatcher sees it, so this takes the earlier hook."""

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _WANT_NO_VALUES:
            with without_torch_function():
                return function(*args, **(kwargs or {}))
        args, kwargs = with_values((args, kwargs or {}))
        return function(*args, **kwargs)


def flatten_to_values(kind: type[Weight]) -> None:
    """A model may return a weight. Its values then join the graph as the result is flattened."""
    register_pytree_node(kind, lambda w: ([w.computed()], None), lambda x, _: next(iter(x)))


flatten_to_values(ExportedWeight)
