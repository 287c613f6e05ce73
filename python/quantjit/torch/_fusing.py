"""Fuses what follows a linear layer into it. The layer itself stays as it is for other callers."""

from itertools import pairwise
from typing import Any

from torch import nn

from quantjit.torch._layers import Linear, is_intercepted


def _is_pair(layer: nn.Module | None, follower: nn.Module | None) -> bool:
    return type(layer) is Linear and type(follower) is nn.ReLU


class Sequential(nn.Sequential):
    """Only the next module sees a result here. The test is made in each call, so edits are safe."""

    def forward(self, input: Any) -> Any:
        modules, is_done = list(self._modules.values()), False
        for position, module in enumerate(modules):
            if is_done:
                is_done = False
                continue
            follower = modules[position + 1] if position + 1 < len(modules) else None
            is_done = (
                _is_pair(module, follower) and module.fuses_relu() and not is_intercepted(follower)
            )
            input = module(input, relu=True) if is_done else module(input)
        return input


def fuse_relus(module: nn.Module) -> None:
    if type(module) not in (nn.Sequential, Sequential):
        return
    for layer, follower in pairwise(module._modules.values()):
        if _is_pair(layer, follower):
            layer.prepare_relu()
            module.__class__ = Sequential
