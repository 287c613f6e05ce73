"""A Sequential in which a layer also does the work of the batch norm and the ReLU after it, and
consecutive linear layers run as one chain.

Only the next module sees a result here, which is what makes that right. Each call looks at the
modules anew, so the user may edit the Sequential or add hooks.
"""

from functools import cache
from typing import Any

from torch import nn

from quantjit.torch._layers.chains import may_chain, run_chain
from quantjit.torch._layers.dense import Linear
from quantjit.torch._layers.folded import FoldedConv2d, FoldedLinear
from quantjit.torch._layers.sources import PERCEPTRON, source_class, type_name
from quantjit.torch._runtime.binding import Binding
from quantjit.torch._runtime.private import is_intercepted

_FOLDED = (FoldedLinear, FoldedConv2d)


def _fused_at(modules: list[Any], first: int, input: Any) -> tuple[Any, Binding, int] | None:
    """The layer at `first`, its plan with what is fused into it, and the position after those."""
    layer, end = modules[first], first + 1
    if type(layer) in _FOLDED and modules[end] is layer.norm and layer.runs_folded(input):
        end += 1
    elif isinstance(layer, WithRelu) and not is_intercepted(layer):
        inner = layer.fused_layer()
        return inner and (inner, inner.with_relu, end)
    elif type(layer) is not Linear or is_intercepted(layer):
        return None
    follower = modules[end]
    if type(follower) is nn.ReLU and layer.with_relu is not None and not is_intercepted(follower):
        return layer, layer.with_relu, end + 1
    return layer, layer._binding, end


def _does_nothing(module: Any) -> bool:
    kind = type(module)
    is_idle = kind is nn.Identity or (kind is nn.Dropout and not module.training)
    return is_idle and not is_intercepted(module)


def _run_next(modules: list[Any], first: int, input: Any) -> tuple[Any, int]:
    """Runs the module at `first`, and all that one call can take. Returns the next position too."""
    if (fused := _fused_at(modules, first, input)) is None:
        return modules[first](input), first + 1
    layer, binding, end = fused
    if not (may_chain(input) and isinstance(layer, Linear) and layer.takes_over_from(None)):
        return layer.run(binding, input), end
    links = [binding]
    while True:
        fused = _fused_at(modules, end + _does_nothing(modules[end]), input)
        if fused is None or not (isinstance(fused[0], Linear) and fused[0].takes_over_from(layer)):
            return run_chain(links, input), end
        layer, binding, end = fused
        links.append(binding)


class WithRelu:
    """A module that is a linear layer and a ReLU, such as TorchRec's Perceptron."""

    def fused_layer(self) -> Any:
        """The layer, if its `with_relu` may stand for the whole module. Otherwise None."""
        raise NotImplementedError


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
        starts_chain = is_linear and type(children[position + 1]) in (Linear, nn.Dropout)
        if has_relu or is_folded or starts_chain or type_name(layer) == PERCEPTRON:
            module.__class__ = _fusing(source_class(module))
