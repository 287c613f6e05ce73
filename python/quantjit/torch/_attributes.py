"""The attributes of modules, as records in a file's manifest.

A model may set them after its constructor has run, so a file that lacked them could load as
another model. A record has one of these forms:

    {"value": ...}                    plain data; see _plain_data.py
    {"entry": NAME}                   the same, too long for the header, as a tensor of JSON text
    {"type": NAME, "member": NAME}    a member of an enum
    {"type": NAME, "parts": {...}}    a dict, list or settings object, with a record for each part
    {"type": NAME}                    anything else, which is the constructor's to rebuild
"""

import argparse
import inspect
import json
import sys
import warnings
from collections.abc import Mapping, MutableMapping
from enum import Enum
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch._modules import Converted, extra_attributes
from quantjit.torch._objects import ObjectGraph
from quantjit.torch._plain_data import Names, NotPlainError, decode, encode, refilled
from quantjit.torch._survey import join

_LONGEST_TEXT = 1 << 16
_EXTRA_STATE = "_extra_state"
_FUNCTION = "function"
_ABSENT = object()
Record = dict[str, Any]


def _type_name(value: object) -> str:
    return (
        _FUNCTION if callable(value) and not isinstance(value, nn.Module) else type(value).__name__
    )


def _parts_of(value: Any) -> Any:
    """The dict or list in which a value keeps its settings. Libraries' own objects have none."""
    if isinstance(value, dict | list):
        return value
    package = type(value).__module__.partition(".")[0]
    is_library = package in sys.stdlib_module_names or package in ("torch", "numpy", "quantjit")
    if is_library and not isinstance(value, SimpleNamespace | argparse.Namespace):
        return None
    return (
        None if isinstance(value, nn.Module | Tensor | type) else getattr(value, "__dict__", None)
    )


def _items(parts: Any) -> dict[str, Any]:
    """Maps the JSON text of each key or position to the key itself."""
    keys = range(len(parts)) if isinstance(parts, list) else parts
    return {json.dumps(key): key for key in keys if type(key) in (str, int)}


def _attributes_of(module: nn.Module) -> dict[str, Any]:
    is_converted = isinstance(module, Converted)
    values = module.users_attributes() if is_converted else extra_attributes(module)
    ours = {n for n, v in values.items() if type(v).__module__.startswith("quantjit.")}
    ours |= {name for name in values if name == "forward" or name.startswith("_quantjit_")}
    return {name: value for name, value in values.items() if name not in ours}


def extra_states(graph: ObjectGraph) -> dict[str, Any]:
    """What modules add to their state_dict by `get_extra_state`, by the module's name."""
    return {
        graph.name(module): module.get_extra_state()
        for module in graph.of_type(nn.Module)
        if type(module).get_extra_state is not nn.Module.get_extra_state
    }


class Recorder:
    def __init__(self, names: Names) -> None:
        self.long_texts: dict[str, Tensor] = {}
        self._names = names
        self._seen: set[int] = set()

    def _record(self, value: Any, path: str) -> Record:
        try:
            encoded = encode(value, self._names)
        except NotPlainError:
            return self._record_object(value, path)
        if len(text := json.dumps(encoded)) <= _LONGEST_TEXT:
            return {"value": encoded}
        entry = f"{path}.<json>"
        self.long_texts[entry] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
        return {"entry": entry}

    def _record_object(self, value: Any, path: str) -> Record:
        record: Record = {"type": _type_name(value)}
        if isinstance(value, Enum):
            return record | {"member": value.name}
        if id(value) in self._seen or (parts := _parts_of(value)) is None:
            return record
        self._seen.add(id(value))
        items = _items(parts).items()
        return record | {"parts": {t: self._record(parts[k], f"{path}[{t}]") for t, k in items}}

    def records(self, graph: ObjectGraph, extras: Mapping[str, Any]) -> dict[str, Any]:
        """Maps each module's name to the records of its attributes."""
        records: dict[str, Any] = {}
        for module in graph.of_type(nn.Module):
            path = graph.name(module)
            values = _attributes_of(module) | (
                {_EXTRA_STATE: extras[path]} if path in extras else {}
            )
            records[path] = {n: self._record(v, join(path, n)) for n, v in values.items()}
            if "type" in records[path].get(_EXTRA_STATE, ()):
                raise TypeError(
                    f"{path or 'the model'} cannot be saved: its extra state is not plain data"
                )
        return {path: found for path, found in records.items() if found}


class Restorer:
    """Sets the attributes that differ from their records. The others keep their identity."""

    def __init__(self, archive: Any, names: Names) -> None:
        self._archive, self._names = archive, names

    def _encoded(self, record: Record) -> Any:
        if "value" in record:
            return record["value"]
        return json.loads(self._archive.tensor(record["entry"]).numpy().tobytes())

    def _holds(self, value: Any, encoded: Any) -> bool:
        try:
            return json.dumps(encode(value, self._names)) == json.dumps(encoded)
        except NotPlainError:
            return False

    def _restore(self, parts: Any, key: Any, record: Record, path: str) -> bool:
        """Returns whether it has replaced a value."""
        exists = key < len(parts) if isinstance(parts, list) else key in parts
        old = parts[key] if exists else _ABSENT
        if "type" in record:
            self._restore_object(parts, key, old, record, path)
        elif not exists and isinstance(parts, list):
            parts.append(decode(self._encoded(record), self._archive.tensor))
        elif not exists or not self._holds(old, self._encoded(record)):
            parts[key] = refilled(old, decode(self._encoded(record), self._archive.tensor))
            return bool(exists)
        return False

    def _restore_object(self, parts: Any, key: Any, old: Any, record: Record, path: str) -> None:
        if _type_name(old) != record["type"]:
            self._report_lack(path, record["type"], old)
        elif "member" in record:
            parts[key] = type(old).__members__.get(record["member"], old)
        elif (inner := _parts_of(old)) is not None:
            for text, part in record.get("parts", {}).items():
                self._restore(inner, json.loads(text), part, f"{path}[{text}]")

    def _report_lack(self, path: str, saved_type: str, old: object) -> None:
        """Any other object than a function is most often a trace of the last call."""
        message = (
            f"{path} was saved as a {saved_type}, which the file cannot hold; set it before load"
        )
        if saved_type == _FUNCTION and old is None and "[" not in path:
            raise ValueError(message)
        warnings.warn(message + " if the model needs it", RuntimeWarning, stacklevel=2)
        self._archive.excuse(path.partition("[")[0])

    def restore(self, graph: ObjectGraph) -> None:
        for module in graph.of_type(nn.Module):
            path = graph.name(module)
            own: MutableMapping[str, Any] = module.__dict__
            for name, record in self._archive.manifest["attributes"].get(path, {}).items():
                if name == _EXTRA_STATE:
                    module.set_extra_state(decode(self._encoded(record), self._archive.tensor))
                elif self._restore(own, name, record, join(path, name)) and _was_chosen(
                    module, name, own[name]
                ):
                    message = f"{join(path, name)} gets its saved value, not the constructor's"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _was_chosen(module: nn.Module, name: str, saved: object) -> bool:
    """Whether the caller may have passed this setting to the constructor on purpose."""
    is_setting = isinstance(saved, int | float | str)
    return is_setting and name in inspect.signature(module.__class__.__init__).parameters
