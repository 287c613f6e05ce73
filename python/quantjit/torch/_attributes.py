"""The plain attributes of modules, such as numbers and lists of tensors, as JSON.

A model may set them after its constructor has run, so a file that lacked them could load as
another model. Anything that is not plain data, such as a function, is the constructor's to rebuild.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quantjit.torch._modules import Converted, extra_attributes
from quantjit.torch._objects import ObjectGraph
from quantjit.torch._tensors import dtype_name

# A file's header is limited, so a longer attribute, such as a vocabulary, is only checked.
_LONGEST_TEXT = 1 << 16
_SEQUENCES = {"list": list, "tuple": tuple}
# The names of the saved tensors and arrays, by their ids.
Names = Mapping[int, str]


class _NotPlainError(Exception):
    pass


def _encode(value: Any, names: Names, above: tuple[int, ...] = ()) -> Any:
    if type(value) in (type(None), bool, int, float, str):
        return value
    if id(value) in names:
        return {"array" if isinstance(value, np.ndarray) else "tensor": names[id(value)]}
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return {"number": [value.dtype.name, value.item()]}
    if id(value) not in above and type(value) in (list, tuple, dict):
        items = map(list, value.items()) if isinstance(value, dict) else value
        return {type(value).__name__: [_encode(item, names, (*above, id(value))) for item in items]}
    raise _NotPlainError


def _decode(encoded: Any, tensor: Callable[[str], Tensor]) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    ((kind, content),) = encoded.items()
    if kind in ("tensor", "array"):
        return tensor(content) if kind == "tensor" else tensor(content).numpy()
    if kind == "dtype":
        return getattr(torch, content)
    if kind == "number":
        return np.dtype(content[0]).type(content[1])
    return (_SEQUENCES | {"dict": dict})[kind](_decode(item, tensor) for item in content)


def _record_of(value: object, names: Names) -> dict[str, Any] | None:
    try:
        encoded = _encode(value, names)
    except _NotPlainError:
        return None
    text = json.dumps(encoded)
    return (
        {"value": encoded}
        if len(text) <= _LONGEST_TEXT
        else {"checksum": zlib.crc32(text.encode())}
    )


def _has_extra_state(module: nn.Module) -> bool:
    return type(module).get_extra_state is not nn.Module.get_extra_state


def _own_modules(graph: ObjectGraph) -> Iterator[tuple[str, nn.Module]]:
    return ((graph.name(m), m) for m in graph.of_type(nn.Module) if not isinstance(m, Converted))


def extra_states(graph: ObjectGraph) -> dict[str, Any]:
    """What modules add to their state_dict by `get_extra_state`, by the module's name."""
    return {name: m.get_extra_state() for name, m in _own_modules(graph) if _has_extra_state(m)}


def record_attributes(
    graph: ObjectGraph, extras: Mapping[str, Any], names: Names
) -> dict[str, Any]:
    """Maps each module's name to the records of its attributes."""
    records: dict[str, Any] = {}
    for path, module in _own_modules(graph):
        values = {
            n: v for n, v in extra_attributes(module).items() if not n.startswith("_quantjit_")
        }
        found = {
            name: record for name, value in values.items() if (record := _record_of(value, names))
        }
        if path in extras:
            found["_extra_state"] = _record_of(extras[path], names) or {}
            if "value" not in found["_extra_state"]:
                raise TypeError(
                    f"{path or 'the model'} cannot be saved: its extra state is not plain data"
                )
        if found:
            records[path] = found
    return records


def restore_attributes(
    graph: ObjectGraph, records: Mapping[str, Any], names: Names, tensor: Callable[[str], Tensor]
) -> None:
    """Sets the attributes that differ from their records. The others keep their identity."""
    for path, module in _own_modules(graph):
        for name, record in records.get(path, {}).items():
            if name == "_extra_state":
                module.set_extra_state(_decode(record["value"], tensor))
            elif name in vars(module) and json.dumps(
                _record_of(vars(module)[name], names)
            ) == json.dumps(record):
                continue
            elif "value" in record:
                vars(module)[name] = _decode(record["value"], tensor)
            else:
                raise ValueError(
                    f"{path}.{name} differs from the saved model's, and was too large to save; "
                    "set it before load".lstrip(".")
                )
