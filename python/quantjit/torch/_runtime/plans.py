"""Reads plans, and derives new plans from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import quantjit as qj
from quantjit import _core, _cuda
from quantjit._arrays import Array

_OPTION_STRUCTS = {
    qj.EmbeddingBag: "EmbeddingBagOptions",
    qj.Linear: "LinearOptions",
    qj.Conv2d: "Conv2dOptions",
    qj.BatchNorm: "BatchNormOptions",
    qj.DotInteraction: "DotInteractionOptions",
}
# Where a plan runs does not affect its results, and a row map is data.
_OPTION_NAMES = {
    kind: [
        n for n in _core.descriptions()[struct] if not n.startswith(("isa", "device", "row_map"))
    ]
    for kind, struct in _OPTION_STRUCTS.items()
}


def options_of(plan: Any) -> dict[str, Any]:
    """Every option that affects the plan's results."""
    return {name: plan._core.option(name) for name in _OPTION_NAMES[type(plan)]}


def _all_options(plan: Any) -> dict[str, Any]:
    isa = plan.isa if plan.device == "cpu" else None
    return options_of(plan) | _cuda.fields(plan.device) | {"isa": isa}


def out_type_of(plan: Any) -> str:
    if isinstance(plan, qj.EmbeddingBagCollection):
        plan = plan.bags[0]
    options = options_of(plan)
    return str(options.get("out_type") or options.get("type") or "float32")


def parameter_of(plan: Any, position: int) -> Array:
    """The values of a plan's weight, bias, running mean or running variance, in that order."""
    if isinstance(plan, qj.EmbeddingBag):
        return plan.table.dequantize()
    if position == 1 and not isinstance(plan, qj.BatchNorm):
        return plan.bias if isinstance(plan, Unfolding) else plan._core.bias()
    values: Array = (plan() if isinstance(plan, Unfolding) else plan)._core.parameters()[position]
    return values


def bag_like(table: qj.EmbeddingTable, row_map: Any, options: dict[str, Any]) -> qj.EmbeddingBag:
    core = _core.Bag.create(table._core, row_map if len(row_map) else None, **options)
    return qj.EmbeddingBag._of(core)


def _product_like(plan: Any, divisors: Array, bias: Array, options: dict[str, Any]) -> Any:
    """A linear layer or a convolution like `plan`, with each output's weights divided."""

    def divided(values: Array) -> Array:
        return (values.reshape(len(bias), -1) / divisors[:, None]).astype(np.float32)

    if isinstance(plan, qj.Conv2d):
        weight = divided(plan._core.parameters()[0]).reshape(len(bias), -1, *plan._core.shape[2:])
        return qj.Conv2d._of(_core.Conv.create(weight, bias, **options))
    if plan.weight_type.startswith("int"):
        codes, scales, zero_points = plan._core.codes()
        arrays = codes.reshape(len(bias), -1), divided(scales), zero_points.astype(np.int32), bias
        return qj.Linear._of(_core.Linear.from_quantized(*arrays, **options))
    if (divisors != 1).any():  # The quotients would be rounded a second time.
        options = options | {"weight_type": "float32"}
    return qj.Linear._of(_core.Linear.create(divided(plan._core.parameters()[0]), bias, **options))


def widened(plan: Any) -> Any:
    """The same plan with results in float32."""
    if isinstance(plan, Unfolding):
        return Unfolding(widened(plan.folded), plan.norm, plan.bias)
    if out_type_of(plan) == "float32":
        return plan
    if isinstance(plan, qj.BatchNorm):
        weight, bias, mean, variance = plan._core.parameters()
        statistics = _core.NormParameters(mean, variance, weight, bias)
        options = _all_options(plan) | {"type": "float32"}
        return qj.BatchNorm._of(_core.BatchNorm.create(statistics, **options))
    options = _all_options(plan) | {"out_type": "float32"}
    if isinstance(plan, qj.EmbeddingBag):
        return bag_like(plan.table, plan._core.row_map, options)
    return _product_like(plan, np.ones(plan.out_features), plan._core.bias(), options)


def norm_scales(norm: qj.BatchNorm) -> Array:
    """What a batch norm multiplies each channel by."""
    weight, _, _, variance = (part.astype(np.float64) for part in norm._core.parameters())
    with np.errstate(all="ignore"):
        scales: Array = weight / np.sqrt(variance + norm._core.option("eps"))
    return scales


@dataclass(frozen=True)
class Unfolding:
    """Makes a layer's own plan from the plan that has `norm` folded in. `bias` is the layer's."""

    folded: Any
    norm: qj.BatchNorm
    bias: Array

    def __call__(self) -> Any:
        options = _all_options(self.folded)
        return _product_like(self.folded, norm_scales(self.norm), self.bias, options)
