"""The modules that stand in for PyTorch's."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import profiler

import quantjit as qj
from quantjit._arrays import Array
from quantjit.torch import _operators
from quantjit.torch._deferred import RecentWeight, Weight, plain
from quantjit.torch._moving import move_plans
from quantjit.torch._operators import CALL_ERRORS, Binding, is_watched, name_in, tensor_of
from quantjit.torch._pickling import portable
from quantjit.torch._tracing import Exported

# What every module has.
MODULE_ATTRIBUTES = frozenset(vars(nn.Module())) | {"_compiled_call_impl"}


def data_of(tensor: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        return tensor.detach()
    # A tracer would record the result as a constant, and then give it for every input.
    if torch._C._get_tracing_state() is not None:
        raise RuntimeError("a converted model cannot be traced; use torch.export")
    tensor = plain(tensor)
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


def tensors_in(module: nn.Module) -> Iterator[Tensor]:
    return chain(module.parameters(), module.buffers())


def is_quantized(module: nn.Module) -> bool:
    """Whether PyTorch or TorchRec keeps the module's weights in a packed form of its own."""
    return any(hasattr(module, x) for x in ("_packed_params", "_emb_modules", "_all_weight_values"))


def extra_attributes(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in MODULE_ATTRIBUTES}


def is_nested(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_nested


def map_nested(compute: Callable[[Tensor], Tensor], nested: Tensor, inner: int) -> Tensor:
    """Applies a function of the last `inner` dimensions to all parts of a nested tensor at once."""
    if nested.layout == torch.jagged:
        if nested._ragged_idx >= nested.dim() - inner:
            raise ValueError("the input is ragged in the dimension that the layer sums over")
        return torch.nested.nested_tensor_from_jagged(
            compute(nested.values()), nested.offsets(), nested.lengths(), nested._ragged_idx
        )
    parts = nested.unbind()
    outer = [part.shape[: part.dim() - inner] for part in parts]
    rows = [
        p.reshape(shape.numel(), *p.shape[len(shape) :])
        for p, shape in zip(parts, outer, strict=True)
    ]
    results = compute(torch.cat(rows)).split([shape.numel() for shape in outer])
    shaped = [r.view(*shape, r.shape[-1]) for r, shape in zip(results, outer, strict=True)]
    return torch.nested.as_nested_tensor(shaped)


@dataclass(frozen=True)
class Tie:
    """Says that a layer's plan can be rebuilt from another entry, and need not be saved."""

    leader: str
    digest: int  # The leader's, when the plan was made from it.
    options: dict[str, Any]


class Converted(nn.Module):
    """Runs `plan`, and answers for `source` as far as it can.

    It has the source's attributes, passes for its class in `isinstance`, and makes its parameters
    from the plan when they are read. So code around it need not be understood to stay right.
    """

    # The source's parameters and buffers, in the order of `_parameter_values`.
    _PARAMETERS: tuple[str, ...] = ("weight",)
    _DEVICES: tuple[str, ...] = ("cpu", "cuda")

    def __init__(self, source: nn.Module, plan: Any) -> None:
        super().__init__()
        self._source_class = type(source)
        self._is_packed = is_quantized(source)
        self._inherited = set(extra_attributes(source))
        for name, value in extra_attributes(source).items():
            is_simple = isinstance(value, int | float | str | tuple | None)
            if not hasattr(type(self), name) and (is_simple or not self._is_packed):
                self.__dict__[name] = value
        self.plan = plan
        self._binding = Binding(plan)
        self.source_name = ""
        self.tie: Tie | None = None
        self._shapes = {} if self._is_packed else self._shapes_in(source)
        self._has_warned = False
        self.recent_weight = RecentWeight()
        self._own_names: set[str] = set()
        floats = [] if self._is_packed else [t for t in tensors_in(source) if t.is_floating_point()]
        self._dtype = floats[0].dtype if floats else torch.float32
        self._place = torch.device("cpu")
        # Models commonly ask `next(self.parameters())` for their device and type.
        self._empty = nn.Parameter(torch.empty(0, dtype=self._dtype, device="cpu"), False)

    def _shapes_in(self, source: nn.Module) -> dict[str, tuple[int, ...] | None]:
        tensors = {name: getattr(source, name) for name in self._PARAMETERS}
        return {name: None if t is None else tuple(t.shape) for name, t in tensors.items()}

    @property  # type: ignore[misc,unused-ignore]
    def __class__(self) -> type:
        source_class: type = vars(self).get("_source_class", type(self))
        return source_class

    def finish(self, name: str) -> None:
        """Any attribute that is set after this call is the user's."""
        self.source_name = name
        for binding in self._bindings():
            binding.target.name = name
        self._own_names = self._own_names or set(vars(self)) - self._inherited

    def _bindings(self) -> list[Binding]:
        return [value for value in vars(self).values() if isinstance(value, Binding)]

    def users_attributes(self) -> dict[str, Any]:
        """Those that the source had, and those that were added later."""
        names = (name for name in vars(self) if name not in self._own_names)
        return {name: vars(self)[name] for name in names if not name.startswith("_")}

    def entries(self) -> dict[str, Any]:
        """The entries to save. Each key is appended to the module's name to name the entry."""
        return {"": self.plan}

    def extra_repr(self) -> str:
        return repr(self.plan)

    def _get_name(self) -> str:
        return f"quantjit.{type(self).__name__}"

    def _call_impl(self, *arguments: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling():
            return super()._call_impl(*arguments, **named)
        try:
            if not profiler._is_profiler_enabled:
                return super()._call_impl(*arguments, **named)
            with profiler.record_function(f"{self._get_name()}: {self.source_name}"):
                return super()._call_impl(*arguments, **named)
        except CALL_ERRORS as error:
            name_in(error, self.source_name)
            raise

    # Copies share the plans, and a pickle carries them. Both need the true class.

    def __copy__(self) -> "Converted":
        return _with_state(type(self), self.__dict__)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Converted":
        result = memo[id(self)] = _with_state(type(self), {})
        result.__dict__.update(copy.deepcopy(vars(self), memo))
        return result

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = {
            name: portable(value)
            for name, value in self.__dict__.items()
            if name != "_compiled_call_impl"
        }
        return _with_state, (type(self), {}), state

    # The parameters.

    def _parameter_values(self) -> Sequence[Array]:
        values: Sequence[Array] = self.plan._core.parameters()
        return values

    def _is_vector(self, name: str) -> bool:
        shape = self._shapes.get(name)
        return shape is not None and len(shape) == 1

    @cached_property
    def _vectors(self) -> dict[str, Array]:
        """Everything but a matrix of weights is small enough to keep."""
        pairs = zip(self._PARAMETERS, self._parameter_values(), strict=True)
        return {name: values for name, values in pairs if self._is_vector(name)}

    def _values_of(self, name: str) -> Array:
        if self._is_vector(name):
            return self._vectors[name].copy()
        self._warn_of_cost()
        return self._parameter_values()[self._PARAMETERS.index(name)]

    def _warn_of_cost(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the weight of {self.source_name or 'a converted layer'} is unpacked each time "
                "its values are read, which is slow; to keep a layer as it is, give convert "
                f"precision={{{self.source_name!r}: None}}",
                RuntimeWarning,
                stacklevel=2,
            )

    def _weight_like(self, name: str, shape: Sequence[int], values: Callable[[], Array]) -> Tensor:
        dtype, device = self._dtype, self._place

        def compute() -> Tensor:
            return torch.from_numpy(values()).view(shape).to(device, dtype)

        weight = Weight.of(shape, dtype, compute, device=device)
        weight.label = f"{self.source_name}.{name}".lstrip(".")
        return weight

    def _constant(self, name: str) -> Tensor:
        """A parameter for an exported graph, which holds its values from then on."""
        with torch.utils._python_dispatch._disable_current_modes():
            values = self._parameter_values()[self._PARAMETERS.index(name)]
            return torch.from_numpy(values.reshape(self._shapes[name] or ())).to(
                self._place, self._dtype
            )

    def _compiled_parameter(self, name: str, shape: Sequence[int]) -> Tensor:
        """Models of one class share compiled code, so the values must come from the key."""
        return _operators.parameter(self._binding, self._PARAMETERS.index(name), shape, self._dtype)

    def _packed_parameter(self, name: str) -> Tensor:
        """PyTorch's quantized layers have methods for their parameters. Ours return floats."""
        return torch.from_numpy(self._parameter_values()[self._PARAMETERS.index(name)])

    def __getattr__(self, name: str) -> Any:
        if name not in self._PARAMETERS:
            return super().__getattr__(name)
        if self._is_packed:
            return partial(self._packed_parameter, name)
        if (shape := self._shapes[name]) is None:
            return None
        if torch.compiler.is_dynamo_compiling():
            return self._compiled_parameter(name, shape).to(self._place)
        if torch.compiler.is_compiling():
            return Exported.of(
                shape, self._dtype, partial(self._constant, name), device=self._place
            )
        # Handing out one object while it is unread makes `a.weight is b.weight` tell a tie.
        recent = self.recent_weight if name == "weight" else RecentWeight()
        if (weight := recent.unread()) is None:
            weight = recent.keep(self._weight_like(name, shape, partial(self._values_of, name)))
        return weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._PARAMETERS:
            raise AttributeError(
                f"the {name} of {self.source_name!r} is read-only, since it is converted"
            )
        super().__setattr__(name, value)

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
        """`to`, `half` and their like change the type of the results, and move the plans."""
        changed = function(torch.empty(0, dtype=self._dtype, device=self._place))
        if changed.device != self._place:
            self._move(function, changed.device)
        self._dtype = self._dtype if self._is_packed else changed.dtype
        self.recent_weight.forget()
        return super()._apply(function, recurse)

    def _move(self, function: Callable[[Tensor], Tensor], device: torch.device) -> None:
        if device.type not in self._DEVICES:
            places = "the CPU only" + (" or a CUDA GPU" if "cuda" in self._DEVICES else "")
            raise ValueError(f"{self.source_name or 'a converted layer'} runs on {places}")
        try:
            move_plans(self, function, device)
        except CALL_ERRORS as error:
            name_in(error, self.source_name)
            raise
        self._place = device

    def _save_to_state_dict(self, *_: object) -> NoReturn:
        raise TypeError("a state_dict would lack the converted layers; use quantjit.torch.save")

    def _load_from_state_dict(self, state: Any, prefix: str, *_: object) -> None:
        if any(key.startswith(prefix) for key in state):
            raise TypeError(
                f"{prefix[:-1] or 'the model'} is converted; load a state_dict before convert"
            )

    # The results.

    def _require_eval(self) -> None:
        if self.training:
            raise RuntimeError("a converted model is for inference only; call eval() on it")

    def _typed(self, result: Tensor) -> Tensor:
        return result if self._is_packed or result.dtype is self._dtype else result.to(self._dtype)

    def _autocast(self, result: Tensor) -> Tensor:
        """The result of a product, in the type that PyTorch would give it."""
        kind = self._place.type
        if torch.is_autocast_enabled(kind) and not self._is_packed and self._dtype != torch.float64:
            return result.to(torch.get_autocast_dtype(kind))
        return self._typed(result)


def _with_state(kind: type[Converted], state: dict[str, Any]) -> Converted:
    module = object.__new__(kind)
    module.__dict__.update(state)
    return module


def plan_dtype(plan: Any) -> torch.dtype:
    return getattr(torch, plan._core.option("out_type"))


def skip_counts(bags: Sequence[qj.EmbeddingBag]) -> Array | None:
    """Counters for a call on these tables. Passing None spares the call the counting."""
    skips = any(bag._core.option("on_bad_index") == "skip" for bag in bags)
    return np.zeros(len(bags), np.int64) if skips else None


class Lookup(Converted):
    """A module with tables. Each has a key, which is "" if it is the module's only one."""

    def __init__(self, source: nn.Module, plan: Any) -> None:
        super().__init__(source, plan)
        # By table: its name in the checkpoint of the tool that it came from, if it did.
        self.checkpoint_names: dict[str, str] = {}
        # By table: the module that had its weight in the original, and then any others that had it.
        self.weight_owners: dict[str, list[str]] = {}

    def suffixes(self) -> dict[str, str]:
        """What each table's entry in a file adds to the module's name."""
        raise NotImplementedError

    def bag(self, table: str) -> qj.EmbeddingBag | None:
        """None if the table is on another rank."""
        raise NotImplementedError

    def set_bag(self, table: str, bag: qj.EmbeddingBag) -> None:
        raise NotImplementedError

    def skipped_in(self, table: str) -> int:
        raise NotImplementedError

    def entries(self) -> dict[str, Any]:
        bags = {suffix: self.bag(table) for table, suffix in self.suffixes().items()}
        return {suffix: bag for suffix, bag in bags.items() if bag is not None}


class Table(Lookup):
    """Also accepts the input under the keyword `indices`, as PyTorch's quantized tables do."""

    def __init__(self, source: nn.Module, plan: Any) -> None:
        super().__init__(source, plan)
        self._skipped = self._binding.target.skipped = skip_counts([] if plan is None else [plan])
        self._plan_dtype = plan and plan_dtype(plan)

    def suffixes(self) -> dict[str, str]:
        return {"": ""}

    def bag(self, table: str) -> qj.EmbeddingBag | None:
        bag: qj.EmbeddingBag | None = self.plan
        return bag

    def set_bag(self, table: str, bag: qj.EmbeddingBag) -> None:
        self.plan = bag
        self._binding.replace_plan(bag)

    def skipped_in(self, table: str) -> int:
        return 0 if self._skipped is None else int(self._skipped[0])

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if "indices" in named:
            named["input"] = named.pop("indices")
        return super().__call__(*arguments, **named)

    def _run(
        self, input: Tensor, offsets: Tensor | None, weights: Tensor | None, pools: bool
    ) -> Tensor:
        if not is_watched():
            return self._typed(
                tensor_of(self.plan(data_of(input), offsets, weights, skipped=self._skipped))
            )
        form = pools, pools and self.include_last_offset, self.embedding_dim, self._plan_dtype
        return self._typed(
            _operators.embedding_bag(self._binding, data_of(input), offsets, weights, *form)
        )

    def _parameter_values(self) -> Sequence[Array]:
        if self.plan is None:
            raise RuntimeError(f"the weight of {self.source_name} is on another rank")
        return [self.plan.table.dequantize()]


class Embedding(Table):
    def _look_up(self, input: Tensor) -> Tensor:
        return self._run(input, None, None, pools=False)

    def forward(self, input: Tensor) -> Tensor:
        return map_nested(self._look_up, input, 0) if is_nested(input) else self._look_up(input)


class EmbeddingBag(Table):
    def _look_up(self, input: Tensor, offsets: Tensor | None, weights: Tensor | None) -> Tensor:
        return self._run(input, offsets, None if weights is None else data_of(weights), pools=True)

    def _flattened(
        self, bags: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        if bags.layout != torch.jagged or bags.lengths() is not None:
            raise ValueError("a nested input must be jagged, and have no holes")
        if weights is not None and not (
            is_nested(weights) and weights.offsets().equal(bags.offsets())
        ):
            raise ValueError("per_sample_weights must be nested as the input is")
        offsets = bags.offsets() if self.include_last_offset else bags.offsets()[:-1]
        return bags.values(), offsets, None if weights is None else weights.values()

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if is_nested(input):
            return self._look_up(*self._flattened(input, per_sample_weights))
        return self._look_up(input, offsets, per_sample_weights)
