"""Plain data as JSON: numbers, saved tensors, text, and containers of those.

Text may be a secret, so it is written only on request. Otherwise each string becomes its rank among
the strings of the value, and `load` takes the strings themselves from the architecture.
"""

import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quantjit.torch._runtime.tensors import dtype_name

# The names of the saved tensors and arrays, by their ids.
Names = Mapping[int, str]
_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (list, tuple, dict, set, frozenset, deque, OrderedDict, Counter, torch.Size)
}


class NotPlainError(Exception):
    pass


def checksum_of(texts: Iterable[object], salt: str) -> int:
    """It has 16 bits, so it tells that a text differs but cannot tell what the text is."""
    return zlib.crc32(ascii([salt, *texts]).encode()) & 0xFFFF


def constants_in(value: Any) -> Any:
    """The numbers, text and classes in a value that cannot be restored, for a checksum."""
    if isinstance(value, int | float | complex | str | bytes | slice | range | None):
        return value
    if isinstance(value, tuple):
        return [constants_in(part) for part in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "SUO":
        return constants_in(tuple(value.ravel().tolist()))
    return value.__name__ if isinstance(value, type) else "..."


def _encode(value: Any, names: Names, text: Callable[[Any], Any], above: tuple[int, ...]) -> Any:
    if type(value) in (type(None), bool, int, float):
        return value
    if type(value) in (str, bytes):
        return text(value)
    if id(value) in names:
        return {"array" if isinstance(value, np.ndarray) else "tensor": names[id(value)]}
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return {"number": [value.dtype.name, value.item()]}
    # The architecture's own defaultdict is refilled, and so keeps its factory.
    kind = dict if type(value) is defaultdict else type(value)
    if id(value) in above or _CONTAINERS.get(kind.__name__) is not kind:
        raise NotPlainError
    items = map(list, value.items()) if isinstance(value, dict) else value
    encoded = [_encode(item, names, text, (*above, id(value))) for item in items]
    # A set's order differs from process to process.
    return {kind.__name__: sorted(encoded, key=repr) if kind in (set, frozenset) else encoded}


def _spelled(text: Any) -> str:
    if not isinstance(text, str):
        raise NotPlainError
    return text


def encode_spelled(value: Any, names: Names) -> Any:
    return _encode(value, names, _spelled, ())


def encode(value: Any, names: Names) -> tuple[Any, list[Any]]:
    """Returns the value without its text, and the sorted strings that its ranks refer to."""
    found: set[Any] = set()
    _encode(value, names, found.add, ())
    ranks = {text: rank for rank, text in enumerate(sorted(found, key=ascii))}
    return _encode(value, names, lambda text: {"text": ranks[text]}, ()), list(ranks)


def decode(encoded: Any, tensor: Callable[[str], Tensor], texts: Sequence[Any] = ()) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    ((kind, content),) = encoded.items()
    if kind == "text":
        return texts[content]
    if kind in ("tensor", "array"):
        return tensor(content) if kind == "tensor" else tensor(content).numpy()
    if kind == "dtype":
        return getattr(torch, content)
    if kind == "number":
        return np.dtype(content[0]).type(content[1])
    items = [decode(item, tensor, texts) for item in content]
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
