"""Runs copies of a model on an example, without a trace in the model or in the process."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from quantjit.torch._convert import plans
from quantjit.torch._convert.assembly import table_module
from quantjit.torch._convert.copying import copy_model
from quantjit.torch._convert.precision import Options
from quantjit.torch._convert.survey import Layer, Part, Survey
from quantjit.torch._graph.dispatch import Operator, intercepting
from quantjit.torch._layers.collections import EmbeddingBagCollection
from quantjit.torch._runtime.arguments import arguments_of
from quantjit.torch._runtime.binding import Target
from quantjit.torch._sharding.tables import Placement


def run(model: nn.Module, inputs: Any) -> Any:
    """Each run gets the same random numbers, and copies of the inputs, which it may change."""
    holder = nn.Module()
    vars(holder)["inputs"] = inputs
    inputs = copy_model(holder, {}, {}).inputs
    with torch.no_grad(), torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        given, named = arguments_of(model, inputs)
        return model(*given, **named)


def _exact_tables(layer: Layer, lookups: Mapping[Part, Options]) -> nn.Module:
    is_packed = layer.is_quantized
    rows = plans.packed_tables(layer) if is_packed else list(map(plans.borrowed_table, layer.parts))
    return table_module(
        layer, Placement(), lambda p: plans.bag(p, rows[p.position], lookups[p], None)
    )


def reference(survey: Survey, lookups: Mapping[Part, Options]) -> nn.Module:
    """A copy that gives the original's results, for the ids that the converted model takes.

    The tables in `lookups` get those options, and read the original's memory without a copy.
    """
    layers = {part.layer for part in lookups if part.layer.has_tables}
    return survey.copy({id(x.module): _exact_tables(x, lookups) for x in layers}, isolates=True)


class Usage:
    """What a run asks of each layer or table of a converted model, by its name."""

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        self.rows: Counter[str] = Counter()  # Rows of input, or lookups.
        self.reads: Counter[str] = Counter()  # Reads of the whole weight.
        collections = (m for m in model.modules() if isinstance(m, EmbeddingBagCollection))
        self._columns = {
            m.source_name: list(map(m.table_name, m.column_tables)) for m in collections
        }
        with intercepting(self._count):
            self.result = run(model, inputs)

    def _count(self, operator: Operator, target: Target, arguments: Sequence[Any]) -> Any:
        first = arguments[0]
        if operator.name == "parameter":
            self.reads[target.name] += first == 0
        elif operator.name in ("top_k", "table_product"):
            self.reads[target.name] += 1
        elif operator.name == "embedding_bag_collection":
            names = self._columns[target.name]
            for name, lengths in zip(names, arguments[1].view(len(names), -1), strict=True):
                self.rows[name] += int(lengths.sum())
        else:
            is_lookup = operator.name == "embedding_bag"
            self.rows[target.name] += (first.shape if is_lookup else first.shape[:-1]).numel()
        return operator.run(target, *(x.detach() if torch.is_tensor(x) else x for x in arguments))
