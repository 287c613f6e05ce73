"""Everything that a model refers to: through modules, containers, plain objects and closures."""

import functools
import logging
import types
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np
from torch import Tensor, nn

from quantjit.torch._layers.base import Converted

_ATOMS = (type(None), int, float, complex, str, bytes, type, Enum, np.generic)
# What these hold belongs to the process, and not to a model.
_OPAQUE = (Tensor, np.ndarray, types.ModuleType, logging.Logger, Converted)
_REGISTRIES = ("_parameters", "_buffers", "_modules")
CACHED_FUNCTION = type(functools.cache(len))
CONTAINERS = (list, tuple, set, frozenset, deque, dict)
Parts = Iterator[tuple[str, Any]]


def cells_of(function: Any) -> Parts:
    """A closure's variables by name, apart from any that are still unset."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents


def _fields_of(value: object) -> Parts:
    yield from getattr(value, "__dict__", {}).items() if type(value).__dictoffset__ else ()
    for owner in type(value).__mro__:
        for name, slot in vars(owner).items() if "__slots__" in vars(owner) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with suppress(AttributeError):
                    yield name, slot.__get__(value)


def _parts_of_module(module: nn.Module) -> Parts:
    for name, part in vars(module).items():
        if name in _REGISTRIES:
            yield from ((f".{key}", child) for key, child in part.items())
        elif name.endswith("_hooks") and isinstance(part, dict):
            # A hook's key counts all hooks of the process, so its position is the stable name.
            yield from ((f".{name}[{i}]", hook) for i, hook in enumerate(part.values()))
        else:
            yield f".{name}", part


def key_labels(mapping: Mapping[Any, Any]) -> dict[Any, str]:
    """Labels for the keys. A key of text gets its rank, so that no name in a file holds text."""
    texts = sorted(key for key in mapping if isinstance(key, str))
    numbers = {key: repr(key) for key in mapping if isinstance(key, int)}
    return numbers | {key: f"text {rank}" for rank, key in enumerate(texts)}


def is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, nn.Module)


def parts_of(value: Any, spells_keys: bool) -> Parts:
    """What `value` refers to, each with the step that leads there."""
    is_ours = type(value).__module__.startswith("quantjit.") and not isinstance(value, nn.Module)
    if isinstance(value, _OPAQUE) or is_ours:
        return
    if isinstance(value, nn.Module):
        yield from _parts_of_module(value)
        return
    if isinstance(value, dict | types.MappingProxyType):
        labels = {k: repr(k) if spells_keys else label for k, label in key_labels(value).items()}
        for i, (key, part) in enumerate(value.items()):
            yield f"[{labels.get(key, f'#{i}')}]", part
    elif isinstance(value, CONTAINERS):
        yield from ((f"[{i}]", part) for i, part in enumerate(value))
    elif isinstance(value, types.FunctionType):
        yield from ((f".<{name}>", part) for name, part in cells_of(value))
        yield from ((".<defaults>", value.__defaults__), (".<keywords>", value.__kwdefaults__))
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield ".<self>", value.__self__
        yield ".<function>", getattr(value, "__func__", None)
    elif isinstance(value, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    yield from ((f".{name}", part) for name, part in _fields_of(value))


class ObjectGraph:
    """Finds the objects, and names each by the paths that lead to it.

    An object's first name is the one that PyTorch gives it, if there is one, and otherwise a
    shortest path such as "head.scales[0]". It does not look inside the objects in `closed`. With
    `spells_keys`, a path has the text of a dict's keys, as in the files of releases 0.1 and 0.2.
    """

    def __init__(
        self, model: nn.Module, closed: Collection[int] = (), spells_keys: bool = False
    ) -> None:
        self.objects: dict[int, Any] = {}
        self.registered = dict(_registered_modules(model, "", closed, set()))
        self._names: dict[int, dict[str, None]] = defaultdict(dict)
        self._children: dict[int, list[int]] = defaultdict(list)
        self._pending: deque[Any] = deque()
        self._root = id(model)
        self._add_registered(closed)
        while self._pending:
            value = self._pending.popleft()
            for step, part in () if id(value) in closed else parts_of(value, spells_keys):
                if not isinstance(part, _ATOMS):
                    self._children[id(value)].append(id(part))
                    self._add((self.name(value) + step).lstrip("."), part)

    def _add_registered(self, closed: Collection[int]) -> None:
        for name, module in self.registered.items():
            self._add(name, module)
        for registry in _REGISTRIES[:2]:
            for name, module in self.registered.items():
                is_open = id(module) not in closed and not isinstance(module, Converted)
                for key, tensor in vars(module)[registry].items() if is_open else ():
                    if tensor is not None:
                        self._add(f"{name}.{key}".lstrip("."), tensor)

    def _add(self, name: str, value: object) -> None:
        if id(value) not in self.objects:
            self.objects[id(value)] = value
            self._pending.append(value)
        self._names[id(value)][name] = None

    def name(self, value: object) -> str:
        return next(iter(self._names[id(value)]))

    def names(self, value: object) -> list[str]:
        return list(self._names.get(id(value), ()))

    def of_type(self, kind: Any) -> list[Any]:
        return [value for value in self.objects.values() if isinstance(value, kind)]

    def outside_closures(self) -> set[int]:
        """The objects that a plain deep copy reaches, which stops at functions."""
        children = {
            key: parts
            for key, parts in self._children.items()
            if not isinstance(
                self.objects[key], types.FunctionType | types.BuiltinMethodType | CACHED_FUNCTION
            )
        }
        return _reach([self._root], children)

    def leading_to(self, targets: Iterable[int]) -> set[int]:
        """The targets, and all objects from which a path leads to one."""
        parents = defaultdict(list)
        for key, parts in self._children.items():
            for part in parts:
                parents[part].append(key)
        return _reach(targets, parents)


def _registered_modules(
    module: nn.Module, name: str, closed: Collection[int], above: set[int]
) -> Parts:
    """Like `named_modules`, but it gives a shared module under each of its names."""
    yield name, module
    for key, child in () if id(module) in closed else module._modules.items():
        if child is not None and id(child) not in above | {id(module)}:
            yield from _registered_modules(
                child, f"{name}.{key}".lstrip("."), closed, above | {id(module)}
            )


def _reach(starts: Iterable[int], edges: Mapping[int, list[int]]) -> set[int]:
    reached, pending = set(), list(starts)
    while pending:
        if (key := pending.pop()) not in reached:
            reached.add(key)
            pending += edges.get(key, [])
    return reached
