"""Turns a model's arguments into the plain, named tensors that a graph takes, and back."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from torch import Tensor, nn

from quantjit.torch._onnx.outputs import jagged_parts, tensors_of


@dataclass(frozen=True)
class _Input:
    name: str


@dataclass(frozen=True)
class _Jagged:
    name: str
    keys: list[str]
    is_weighted: bool


class FlatModel(nn.Module):
    """Takes the tensors of `example` in their order, and returns a tuple of tensors."""

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        super().__init__()
        self.model = model
        self.example: dict[str, Tensor] = {}
        self.keys: dict[str, list[str]] = {}  # Of each KeyedJaggedTensor.
        if isinstance(inputs, Mapping):
            self._given, self._named = (
                [],
                {name: self._take(name, value) for name, value in inputs.items()},
            )
        else:
            values = inputs if isinstance(inputs, tuple | list) else [inputs]
            names = _argument_names(model)
            self._given, self._named = [self._take(next(names), value) for value in values], {}

    def _add(self, name: str, tensor: Tensor) -> None:
        # The exporter would merge two inputs that are the same object.
        self.example[name] = tensor.detach().clone()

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
        if type(value) in (tuple, list):
            return type(value)(self._take(f"{name}.{i}", part) for i, part in enumerate(value))
        if not isinstance(value, int | float | str | None):
            raise TypeError(f"{name} is a {type(value).__name__}, which a graph cannot take")
        return value

    def result(self, *tensors: Tensor) -> Any:
        by_name = dict(zip(self.example, tensors, strict=True))
        return self.model(*_filled(self._given, by_name), **_filled(self._named, by_name))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tensors_of(self.result(*tensors))


def _argument_names(model: nn.Module) -> Iterator[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    yield from (
        p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    )
    yield from (f"input{i}" for i in count())


def _filled(value: Any, tensors: Mapping[str, Tensor]) -> Any:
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
    if type(value) in (tuple, list):
        return type(value)(_filled(part, tensors) for part in value)
    return value
