"""Moves the plans of a converted model between the CPU and GPUs."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

import quantjit as qj
from quantjit import _cuda
from quantjit._embedding import MovedTables
from quantjit._handle import Handle
from quantjit.torch._operators import Binding


@dataclass(frozen=True)
class _MadeOn:
    """A plan that is made on the CPU when it is first needed, and then moved."""

    make: Callable[[], Any]
    device: str

    def __call__(self) -> Any:
        return self.make().to(self.device)


class Move:
    """One call of `to`, which visits each module in turn. What they shared, they go on sharing."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._tables: MovedTables = {}
        # Each entry holds the original too, so that no later object gets its id or its address.
        self._done: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any) -> Any:
        """Anything but a plan, a binding or a dict of those is unchanged."""
        if type(value) is dict and any(isinstance(v, Handle | Binding) for v in value.values()):
            return {name: self(part) for name, part in value.items()}
        if not isinstance(value, Handle | Binding):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, self._moved(value)
        return self._done[id(value)][1]

    def _moved(self, value: Any) -> Any:
        if isinstance(value, Binding):
            source = value.target.source
            if source is None or isinstance(source, Handle):
                return value.moved(self(source))
            make = source.make if isinstance(source, _MadeOn) else source
            return value.moved(_MadeOn(make, self._device))
        if isinstance(value, qj.EmbeddingBag | qj.EmbeddingBagCollection):
            return value._sharing(self._device, self._tables)
        return value.to(self._device)


# `to` makes one function, and hands it to every module. So that function stands for the move.
_moves: "weakref.WeakKeyDictionary[Callable[[Tensor], Tensor], Move]" = weakref.WeakKeyDictionary()


def move_plans(
    module: nn.Module, function: Callable[[Tensor], Tensor], device: torch.device
) -> None:
    """After an error the module is unchanged."""
    if function not in _moves:
        _moves[function] = Move(str(device))
    vars(module).update({name: _moves[function](value) for name, value in vars(module).items()})


def placed(model: nn.Module, device: object) -> nn.Module:
    """`convert` and `load` build a model on the CPU, and then move it."""
    return model if _cuda.name_of(device) == "cpu" else model.to(_cuda.name_of(device))


def on_cpu(value: Any) -> Any:
    """Example inputs. TorchRec's have a `to` as well."""
    if isinstance(value, tuple | list | dict):
        return tree_map(on_cpu, value, is_leaf=lambda part: hasattr(part, "to"))
    return value.to(torch.device("cpu")) if hasattr(value, "to") else value


def require_device(device: object, process_group: object) -> None:
    """Fails before any work is done."""
    if _cuda.name_of(device) == "cpu":
        return
    if process_group is not None:
        raise ValueError("sharded tables stay on the CPU, so a process_group excludes a GPU")
    qj.DeviceStatus(device)
    if not torch.cuda.is_available():
        raise ValueError(f"this PyTorch cannot use {device}")
