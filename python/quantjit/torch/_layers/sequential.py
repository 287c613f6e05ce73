"""A Sequential in which a layer also does the work of the batch norm and the ReLU after it.

Only the next module sees a result here, which is what makes that right. Each call looks at the
modules anew, so the user may edit the Sequential or add hooks.
"""

from functools import cache
from typing import Any

from torch import nn

from quantjit.torch._layers.dense import Linear
from quantjit.torch._layers.folded import FoldedConv2d, FoldedLinear
from quantjit.torch._layers.sources import source_class
from quantjit.torch._runtime.private import is_intercepted

_FOLDED = (FoldedLinear, FoldedConv2d)


def _run_next(modules: list[Any], first: int, input: Any) -> tuple[Any, int]:
    """Runs the module at `first` with what is fused into it. Returns the next position too."""
    layer, end = modules[first], first + 1
    if type(layer) in _FOLDED and modules[end] is layer.norm and layer.runs_folded(input):
        end += 1
    elif type(layer) is not Linear or is_intercepted(layer):
        return layer(input), end
    follower = modules[end]
    if type(follower) is nn.ReLU and layer.with_relu is not None and not is_intercepted(follower):
        return layer.run(layer.with_relu, input), end + 1
    return layer.run(layer._binding, input), end


class Sequential(nn.Sequential):
    def forward(self, input: Any) -> Any:
        modules, position = [*self._modules.values(), None], 0
        while position < len(modules) - 1:
            input, position = _run_next(modules, position, input)
        return input

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _new_fusing, (source_class(self),), nn.Module.__getstate__(self)


@cache
def _fusing(kind: type) -> type:
    """A user's subclass of Sequential keeps its other methods."""
    if kind is nn.Sequential:
        return Sequential
    return type(kind.__name__, (Sequential, kind), {"__module__": __name__})


def _new_fusing(kind: type) -> object:
    return object.__new__(_fusing(kind))


def runs_in_order(module: nn.Module) -> bool:
    """Whether the module calls its children one after another, and does nothing else."""
    methods = ("forward", "__iter__")
    kind = source_class(module)
    return all(getattr(kind, name, None) is getattr(nn.Sequential, name) for name in methods)


def fuse(module: nn.Module) -> None:
    children: list[Any] = [*module._modules.values(), None, None] if runs_in_order(module) else []
    for position, layer in enumerate(children):
        is_folded = type(layer) in _FOLDED
        is_linear = type(layer) in (Linear, FoldedLinear)
        has_relu = is_linear and type(children[position + 1 + is_folded]) is nn.ReLU
        if has_relu:
            layer.prepare_relu()
        if has_relu or is_folded:
            module.__class__ = _fusing(source_class(module))
