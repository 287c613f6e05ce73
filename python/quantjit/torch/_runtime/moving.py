"""Moves the plans of a converted model between the CPU and GPUs."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit import _cuda
from quantjit._embedding import MovedTables
from quantjit.torch._runtime.plans import Unfolding
from quantjit.torch._runtime.private import tree_map


class _Move:
    """One call of `to`, which visits each module in turn. What they shared, they go on sharing."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._tables: MovedTables = {}
        # Each entry holds the original too, so that no later object gets its id or its address.
        self._done: dict[int, tuple[Any, Any]] = {}

    def __call__(self, plan: Any) -> Any:
        if id(plan) not in self._done:
            self._done[id(plan)] = plan, self._moved(plan)
        return self._done[id(plan)][1]

    def _moved(self, plan: Any) -> Any:
        if isinstance(plan, Unfolding):
            return Unfolding(self(plan.folded), self(plan.norm), plan.bias)
        if isinstance(plan, qj.EmbeddingBag | qj.EmbeddingBagCollection):
            return plan._sharing(self._device, self._tables)
        return plan.to(self._device)


# `to` makes one function, and hands it to every module. So that function stands for the move.
_moves: "weakref.WeakKeyDictionary[Callable[[Tensor], Tensor], _Move]" = weakref.WeakKeyDictionary()


def mover(function: Callable[[Tensor], Tensor], device: torch.device) -> Callable[[Any], Any]:
    """What moves plans in the call of `to` that applies `function` to tensors."""
    return _moves.setdefault(function, _Move(str(device)))


def placed(model: nn.Module, device: object) -> nn.Module:
    """`convert` and `load` build a model on the CPU, and then move it."""
    return model if _cuda.name_of(device) == "cpu" else model.to(_cuda.name_of(device))


def on_cpu(value: Any) -> Any:
    """Moves example inputs. TorchRec's have a `to` as well."""
    if isinstance(value, tuple | list | dict):
        return tree_map(on_cpu, value, is_leaf=lambda part: hasattr(part, "to"))
    return value.to(torch.device("cpu")) if hasattr(value, "to") else value


def require_device(device: Any, process_group: object) -> None:
    """Fails before any work is done."""
    if _cuda.name_of(device) == "cpu":
        return
    if process_group is not None:
        raise ValueError("sharded tables stay on the CPU, so a process_group excludes a GPU")
    qj.DeviceStatus(device)
    if not torch.cuda.is_available():
        raise ValueError(f"this PyTorch cannot use {device}")
