"""Turns a model's arguments into the plain, named tensors that a graph takes, and back."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from quantjit.torch._onnx.outputs import jagged_parts, tensors_of
from quantjit.torch._runtime.arguments import arguments_of

Request = dict[str, Tensor]  # A tensor for each input of the graph, in the graph's order.


@dataclass(frozen=True)
class _Input:
    name: str


@dataclass(frozen=True)
class _Jagged:
    name: str
    keys: list[str]
    is_weighted: bool


def _like(sequence: Any, parts: Iterator[Any]) -> Any:
    return sequence._make(parts) if hasattr(sequence, "_fields") else type(sequence)(parts)


class FlatModel(nn.Module):
    """Takes the tensors of `example` in their order, and returns a tuple of tensors."""

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        super().__init__()
        self.model = model
        self.example: Request = {}
        self.keys: dict[str, list[str]] = {}  # Of each KeyedJaggedTensor.
        given, named = arguments_of(model, inputs)
        given_names = [name for name, _ in zip(_argument_names(model), given, strict=False)]
        self.argument_names = [*given_names, *named]
        self._given = list(map(self._take, given_names, given))
        self._named = {name: self._take(name, value) for name, value in named.items()}

    def _add(self, name: str, tensor: Tensor) -> None:
        # The exporter would merge two inputs that are the same object.
        self.example[name] = tensor.detach().clone(memory_format=torch.contiguous_format)

    def _take(self, name: str, value: Any) -> Any:
        """Returns `value` with placeholders for its tensors."""
        if isinstance(value, Tensor):
            self._add(name, value)
            return _Input(name)
        if hasattr(value, "variable_stride_per_key"):
            if value.variable_stride_per_key() or value.inverse_indices_or_none() is not None:
                raise ValueError(f"all features of {name} must have the same batch size")
            parts = jagged_parts(value)
            for part, tensor in parts.items():
                self._add(f"{name}.{part}", tensor)
            self.keys[name] = list(value.keys())
            return _Jagged(name, self.keys[name], "weights" in parts)
        if isinstance(value, Mapping):
            return {key: self._take(f"{name}.{key}", part) for key, part in value.items()}
        if isinstance(value, tuple | list) and not isinstance(value, PackedSequence):
            named = zip(getattr(value, "_fields", count()), value, strict=False)
            return _like(value, (self._take(f"{name}.{key}", part) for key, part in named))
        if not isinstance(value, int | float | str | None):
            raise TypeError(f"{name} is a {type(value).__name__}, which a graph cannot take")
        return value

    def result(self, request: Request) -> Any:
        return self.model(*_filled(self._given, request), **_filled(self._named, request))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tensors_of(self.result(dict(zip(self.example, tensors, strict=True))))


def _argument_names(model: nn.Module) -> Iterator[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    yield from (
        p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    )
    yield from (f"input{i}" for i in count())


def _filled(value: Any, tensors: Request) -> Any:
    if isinstance(value, _Input):
        return tensors[value.name]
    if isinstance(value, _Jagged):
        from torchrec import KeyedJaggedTensor

        weights = tensors[f"{value.name}.weights"] if value.is_weighted else None
        return KeyedJaggedTensor(
            value.keys, tensors[f"{value.name}.values"], weights, tensors[f"{value.name}.lengths"]
        )
    if isinstance(value, dict):
        return {key: _filled(part, tensors) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return _like(value, (_filled(part, tensors) for part in value))
    return value
