"""Layers that share a weight, such as a language model's table and its output layer.

The first becomes the leader. The others get their plans from the leader's values, so that a file
needs to hold those only once.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit.torch import _modules, _plans
from quantjit.torch._digests import digest_of
from quantjit.torch._objects import ObjectGraph
from quantjit.torch._survey import Layer
from quantjit.torch._tensors import why_unstorable

Leader: TypeAlias = "qj.EmbeddingBag | qj.Linear | Tensor"


def follow(
    layer: Layer,
    leader: Leader,
    bias: Any,
    options: dict[str, Any],
    isa: str | None,
    out_type: str | None = None,
) -> Any:
    """The plan of a table or a linear layer whose weight is the leader's."""
    layer = replace(layer, out_type=out_type)
    if isinstance(leader, qj.EmbeddingBag) and layer.kind != "linear":
        return _plans.bag(layer, 0, leader.table, isa)
    if isinstance(leader, qj.EmbeddingBag):
        weight = leader.table.dequantize()
    elif isinstance(leader, qj.Linear):
        weight = leader._core.parameters()[0].reshape(leader.out_features, -1)
    else:
        weight = leader.detach()
    if layer.kind == "linear":
        return _plans.linear(layer, weight, bias, options, isa)
    return _plans.bag(layer, 0, qj.EmbeddingTable.quantize(weight, **options, isa=isa), isa)


def _memory_of(tensor: Tensor) -> object:
    """Equal for two tensors that are the same values in the same place."""
    if why_unstorable(tensor) or tensor.numel() == 0:
        return object()
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _format_in(options: dict[str, Any]) -> str:
    return str(options.get("format") or options["weight_type"]).removesuffix("_inline")


class Ties:
    """Remembers which weights are in the converted model already, as a plan or as a tensor."""

    def __init__(self, model: nn.Module, layers: list[Layer], isa: str | None) -> None:
        graph = ObjectGraph(model, closed={id(layer.module) for layer in layers})
        self._kept = {_memory_of(t): (graph.name(t), t) for t in graph.of_type(torch.Tensor)}
        self._plans: dict[object, list[tuple[str, Any, dict[str, Any]]]] = {}
        self._isa = isa

    def add(self, layer: Layer, plan: Callable[[], Any], options: dict[str, Any]) -> None:
        self._plans.setdefault(_memory_of(layer.module.weight), []).append(
            (layer.name, plan, options)
        )

    def _leader(self, layer: Layer, options: dict[str, Any]) -> tuple[str, Leader] | None:
        memory = _memory_of(layer.module.weight)
        if memory in self._kept:
            return self._kept[memory]
        # A layer that the user wants in another format must not get its leader's errors.
        for name, plan, theirs in self._plans.get(memory, []):
            if theirs == options or (
                layer.kind == "linear" and _format_in(theirs) == _format_in(options)
            ):
                return name, plan()
        return None

    def plan_for(self, layer: Layer, options: dict[str, Any]) -> tuple[Any, _modules.Tie] | None:
        if (found := self._leader(layer, options)) is None:
            return None
        name, leader = found
        bias = _plans.bias_of(layer.module) if layer.kind == "linear" else None
        plan = follow(layer, leader, bias, options, self._isa)
        return plan, _modules.Tie(name, digest_of(leader), options)
