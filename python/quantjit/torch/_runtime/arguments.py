"""Tells whether an example holds a model's arguments, or is itself the only argument."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn


def _accepts(model: nn.Module, /, *given: Any, **named: Any) -> bool:
    try:
        inspect.signature(model.forward).bind(*given, **named)
    except TypeError:
        return False
    return True


def arguments_of(model: nn.Module, example: Any) -> tuple[list[Any], dict[str, Any]]:
    """A tuple or a list holds the arguments. So does a dict or a named tuple, unless its names are
    not those of the parameters and the model takes a single argument.
    """
    named = example._asdict() if hasattr(example, "_asdict") else example
    if not isinstance(named, Mapping):
        return list(example) if isinstance(example, tuple | list) else [example], {}
    if all(isinstance(name, str) for name in named) and _accepts(model, **named):
        return [], dict(named)
    if _accepts(model, example):
        return [example], {}
    return ([], dict(named)) if named is example else (list(example), {})
