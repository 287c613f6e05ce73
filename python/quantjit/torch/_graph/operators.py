"""quantjit's operators: for each, the shape of its result and the call of its plan."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import quantjit as qj
from quantjit._arrays import Array
from quantjit.torch._graph.dispatch import RANDOM, Operator, Result
from quantjit.torch._runtime.binding import Binding, Target, target_of
from quantjit.torch._runtime.plans import parameter_of
from quantjit.torch._runtime.private import clone_on_write


def naming_features(error: Exception, names: Sequence[str]) -> Exception:
    """Rewrites "table 3" in an error as the name of the feature, which is what users know."""
    # With a single table the message names none, and starts with "bag".
    pattern = r"(?:^|(?<=: ))(?:table (\d+)(?:, )?|(?=bag \d))"
    return type(error)(
        re.sub(pattern, lambda m: f"feature {names[int(m[1] or 0)]}, ", str(error), count=1)
    )


def require_size(x: Tensor, axis: int, size: int) -> None:
    if x.dim() == 0 or x.shape[axis] != size:
        raise ValueError(
            f"the input has the shape {tuple(x.shape)}, but axis {axis} must be {size}"
        )


def _linear_result(x: Tensor, _: Any, __: Any, sizes: list[int], dtype: torch.dtype) -> Result:
    require_size(x, -1, sizes[0])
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
    order: list[int] | None,
    *_: Any,
) -> Array:
    if order is not None and order != list(range(keys)):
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
    require_size(others, 1, features - 1)
    return [first.shape[0], first.shape[1] + features * (features - 1) // 2], torch.float32


def _apply(target: Target, x: Tensor, *_: Any) -> Array:
    result: Array = target.plan(x)
    return result


def _parameter(target: Target, position: int, shape: list[int], dtype: torch.dtype) -> Tensor:
    if target.source is None:
        raise RuntimeError(f"the weight of {target.name} is on another rank")
    return torch.from_numpy(parameter_of(target.source, position)).view(shape).to(dtype)


@torch.library.custom_op("quantjit::varying", mutates_args=(), tags=[RANDOM])
def _varying(key: Tensor) -> Tensor:
    """A copy of the key that no compiler takes for a constant."""
    return key.clone()


_varying.register_fake(torch.empty_like)


class _Parameter(Operator):
    """A graph reads a parameter in each call, so the values are kept unless they may change."""

    def _call_in_graph(self, binding: Binding, arguments: Sequence[Any]) -> Tensor:
        # If this operator itself were marked as random, a compiler could not drop an unused call.
        key = _varying(binding.key) if binding.reads_table else binding.key
        result: Tensor = self.dispatch(key, *arguments)
        return result

    def _kernel(self, key: Tensor, *arguments: Any) -> Tensor:
        target, (position, _, dtype) = target_of(key), arguments
        if isinstance(getattr(target.source, "table", None), qj.LiveTable):
            return self.run(target, *arguments)
        if (position, dtype) not in target.parameters:
            target.parameters[position, dtype] = self.run(target, *arguments).clone()
        # The compiler may reuse a result's memory. This clone is made only if it does write there.
        return clone_on_write(target.parameters[position, dtype])


parameter = _Parameter(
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
    reads_tables=True,
)
embedding_bag_collection = Operator(
    "embedding_bag_collection(Tensor key, Tensor values, Tensor lengths, Tensor? weights, "
    "int keys, int[]? order, int dim, ScalarType dtype)",
    _collection_result,
    _collection,
    reads_tables=True,
)
conv2d = Operator(
    "conv2d(Tensor key, Tensor input, int outputs, int[] overhang, int[] stride)",
    _conv_result,
    _apply,
)
# It marks `result` as depending on `input`, for results that were not computed by an operator here.
depending = Operator(
    "depending(Tensor key, Tensor result, Tensor input)",
    lambda result, _: (result.shape, result.dtype),
    lambda _, result, __: result.clone(),
)
batch_norm = Operator("batch_norm(Tensor key, Tensor input)", lambda x: (x.shape, x.dtype), _apply)
dot_interaction = Operator(
    "dot_interaction(Tensor key, Tensor first, Tensor others, int features)",
    _interaction_result,
    lambda target, first, others, _: target.plan(others, first=first),
)
