"""Copies a model so that nothing in the copy still leads to the original.

`copy.deepcopy` shares functions, so a lambda that mentions `self` would go on calling the old
layers. It also refuses computed tensors and things like locks. Its memo is the way around all of
these: an object whose id is a key there is replaced by the value.
"""

import copy
import functools
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from quantjit.torch._convert.objects import CACHED_FUNCTION, CONTAINERS, ObjectGraph, cells_of
from quantjit.torch._runtime import private
from quantjit.torch._runtime.memory import tied_groups

# A deep copy shares all or a part of what these hold.
_HOLDERS = (types.MethodType, types.BuiltinMethodType, types.MappingProxyType, CACHED_FUNCTION)
_COPIED_ALWAYS = (nn.Module, Tensor, types.FunctionType, weakref.ref, *_HOLDERS, *CONTAINERS)


class _Memo(dict[int, Any]):
    """Makes some copies only when `copy.deepcopy` asks for them, since they are parts of cycles."""

    def __init__(self, known: Mapping[int, Any]) -> None:
        super().__init__(known)
        self.makers: dict[int, Callable[[], Any]] = {}

    def get(self, key: int, default: Any = None) -> Any:
        if key not in self and key in self.makers:
            self.setdefault(key, self.makers[key]())
        return super().get(key, default)


def _cannot_be_copied(value: Any) -> bool:
    if isinstance(value, _COPIED_ALWAYS) or hasattr(type(value), "__deepcopy__"):
        return False
    try:
        value.__reduce_ex__(4)
    except Exception:  # A class may refuse with any error.
        return True
    return False


def _has_state(value: object) -> bool:
    is_plain_object = hasattr(value, "__dict__") and not callable(value)
    return isinstance(value, nn.Module | Tensor | np.ndarray | list | dict | set) or is_plain_object


def _global_names(code: types.CodeType) -> set[str]:
    inner = (_global_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return set(code.co_names).union(*inner)


class _Copier:
    def __init__(
        self, model: nn.Module, replacements: Mapping[int, object], isolates: bool
    ) -> None:
        self._graph = graph = ObjectGraph(model, closed=replacements)
        self.memo = _Memo(replacements)
        for key, value in graph.objects.items():
            if key not in self.memo and _cannot_be_copied(value):
                self.memo[key] = value
            elif key not in self.memo and isinstance(value, Tensor) and not value.is_leaf:
                self.memo[key] = value.detach().clone()
        self._keep_ties()
        # What a closure alone holds, such as a list that a hook logs to, stays shared.
        self._own = {key for key in graph.outside_closures() if _has_state(graph.objects[key])}
        self._own |= replacements.keys()
        self._own |= set(map(id, graph.of_type(Tensor | np.ndarray) if isolates else ()))
        self._own -= {key for key, value in self.memo.items() if id(value) == key}
        functions = graph.of_type(types.FunctionType)
        self._bound = graph.leading_to(
            [*self._own, *(id(f) for f in functions if self._own_globals(f))]
        )
        self._cells: dict[int, types.CellType] = {}
        # These steps fill in objects that are part of cycles, once all the rest is copied.
        self._later: list[Callable[[], None]] = []

    def _keep_ties(self) -> None:
        """A deep copy keeps plain tensors in shared memory, but gives each parameter its own."""
        tensors = (t for t in self._graph.of_type(Tensor) if id(t) not in self.memo)
        for group in tied_groups(tensors):
            for tensor in group if len(group) > 1 else ():
                if type(tensor) is nn.Parameter:
                    self.memo.makers[id(tensor)] = functools.partial(self._tied_copy, tensor)

    def _tied_copy(self, weight: nn.Parameter) -> nn.Parameter:
        return nn.Parameter(self.copy(weight.detach()), weight.requires_grad)

    def _own_globals(self, function: Any) -> list[str]:
        """A script's lambda may know the model by a global name."""
        scope = function.__globals__
        names = _global_names(function.__code__) & scope.keys()
        return [
            n
            for n in names
            if isinstance(scope[n], nn.Module | Tensor) and id(scope[n]) in self._own
        ]

    def copy(self, value: Any) -> Any:
        return copy.deepcopy(value, self.memo)

    def _if_bound(self, value: Any) -> Any:
        return self.copy(value) if id(value) in self._bound else value

    def _new_cell(self, cell: types.CellType, contents: object) -> types.CellType:
        if id(contents) not in self._bound:
            return cell
        if id(cell) not in self._cells:
            new = self._cells[id(cell)] = types.CellType()
            self._later.append(lambda: setattr(new, "cell_contents", self.copy(contents)))
        return self._cells[id(cell)]

    def _unwrap_compiled(self, function: Any, inner: Any) -> None:
        target: list[Any] = []

        def uncompiled(*arguments: Any, **named: Any) -> Any:
            return target[0](*arguments, **named)

        self.memo[id(function)], uncompiled.__name__ = uncompiled, function.__name__
        self._later.append(lambda: target.append(self.copy(inner)))

    def _rebind_function(self, function: Any) -> None:
        if (inner := private.uncompiled(function)) is not function:
            return self._unwrap_compiled(function, inner)
        contents, own_globals = dict(cells_of(function)), self._own_globals(function)
        pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        cells = tuple(self._new_cell(cell, contents.get(name)) for name, cell in pairs)
        scope = dict(function.__globals__) if own_globals else function.__globals__
        new = types.FunctionType(function.__code__, scope, function.__name__, None, cells)
        self.memo[id(function)] = new

        def finish() -> None:
            scope.update({name: self.copy(scope[name]) for name in own_globals})
            new.__defaults__ = self._if_bound(function.__defaults__)
            new.__kwdefaults__ = self._if_bound(function.__kwdefaults__)
            vars(new).update({name: self._if_bound(v) for name, v in vars(function).items()})

        self._later.append(finish)

    def _rebind_weak_reference(self, reference: "weakref.ref[Any]") -> None:
        target = reference()
        if not isinstance(target, nn.Module) or id(target) not in self._own:
            return
        if id(target) not in self.memo:
            # The target usually holds the reference, so its copy must exist before it is filled.
            shell = self.memo[id(target)] = object.__new__(type(target))
            self._later.insert(0, lambda: shell.__setstate__(self.copy(vars(target))))
        self.memo[id(reference)] = weakref.ref(self.memo[id(target)])

    def _rebuilt(self, holder: Any) -> Any:
        """Copies one of `_HOLDERS`."""
        if isinstance(holder, types.MethodType):
            return types.MethodType(self.copy(holder.__func__), self.copy(holder.__self__))
        if isinstance(holder, types.BuiltinMethodType):
            return getattr(self.copy(holder.__self__), holder.__name__)
        if isinstance(holder, types.MappingProxyType):
            return types.MappingProxyType(self.copy(dict(holder)))
        return functools.lru_cache(**holder.cache_parameters())(self.copy(holder.__wrapped__))

    def run(self, model: nn.Module, substitutes: Mapping[int, nn.Module]) -> nn.Module:
        for function in self._graph.of_type(types.FunctionType):
            if id(function) in self._bound:
                self._rebind_function(function)
        for reference in self._graph.of_type(weakref.ref):
            self._rebind_weak_reference(reference)
        for holder in self._graph.of_type(_HOLDERS):
            if id(holder) in self._bound or isinstance(holder, types.MappingProxyType):
                self.memo.makers[id(holder)] = functools.partial(self._rebuilt, holder)
        for key, substitute in reversed(list(substitutes.items())):
            self.memo[key] = self.copy(substitute)
        result = self.copy(model)
        for step in self._later:
            step()
        return result


def copy_model(
    model: nn.Module,
    replacements: Mapping[int, object],
    substitutes: Mapping[int, nn.Module],
    isolates: bool = False,
) -> nn.Module:
    """Both mappings have the ids of objects in the model as keys.

    The copy has a replacement itself in an object's place, and a copy of a substitute. Substitutes
    are listed from the outside in. With `isolates`, it also copies the tensors that only closures
    hold, so that running the copy cannot change them.
    """
    return _Copier(model, replacements, isolates).run(model, substitutes)
