"""The attributes of modules, as records in a file's manifest.

A model may set them after its constructor has run, so a file that lacked them could load as
another model. A record has one of these forms:

    {"value": ...}                    plain data; see plain_data.py
    {"entry": NAME}                   the same, too long for the header, as a tensor of JSON text
    {"type": NAME, "member": NAME}    a member of an enum
    {"type": NAME, "parts": {...}}    a dict, list or settings object, with a record for each part
    {"type": NAME}                    anything else, which the constructor must rebuild

A record may have "texts": a checksum of the text, and of other constants, that it leaves out.
"""

import argparse
import inspect
import json
import sys
import warnings
from collections.abc import Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch._convert.objects import ObjectGraph, is_function, key_labels
from quantjit.torch._files import plain_data
from quantjit.torch._files.archive import Archive
from quantjit.torch._files.plain_data import Names, NotPlainError, checksum_of
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.sources import extra_attributes, join
from quantjit.torch._layers.tables import Table

_LONGEST_TEXT = 1 << 10
_EXTRA_STATE = "_extra_state"
_FUNCTION = "function"
_ABSENT = object()
Record = dict[str, Any]


def _type_name(value: object) -> str:
    return _FUNCTION if is_function(value) else type(value).__name__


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


def _keys_of(value: Any, spells_keys: bool) -> tuple[dict[str, Any], list[str]]:
    """The keys of a value's parts by their labels, and the keys whose text the labels hide."""
    parts = _parts_of(value)
    if isinstance(value, dict) and not spells_keys:
        hidden = sorted(key for key in value if isinstance(key, str))
        return {label: key for key, label in key_labels(value).items()}, hidden
    keys = range(len(parts)) if isinstance(parts, list) else parts
    return {json.dumps(key): key for key in keys if type(key) in (str, int)}, []


def _step(path: str, value: Any, label: str) -> str:
    return f"{path}[{label}]" if isinstance(value, dict | list) else f"{path}.{json.loads(label)}"


def attributes_of(module: nn.Module) -> dict[str, Any]:
    values = (
        module.users_attributes() if isinstance(module, Converted) else extra_attributes(module)
    )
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


def _checksum_record(texts: list[Any], path: str) -> Record:
    return {"texts": checksum_of(texts, path.rpartition(".")[2])} if texts else {}


class Recorder:
    def __init__(self, names: Names) -> None:
        self.long_texts: dict[str, Tensor] = {}
        self._names = names
        self._seen: set[int] = set()
        self._entries: dict[str, str] = {}

    def _stored(self, encoded: Any, path: str) -> Record:
        if len(text := json.dumps(encoded)) <= _LONGEST_TEXT:
            return {"value": encoded}
        entry = self._entries.setdefault(text, f"{path}.<json>")  # Many modules may hold one value.
        self.long_texts[entry] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
        return {"entry": entry}

    def _record(self, value: Any, path: str) -> Record:
        try:
            encoded, texts = plain_data.encode(value, self._names)
        except NotPlainError:
            return self._record_object(value, path)
        return self._stored(encoded, path) | _checksum_record(texts, path)

    def _record_object(self, value: Any, path: str) -> Record:
        record: Record = {"type": _type_name(value)}
        if isinstance(value, Enum):
            return record | {"member": value.name}
        if (parts := _parts_of(value)) is None:
            return record | _checksum_record([plain_data.constants_in(value)], path)
        if id(value) in self._seen:
            return record
        self._seen.add(id(value))
        keys, hidden = _keys_of(value, spells_keys=False)
        records = {x: self._record(parts[key], _step(path, value, x)) for x, key in keys.items()}
        return record | {"parts": records} | _checksum_record(hidden, path)

    def _record_extra_state(self, state: Any, path: str) -> Record:
        try:
            encoded = plain_data.encode_spelled(state, self._names)
        except NotPlainError:
            message = f"{path or 'the model'} cannot be saved: its extra state is not plain data"
            raise TypeError(message) from None
        return self._stored(encoded, join(path, _EXTRA_STATE))

    def records(self, graph: ObjectGraph, extras: Mapping[str, Any]) -> dict[str, Any]:
        """Maps each module's name to the records of its attributes."""
        records: dict[str, Any] = {}
        for module in graph.of_type(nn.Module):
            path, values = graph.name(module), attributes_of(module)
            records[path] = {n: self._record(v, join(path, n)) for n, v in values.items()}
            if path in extras:
                records[path][_EXTRA_STATE] = self._record_extra_state(extras[path], path)
        return {path: found for path, found in records.items() if found}


class Restorer:
    """Sets the attributes that differ from their records. The others keep their identity."""

    def __init__(self, archive: Archive, names: Names) -> None:
        self._archive, self._names = archive, names

    def _encoded(self, record: Record) -> Any:
        if "value" in record:
            return record["value"]
        return json.loads(self._archive.tensor(record["entry"]).numpy().tobytes())

    def _described(self, value: Any) -> tuple[Any, list[Any]]:
        """The value as this file would hold it, and its hidden text."""
        try:
            if self._archive.is_before_0_3:
                return plain_data.encode_spelled(value, self._names), []
            return plain_data.encode(value, self._names)
        except NotPlainError:
            return {}, []

    def _has_texts(self, record: Record, texts: list[Any], path: str) -> bool:
        if "texts" not in record or _checksum_record(texts, path).get("texts") == record["texts"]:
            return True
        self._archive.differs(path, "had other text or constants when saved; set it before load")
        self._archive.excuse(path)
        return False

    def _restore(self, parts: Any, key: Any, record: Record, path: str) -> bool:
        """Returns whether it has replaced a value."""
        exists = key < len(parts) if isinstance(parts, list) else key in parts
        old = parts[key] if exists else _ABSENT
        if "type" in record:
            self._restore_object(parts, key, old, record, path)
            return False
        if "texts" in record and not exists:
            self._report_lack(path, "string", old)
            return False
        (own, texts), saved = self._described(old), self._encoded(record)
        if not self._has_texts(record, texts, path) or json.dumps(own) == json.dumps(saved):
            return False
        new = plain_data.decode(saved, self._archive.tensor, texts)
        if isinstance(parts, list) and not exists:
            parts.append(new)
        else:
            parts[key] = plain_data.refilled(old, new)
        return bool(exists)

    def _restore_object(self, parts: Any, key: Any, old: Any, record: Record, path: str) -> None:
        if _type_name(old) != record["type"]:
            self._report_lack(path, record["type"], old)
        elif record.get("member", "") in getattr(type(old), "__members__", ()):
            parts[key] = type(old)[record["member"]]
        elif "member" in record and record["member"] != old.name:
            self._archive.differs(path, f"was saved as {record['member']}, which its enum lacks")
        elif (inner := _parts_of(old)) is None:
            self._has_texts(record, [plain_data.constants_in(old)], path)
        else:
            keys, hidden = _keys_of(old, self._archive.is_before_0_3)
            saved = record.get("parts", {}) if self._has_texts(record, hidden, path) else {}
            for label, part in saved.items():
                inner_key = keys[label] if label in keys else json.loads(label)
                self._restore(inner, inner_key, part, _step(path, old, label))

    def _report_lack(self, path: str, saved_type: str, old: object) -> None:
        """Files of release 0.2 must go on loading without their objects, as they did then."""
        message = f"was saved as a {saved_type}, which the file cannot hold; set it before load"
        if not self._archive.is_before_0_3 or (saved_type == _FUNCTION and old is None):
            self._archive.differs(path, message)
        elif self._archive.is_checked(path):
            warnings.warn(f"{path} {message} if the model needs it", RuntimeWarning, stacklevel=2)
        self._archive.excuse(path)

    def restore(self, graph: ObjectGraph) -> None:
        """Extra states come first, since they may set the strings that the other records check."""
        saved = self._archive.manifest["attributes"]
        records = [
            (module, name, record)
            for module in graph.of_type(nn.Module)
            for name, record in saved.get(graph.name(module), {}).items()
        ]
        for module, name, record in sorted(records, key=lambda found: found[1] != _EXTRA_STATE):
            path = join(graph.name(module), name)
            if name == _EXTRA_STATE:
                module.set_extra_state(
                    plain_data.decode(self._encoded(record), self._archive.tensor)
                )
            elif self._restore(vars(module), name, record, path) and _was_chosen(module, name):
                message = f"{path} gets its saved value, not the constructor's"
                warnings.warn(message, RuntimeWarning, stacklevel=2)


def _was_chosen(module: nn.Module, name: str) -> bool:
    """Whether the caller may have passed this setting to the constructor on purpose."""
    if name == "padding_idx" and isinstance(module, Table) and module.is_keyed:
        return False  # The constructor gave a row, and the file has that row's key.
    is_setting = isinstance(vars(module)[name], int | float | str)
    return is_setting and name in inspect.signature(module.__class__.__init__).parameters
