"""Plain data as JSON: numbers, strings, saved tensors, and containers of those."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quantjit.torch._tensors import dtype_name

# The names of the saved tensors and arrays, by their ids.
Names = Mapping[int, str]
_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (list, tuple, dict, set, frozenset, deque, OrderedDict, Counter, torch.Size)
}


class NotPlainError(Exception):
    pass


def _encode_items(value: Any, names: Names, above: tuple[int, ...]) -> list[Any]:
    items = map(list, value.items()) if isinstance(value, dict) else value
    encoded = [encode(item, names, (*above, id(value))) for item in items]
    # A set's order differs from process to process.
    return sorted(encoded, key=repr) if isinstance(value, set | frozenset) else encoded


def encode(value: Any, names: Names, above: tuple[int, ...] = ()) -> Any:
    if type(value) in (type(None), bool, int, float, str):
        return value
    if id(value) in names:
        return {"array" if isinstance(value, np.ndarray) else "tensor": names[id(value)]}
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return {"number": [value.dtype.name, value.item()]}
    # The architecture's own defaultdict is refilled, and so keeps its factory.
    kind = dict if type(value) is defaultdict else type(value)
    if id(value) not in above and _CONTAINERS.get(kind.__name__) is kind:
        return {kind.__name__: _encode_items(value, names, above)}
    raise NotPlainError


def decode(encoded: Any, tensor: Callable[[str], Tensor]) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    ((kind, content),) = encoded.items()
    if kind in ("tensor", "array"):
        return tensor(content) if kind == "tensor" else tensor(content).numpy()
    if kind == "dtype":
        return getattr(torch, content)
    if kind == "number":
        return np.dtype(content[0]).type(content[1])
    items = [decode(item, tensor) for item in content]
    container = _CONTAINERS[kind]
    return container(dict(items) if issubclass(container, dict) else items)


def refilled(old: Any, new: Any) -> Any:
    """`old` with the contents of `new` if it can take them, so that other references follow."""
    if not isinstance(new, list | deque | dict | set) or not isinstance(old, type(new)):
        return new
    container: Any = old
    container.clear()
    (container.update if isinstance(new, dict | set) else container.extend)(new)
    return old
