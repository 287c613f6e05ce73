"""Turns a model's result into the plain, named tensors that a graph gives."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

from quantjit.torch._runtime.deferred import with_values


def jagged_parts(value: Any) -> dict[str, Tensor]:
    """The tensors of a JaggedTensor or a KeyedJaggedTensor."""
    parts = {"values": value.values(), "lengths": value.lengths()}
    return parts if value.weights_or_none() is None else parts | {"weights": value.weights()}


def _parts_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if hasattr(value, "weights_or_none"):
        return jagged_parts(value)
    return vars(value) if is_dataclass(value) else None


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each is named by its keys, or else "output", "output.0" and so on."""
    if (parts := _parts_of(value)) is not None:
        for key, part in parts.items():
            yield from _leaves(part, f"{path}.{key}")
    elif value is not None:
        name = path[1:] if path[1:2].isalpha() else f"output{path}"
        is_keyed_tensor = hasattr(value, "length_per_key")
        yield name, value.values() if is_keyed_tensor else value


def tensors_of(result: Any) -> tuple[Tensor, ...]:
    return tuple(with_values(value) for _, value in _leaves(result) if isinstance(value, Tensor))


def names_of(result: Any, inputs: Collection[str]) -> tuple[list[str], list[str]]:
    """The names of `tensors_of(result)`, and a warning for each part that is renamed or lost."""
    names, notes = [], []
    for name, value in _leaves(result):
        if not isinstance(value, Tensor):
            notes.append(f"the graph lacks {name}, since a {type(value).__name__} is no tensor")
            continue
        if name in inputs:
            notes.append(f"an input is called {name}, so that output is called output.{name}")
            name = f"output.{name}"
        if name in names or name in inputs:
            raise ValueError(f"two of the graph's inputs and outputs would be called {name}")
        names.append(name)
    if not names:
        raise ValueError("the model returns no tensors, so its graph would have no outputs")
    return names, notes
