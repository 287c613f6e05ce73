"""quantjit's operators in `torch.library`, which the compiler, the exporter and the profiler see.

An eager call skips them, since the dispatcher would cost more than a small layer does. An operator
gets its plan as a key: a tensor of one integer, which is valid in this process only.
"""

import re
import secrets
import threading
import weakref
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import profiler

import quantjit as qj
from quantjit._arrays import Array
from quantjit.torch._inductor import call_directly
from quantjit.torch._pickling import portable

CALL_ERRORS = (IndexError, ValueError, TypeError)
Result = tuple[Sequence[Any], torch.dtype]  # A shape and a type.


def tensor_of(array: Array | Tensor) -> Tensor:
    """A plan on a GPU returns a tensor already."""
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.kind == "f":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def is_watched() -> bool:
    """Whether something would miss a call that bypasses the dispatcher."""
    return bool(torch.compiler.is_compiling() or profiler._is_profiler_enabled)


class Target:
    """What a key stands for. `source` is a plan, or a function that makes one when it is needed."""

    def __init__(
        self, source: Any, skipped: Array | None, name: str, features: Sequence[str]
    ) -> None:
        self.source, self.skipped, self.name = source, skipped, name
        self.features = features  # The one that each table of a collection reads.
        self.parameters: dict[tuple[int, torch.dtype], Tensor] = {}  # Those that a graph has read.

    @cached_property
    def plan(self) -> Any:
        return self.source if hasattr(self.source, "_core") else self.source()


class _KeyMemory(np.ndarray[Any, Any]):
    """The memory of a key. Through it, an exported program that holds the key holds the plan."""

    target: Target


_targets: "weakref.WeakValueDictionary[int, Target]" = weakref.WeakValueDictionary()


class Binding:
    """Ties a plan to its key."""

    def __init__(
        self,
        source: Any,
        skipped: Array | None = None,
        name: str = "",
        features: Sequence[str] = (),
    ) -> None:
        number = secrets.randbits(63)  # So that another process's key finds nothing.
        memory = np.array([number], np.int64).view(_KeyMemory)
        self.target = memory.target = _targets[number] = Target(source, skipped, name, features)
        self.key = torch.from_numpy(memory)

    def replace_plan(self, plan: Any) -> None:
        self.target.source = self.target.plan = plan
        self.target.parameters.clear()

    def moved(self, source: Any) -> "Binding":
        """A new key for the plan on another device. Graphs that hold the old key keep working."""
        target = self.target
        return Binding(source, target.skipped, target.name, target.features)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Binding":
        target = self.target
        return Binding(target.source, deepcopy(target.skipped, memo), target.name, target.features)

    def __reduce__(self) -> tuple[Any, ...]:
        target = self.target
        return Binding, (portable(target.source), target.skipped, target.name, target.features)


def _target_of(key: Tensor) -> Target:
    if (target := _targets.get(key.item())) is None:
        raise RuntimeError(
            "this program's quantjit layers belong to another process; "
            "pickle the converted model, or use quantjit.torch.export_onnx"
        )
    return target


class _Export(threading.local):
    # While export_onnx traces a model, this makes each operator's node.
    add_node: Callable[..., Tensor] | None = None


export = _Export()
_library = torch.library.Library("quantjit", "DEF")


class Operator:
    """`describe` is the shape function, and `compute` gets the key's target in place of the key."""

    def __init__(
        self, schema: str, describe: Callable[..., Result], compute: Callable[..., Array | Tensor]
    ) -> None:
        self.name, self._describe, self._compute = schema.partition("(")[0], describe, compute
        _library.define(f"{schema} -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
        for backend in ("CPU", "CUDA"):
            _library.impl(self.name, self._run, backend)
        torch.library.register_fake(f"quantjit::{self.name}", self._fake, lib=_library)
        self._dispatch = getattr(torch.ops.quantjit, self.name).default
        self._dispatch.direct = self._run_compiled

    def _run_compiled(self, *arguments: Any) -> Tensor:
        return (self._dispatch if profiler._is_profiler_enabled else self._run)(*arguments)

    def _run(self, key: Tensor, *arguments: Any) -> Tensor:
        target = _target_of(key)
        try:
            result = self._compute(target, *arguments)
        except CALL_ERRORS as error:
            name_in(error, target.name)
            raise
        return tensor_of(result)

    def _fake(self, key: Tensor, *arguments: Any) -> Tensor:
        call_directly(self._dispatch)  # Inductor is slow to import, so this waits for a trace.
        shape, dtype = self._describe(*arguments)
        device = arguments[0].device if isinstance(arguments[0], Tensor) else key.device
        return key.new_empty(shape, dtype=dtype, device=device)

    def __call__(self, binding: Binding, *arguments: Any) -> Tensor:
        if not torch.compiler.is_dynamo_compiling() and export.add_node is not None:
            return export.add_node(
                self.name, binding.target, arguments, *self._describe(*arguments)
            )
        return self._dispatch(binding.key, *arguments)


def name_in(error: Exception, layer: str) -> None:
    """Puts the layer's name in front of the message, once."""
    if layer and type(error) in CALL_ERRORS and not str(error).startswith(f"{layer}: "):
        error.args = (f"{layer}: {error}",)


def naming_features(error: Exception, names: Sequence[str]) -> Exception:
    """Rewrites "table 3" in an error as the name of the feature, which is what users know."""
    # With a single table the message names none, and starts with "bag".
    pattern = r"(?:^|(?<=: ))(?:table (\d+)(?:, )?|(?=bag \d))"
    return type(error)(
        re.sub(pattern, lambda m: f"feature {names[int(m[1] or 0)]}, ", str(error), count=1)
    )


def _require_size(x: Tensor, axis: int, size: int) -> None:
    if x.dim() == 0 or x.shape[axis] != size:
        raise ValueError(
            f"the input has the shape {tuple(x.shape)}, but axis {axis} must be {size}"
        )


def _linear_result(x: Tensor, _: Any, __: Any, sizes: list[int], dtype: torch.dtype) -> Result:
    _require_size(x, -1, sizes[0])
    return [*x.shape[:-1], sizes[1]], dtype


def _linear(target: Target, x: Tensor, x0: Tensor | None, added: Tensor, *_: Any) -> Array:
    result: Array = target.plan(x) if x0 is None else target.plan.cross(x, x0, added)
    return result


def _bag_result(
    indices: Tensor,
    offsets: Tensor | None,
    _: Any,
    pools: bool,
    has_end: bool,
    dim: int,
    dtype: torch.dtype,
) -> Result:
    if not pools:
        return [*indices.shape, dim], dtype
    return [indices.shape[0] if offsets is None else offsets.shape[0] - int(has_end), dim], dtype


def _bag(target: Target, indices: Tensor, offsets: Any, weights: Any, *_: Any) -> Array:
    result: Array = target.plan(indices, offsets, weights, skipped=target.skipped)
    return result


def _collection_result(
    _: Any, lengths: Tensor, __: Any, keys: int, ___: Any, dim: int, dtype: torch.dtype
) -> Result:
    return [lengths.shape[0] // keys, dim], dtype


def _collection(
    target: Target,
    values: Tensor,
    lengths: Tensor,
    weights: Any,
    keys: int,
    order: list[int],
    *_: Any,
) -> Array:
    if order != list(range(keys)):
        rows = lengths.view(keys, -1)
        sizes = rows.sum(1).tolist()
        if min(sizes) < 0 or sum(sizes) != len(values):
            raise ValueError(f"the lengths do not add up to the {len(values)} values")
        value_parts, lengths = values.split(sizes), rows[order].flatten()
        values = torch.cat([value_parts[key] for key in order])
        if weights is not None:
            weight_parts = weights.split(sizes)
            weights = torch.cat([weight_parts[key] for key in order])
    try:
        return _bag(target, values, lengths, weights)
    except (IndexError, ValueError) as error:
        raise naming_features(error, target.features) from None


def _conv_result(x: Tensor, outputs: int, overhang: list[int], stride: list[int]) -> Result:
    """`overhang` is how much longer the filter is than the padding, in each direction."""
    sizes = [(x.shape[1 + axis] - overhang[axis]) // stride[axis] + 1 for axis in (0, 1)]
    return [x.shape[0], *sizes, outputs], torch.float32


def _interaction_result(first: Tensor, others: Tensor, features: int) -> Result:
    _require_size(others, 1, features - 1)
    return [first.shape[0], first.shape[1] + features * (features - 1) // 2], torch.float32


def _apply(target: Target, x: Tensor, *_: Any) -> Array:
    result: Array = target.plan(x)
    return result


def _parameter(target: Target, position: int, shape: list[int], dtype: torch.dtype) -> Tensor:
    if target.source is None:
        raise RuntimeError(f"this process lacks the parameters of {target.name}")
    if (values := target.parameters.get((position, dtype))) is None:
        table = getattr(target.plan, "table", None)
        array = target.plan._core.parameters()[position] if table is None else table.dequantize()
        values = torch.from_numpy(array).reshape(shape)
        if isinstance(table, qj.LiveTable):
            return values.to(dtype)
        values = target.parameters[position, dtype] = values.to(dtype, copy=True)
    # The compiler may reuse a result's memory. This clone is made only if it does write there.
    return torch._lazy_clone(values)


parameter = Operator(
    "parameter(Tensor key, int position, int[] shape, ScalarType dtype)",
    lambda _, shape, dtype: (shape, dtype),
    _parameter,
)
linear = Operator(
    "linear(Tensor key, Tensor input, Tensor? x0, Tensor? x, int[] sizes, ScalarType dtype)",
    _linear_result,
    _linear,
)
embedding_bag = Operator(
    "embedding_bag(Tensor key, Tensor indices, Tensor? offsets, Tensor? weights, bool pools, "
    "bool has_end, int dim, ScalarType dtype)",
    _bag_result,
    _bag,
)
embedding_bag_collection = Operator(
    "embedding_bag_collection(Tensor key, Tensor values, Tensor lengths, Tensor? weights, "
    "int keys, int[] order, int dim, ScalarType dtype)",
    _collection_result,
    _collection,
)
conv2d = Operator(
    "conv2d(Tensor key, Tensor input, int outputs, int[] overhang, int[] stride)",
    _conv_result,
    _apply,
)
batch_norm = Operator("batch_norm(Tensor key, Tensor input)", lambda x: (x.shape, x.dtype), _apply)
dot_interaction = Operator(
    "dot_interaction(Tensor key, Tensor first, Tensor others, int features)",
    _interaction_result,
    lambda target, first, others, _: target.plan(others, first=first),
)
