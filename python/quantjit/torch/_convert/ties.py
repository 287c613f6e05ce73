"""Layers that share a weight, such as a language model's table and its output layer.

One of them is the leader. The plans of the others can be made from the leader's values, so that a
file needs to hold those only once.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

import quantjit as qj
from quantjit.torch._convert import plans
from quantjit.torch._convert.objects import ObjectGraph
from quantjit.torch._convert.precision import Options
from quantjit.torch._convert.survey import Layer, Part
from quantjit.torch._runtime.memory import view_of
from quantjit.torch._runtime.plans import parameter_of


def follow(
    part: Part, leader: Any, bias: Any, options: Options, isa: str | None, out_type: Any = None
) -> Any:
    """The plan of a table or a linear layer whose weight is that of a plan, or is a tensor."""
    if isinstance(leader, qj.EmbeddingBag) and part.layer.has_tables:
        return plans.bag(part, leader.table, options, isa, out_type)
    weight = leader.detach() if isinstance(leader, Tensor) else parameter_of(leader, 0)
    if isinstance(leader, qj.Linear):
        weight = weight.reshape(leader.out_features, -1)
    if part.layer.has_tables:
        return plans.bag(part, plans.table(weight, options, isa), options, isa, out_type)
    return plans.product(part.layer, weight, bias, options, isa, out_type)


def is_exact(part: Part, setting: Options) -> bool:
    return setting["format"] in (part.own_format, "float32")


class Ties:
    """Finds the leaders. A weight that stays in the model as a tensor leads all its layers."""

    def __init__(self, model: nn.Module, layers: list[Layer], folded: set[Layer]) -> None:
        graph = ObjectGraph(model, closed={id(layer.module) for layer in layers})
        self._kept = {view_of(t): (graph.name(t), t) for t in graph.of_type(Tensor)}
        self._sharing: dict[object, list[Part]] = defaultdict(list)
        for layer in layers:
            is_plain = not (layer.is_quantized or layer.is_transposed or layer in folded)
            if is_plain and layer.kind in ("embedding", "bag", "linear"):
                self._sharing[view_of(layer.module.weight)] += layer.parts

    def leaders(self, setting_of: Callable[[Part], Options]) -> dict[Part, Any]:
        """Maps each follower to the part that leads it, or to the name and values of a tensor."""
        found: dict[Part, Any] = {}
        for view, parts in self._sharing.items():
            if view in self._kept:
                found |= dict.fromkeys(parts, self._kept[view])
            elif len(parts) > 1:
                found |= _leaders_among(parts, setting_of)
        return found


def _leaders_among(parts: list[Part], setting_of: Callable[[Part], Options]) -> dict[Part, Part]:
    def can_lead(first: Part, second: Part) -> bool:
        """A layer that the user wants in another format must not get its leader's errors."""
        theirs, own = (plans.quantizer_options(setting_of(part)) for part in (first, second))
        if first.layer.has_tables and second.layer.has_tables:
            return theirs == own
        is_alike = theirs["format"].removesuffix("_inline") == own["format"]
        return is_exact(first, theirs) or (is_alike and not second.layer.has_tables)

    leaders: list[Part] = []
    found = {}
    for part in sorted(
        parts, key=lambda p: (not is_exact(p, setting_of(p)), not p.layer.has_tables)
    ):
        if leader := next((first for first in leaders if can_lead(first, part)), None):
            found[part] = leader
        else:
            leaders.append(part)
    return found
