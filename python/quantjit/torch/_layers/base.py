"""What all converted layers have in common."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from quantjit.torch._graph import operators
from quantjit.torch._graph.dispatch import CALL_ERRORS, name_in
from quantjit.torch._graph.exported import ExportedWeight
from quantjit.torch._graph.table_weight import CompiledTableWeight, ExportedTableWeight, TableWeight
from quantjit.torch._layers.sources import extra_attributes, is_quantized, join
from quantjit.torch._runtime.binding import Binding, Target
from quantjit.torch._runtime.deferred import Placeholder, RecentWeight, Weight
from quantjit.torch._runtime.moving import mover
from quantjit.torch._runtime.plans import widened


@dataclass(frozen=True)
class Tie:
    """Says that a layer's plan can be rebuilt from another entry, and need not be saved."""

    leader: str
    digest: int  # The leader's, when the plan was made from it.
    options: dict[str, Any]


class Converted(nn.Module):
    """Runs `plan` in the place of `source`.

    It has the source's attributes, passes for its class in `isinstance`, and makes its parameters
    from the plan when they are read. So the code around it need not be understood to stay right.
    It is frozen: changing a parameter, or a setting that the plan has built in, is an error.
    """

    # The source's parameters and buffers, in the order of `parameter_of`.
    _PARAMETERS: tuple[str, ...] = ("weight",)
    _DEVICES: tuple[str, ...] = ("cpu", "cuda")
    _KIND = ""  # The name to show, if it is not that of the class.
    _frozen: frozenset[str] = frozenset()

    def __init__(self, source: Any, plan: Any) -> None:
        super().__init__()
        self._source_class = type(source)
        self._is_packed = is_quantized(source)
        self._inherited = set(extra_attributes(source))
        for name, value in extra_attributes(source).items():
            is_simple = isinstance(value, int | float | str | tuple | None)
            if not hasattr(type(self), name) and (is_simple or not self._is_packed):
                self.__dict__[name] = value
        self._binding = Binding(Target(plan))
        self.source_name = ""
        self.tie: Tie | None = None
        self.recent_weight = RecentWeight()
        self._shapes = {name: _shape_of(source, name) for name in self._PARAMETERS}
        self._has_warned = False
        self._own_names: set[str] = set()
        tensors = () if self._is_packed else (*source.parameters(), *source.buffers())
        self._dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)
        self._place = torch.device("cpu")
        # Models commonly ask `next(self.parameters())` for their device and type.
        self._empty = Placeholder.of(self._dtype, self._place)
        # A class that does not list its settings may have any attribute built into the plan.
        self._settings = list(getattr(source, "__constants__", self._inherited))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        source_class: type = vars(self).get("_source_class", type(self))
        return source_class

    @property
    def plan(self) -> Any:
        return self._binding.target.source

    def finish(self, name: str) -> None:
        """Gives the layer its name. Any attribute that is set after this call is the user's."""
        self.source_name = name
        for binding in self.bindings():
            binding.target.name, binding.target.label = name, f"{self._get_name()}: {name}"
        self._frozen = frozenset([*self._PARAMETERS, *self._settings])
        self._own_names = self._own_names or set(vars(self)) - self._inherited

    def bindings(self) -> Iterator[Binding]:
        return (value for value in vars(self).values() if isinstance(value, Binding))

    def users_attributes(self) -> dict[str, Any]:
        """The attributes that the source had, and those that were added later."""
        names = (name for name in vars(self) if name not in self._own_names)
        return {name: vars(self)[name] for name in names if not name.startswith("_")}

    def entries(self) -> dict[str, Any]:
        """The entries to save. Each key is appended to the module's name to name the entry."""
        return {"": self.plan}

    def extra_repr(self) -> str:
        return repr(self.plan)

    def _get_name(self) -> str:
        return f"quantjit.{self._KIND or type(self).__name__}"

    # Copies and pickles need the true class.

    def __copy__(self) -> "Converted":
        return _with_state(type(self), self.__dict__)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Converted":
        result = memo[id(self)] = _with_state(type(self), {})
        result.__dict__.update(copy.deepcopy(vars(self), memo))
        return result

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "_compiled_call_impl"}
        return _with_state, (type(self), {}), state

    # Reading the parameters.

    def _values(self, name: str, shape: Sequence[int]) -> Tensor:
        return operators.parameter(self._binding, self._PARAMETERS.index(name), shape, self._dtype)

    def _weight_like(
        self, name: str, shape: Sequence[int], values: Callable[[], Tensor], binding: Binding
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            plain = values().to(self._place)
            return CompiledTableWeight.of(plain, binding) if binding.reads_table else plain

        def compute() -> Tensor:
            if len(shape) > 1 and not torch.compiler.is_compiling():
                self._warn_of_cost()
            return values().to(self._place)

        parts = join(self.source_name, name), shape, self._dtype, self._place, compute
        if not binding.reads_table:
            return (ExportedWeight if torch.compiler.is_compiling() else Weight).of(*parts)
        weight = (ExportedTableWeight if torch.compiler.is_compiling() else TableWeight).of(*parts)
        weight.binding = binding
        return weight

    def _warn_of_cost(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the weight of {self.source_name or 'a converted layer'} is unpacked each time "
                "its values are read, which is slow; to keep a layer as it is, give convert "
                f"precision={{{self.source_name!r}: None}}. "
                "With a table, `x @ weight.T` needs no unpacking",
                RuntimeWarning,
                stacklevel=2,
            )

    def __getattr__(self, name: str) -> Any:
        if name not in self._PARAMETERS:
            return super().__getattr__(name)
        shape = self._shapes[name]
        values = partial(self._values, name, shape or ())
        if self._is_packed:  # PyTorch's quantized layers have methods for their parameters.
            codes = SimpleNamespace(shape=shape, dequantize=values)
            return lambda: codes if name == "weight" else shape and values()
        if shape is None:
            return None
        if name != "weight" or torch.compiler.is_compiling():
            return self._weight_like(name, shape, values, self._binding)
        # Handing out one object while it is unread makes `a.weight is b.weight` tell a tie.
        if (weight := self.recent_weight.unread()) is None:
            weight = self.recent_weight.keep(self._weight_like(name, shape, values, self._binding))
        return weight

    # Changes.

    def _refuse_change(self, name: str) -> NoReturn:
        raise AttributeError(
            f"{join(self.source_name, name)} is read-only, since its layer is converted; "
            "change the original, and convert it again"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._frozen and (name not in vars(self) or vars(self)[name] != value):
            self._refuse_change(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._frozen:
            self._refuse_change(name)
        super().__delattr__(name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `half` and their like change the type of the results, and move the plans."""
        changed = fn(torch.empty(0, dtype=self._dtype, device=self._place))
        dtype = self._dtype if self._is_packed else changed.dtype
        try:
            if dtype not in (self._dtype, torch.float32, torch.float16, torch.bfloat16):
                raise ValueError(f"a converted layer cannot compute in {dtype}")
            if changed.device.type not in self._DEVICES:
                places = "the CPU only" + (" or a CUDA GPU" if "cuda" in self._DEVICES else "")
                raise ValueError(f"a converted layer runs on {places}")
            if changed.device != self._place:
                self._change_plans(mover(fn, changed.device))
        except CALL_ERRORS as error:
            raise name_in(error, self.source_name) from None
        self._place = changed.device
        self._parameters["_empty"] = None  # It refuses `fn`, and `retype` makes a new one.
        nn.Module._apply(self, fn, recurse)
        self.retype(dtype)
        return self

    def retype(self, dtype: torch.dtype) -> None:
        """Results are rounded once, so a plan that rounds them to another type must be replaced."""
        if dtype != self._dtype and self._plan_dtype() not in (dtype, torch.float32):
            self._widen()
        self._dtype, self._empty = dtype, Placeholder.of(dtype, self._place)
        self.recent_weight.forget()

    def _plan_dtype(self) -> torch.dtype:
        return self._binding.dtype

    def _widen(self) -> None:
        self._change_plans(widened)

    def _change_plans(self, change: Callable[[Any], Any]) -> None:
        """After an error the module is unchanged."""
        own = {name: value for name, value in vars(self).items() if isinstance(value, Binding)}
        vars(self).update({name: binding.changed(change) for name, binding in own.items()})

    def _save_to_state_dict(self, *_: object) -> NoReturn:
        raise TypeError("a state_dict would lack the converted layers; use quantjit.torch.save")

    def _load_from_state_dict(self, state: Any, prefix: str, *_: object) -> None:
        if any(key.startswith(prefix) for key in state):
            raise TypeError(
                f"{prefix[:-1] or 'the model'} is converted; load a state_dict before convert"
            )

    # Calls.

    def _error(self, kind: type[Exception], message: str) -> Exception:
        return name_in(kind(message), self.source_name)

    def _typed(self, result: Tensor) -> Tensor:
        return result if result.dtype is self._dtype or self._is_packed else result.to(self._dtype)


def _with_state(kind: type[Converted], state: dict[str, Any]) -> Converted:
    module = object.__new__(kind)
    module.__dict__.update(state)
    return module


def _shape_of(source: Any, name: str) -> tuple[int, ...] | None:
    if not is_quantized(source):
        return None if getattr(source, name) is None else tuple(getattr(source, name).shape)
    if hasattr(source, "num_embeddings"):
        return source.num_embeddings, source.embedding_dim
    if name == "weight":
        return source.out_features, source.in_features
    return None if source.bias() is None else (source.out_features,)
