"""Builds a plan for each layer, and puts them into a copy of the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import nn

import quantjit as qj
from quantjit.torch import _assembly, _folded, _layers, _modules, _plans, _torchrec
from quantjit.torch._compare import call
from quantjit.torch._folding import find_folds
from quantjit.torch._precision import Precision, Setting
from quantjit.torch._reference import LookupOptions, taking_any_ids
from quantjit.torch._survey import Layer, Survey, obstacle
from quantjit.torch._tensors import dtype_name
from quantjit.torch._ties import Ties

# A layer can lead the later ones that share its weight, and a batch norm waits for its layer.
_BUILD_ORDER = {"linear": 1, "conv": 1, "norm": 2}


def _lookup_options(precision: Precision, usual: dict[str, Any], layer: Layer) -> LookupOptions:
    names = [[table] for table in layer.tables] if layer.kind == "collection" else [layer.names]
    if layer.kind == "sequences":
        names *= len(_torchrec.table_configs(layer.module))
    return {i: usual | precision.for_lookups(n) for i, n in enumerate(names)}


@dataclass
class Builder:
    precision: Precision
    placement: _assembly.Placement
    ties: Ties
    isa: str | None
    lookups: dict[str, Any]  # For the tables whose precision does not say.

    def _table_options(self, layer: Layer) -> list[dict[str, Any]]:
        if layer.kind == "sequences":
            return [{} for _ in _torchrec.table_configs(layer.module)]
        weights = [t for t in layer.module.parameters() if t.is_floating_point()]
        dtype = dtype_name(weights[0].dtype) if weights else "float32"
        if layer.kind != "collection":
            return [self.precision.for_table(layer.names, layer.module.embedding_dim, dtype)]
        tables = zip(layer.tables, _torchrec.table_configs(layer.module), strict=True)
        return [self.precision.for_table([name], c.embedding_dim, dtype) for name, c in tables]

    def _tables(self, layer: Layer) -> _modules.Converted:
        # Other ranks' tables get their options too, so that a bad precision fails on every rank.
        options = self._table_options(layer)
        layer.lookups = _lookup_options(self.precision, self.lookups, layer)
        self.placement.formats.update(zip(layer.tables, map(str, options), strict=False))

        def make_bag(i: int) -> qj.EmbeddingBag:
            return _plans.bag(layer, i, _plans.table(layer, i, options[i], self.isa), self.isa)

        may_tie = layer.kind in ("embedding", "bag") and not _modules.is_quantized(layer.module)
        is_whole = self.placement.group is None
        if may_tie and is_whole and (tied := self.ties.plan_for(layer, options[0])):
            plan, tie = tied
            module = _assembly.table_module(layer, self.placement, lambda _: plan)
            module.tie = tie
            return module
        module = _assembly.table_module(layer, self.placement, make_bag)
        if may_tie:
            # Another rank's table is quantized here too, if a linear layer shares its weight.
            self.ties.add(layer, lambda: module.plan or make_bag(0), options[0])
        return module

    def _product(self, layer: Layer, weight: Any, bias: Any) -> Any:
        if layer.kind == "conv":
            self.precision.require_float32(layer.names)
            return _plans.conv(layer.module, weight, bias, self.isa)
        return _plans.linear(layer, weight, bias, self.precision.for_linear(layer.names), self.isa)

    def _linear(self, layer: Layer) -> _modules.Converted:
        source, options = layer.module, self.precision.for_linear(layer.names)
        if _modules.is_quantized(source):
            return _layers.Linear(source, _plans.quantized_linear(layer, options, self.isa))
        if layer.is_transposed:
            weight = _plans.weight_of(source).T
            return _layers.TransposedLinear(
                source, self._product(layer, weight, _plans.bias_of(source))
            )
        plan, tie = self.ties.plan_for(layer, options) or (None, None)
        if plan is None:
            plan = self._product(layer, _plans.weight_of(source), _plans.bias_of(source))
            self.ties.add(layer, lambda: plan, options)
        module = _layers.Linear(source, plan)
        module.tie = tie
        return module

    def _fold(self, layer: Layer, norm: Layer) -> dict[int, nn.Module]:
        """Both new modules, or none if the batch norm cannot be folded after all."""
        try:
            self.precision.require_float32(norm.names)
            folded = _folded.FoldedBatchNorm(norm.module, *_plans.batch_norms(norm, self.isa))
            weight, bias = _plans.weight_of(layer.module), _plans.bias_of(layer.module)
            plan = self._product(layer, *_plans.folded(weight, bias, norm.module))
        except (ValueError, TypeError):
            return {}  # Each then meets its own error, if it has one, when it is built alone.
        own_bias = (
            np.zeros(len(weight), np.float32) if bias is None else bias.float().numpy().copy()
        )
        module = _folded.FOLDED_LAYERS[layer.kind](layer.module, plan, folded, own_bias)
        return (
            {id(layer.module): module, id(norm.module): folded}
            if _folded.can_unfold(folded)
            else {}
        )

    def _build(self, layer: Layer) -> nn.Module:
        source = layer.module
        if layer.kind == "linear":
            return self._linear(layer)
        if layer.kind == "conv":
            return _layers.Conv2d(
                source, self._product(layer, _plans.weight_of(source), _plans.bias_of(source))
            )
        if layer.kind == "norm":
            self.precision.require_float32(layer.names)
            return _layers.BatchNorm(source, *_plans.batch_norms(layer, self.isa))
        return self._tables(layer)

    def _must_succeed(self, layer: Layer) -> bool:
        """Whether a failure to convert is an error, rather than a reason to leave the layer.

        It is if the user named the layer in full, or if other ranks rely on its tables.
        """
        is_sharded = bool(layer.tables) and self.placement.group is not None
        return is_sharded or self.precision.names_in_full([*layer.names, *layer.tables])

    def build_all(
        self, layers: list[Layer], folds: Mapping[str, Layer], left: dict[str, str]
    ) -> dict[int, nn.Module]:
        """Returns the new modules by the id of the old, and adds to `left` those that failed."""
        built: dict[int, nn.Module] = {}
        for layer in sorted(layers, key=lambda layer: _BUILD_ORDER.get(layer.kind, 0)):
            if layer.name in folds:
                built |= self._fold(layer, folds[layer.name])
            if id(layer.module) in built:
                continue
            try:
                built[id(layer.module)] = self._build(layer)
            except (ValueError, TypeError) as error:
                if self._must_succeed(layer):
                    raise type(error)(f"{layer.name or 'the model'}: {error}") from None
                left[layer.name] = str(error)
        return built


def _reason_to_leave(layer: Layer, precision: Precision) -> str | None:
    # A collection is one call, so it is converted whole or not at all.
    is_collection = layer.kind == "collection"
    parts = [[table] for table in layer.tables] if is_collection else [layer.names]
    if any(precision.leaves_alone(names) for names in parts):
        return "its precision is None"
    return obstacle(layer)


@dataclass
class Conversion:
    """All that is the same when one model is converted with several precisions."""

    survey: Survey
    lookups: dict[str, Any]
    isa: str | None
    example_inputs: Any
    fold_batch_norms: bool

    def precision(self, settings: Mapping[str, Setting] | None) -> Precision:
        names = [name for layer in self.survey.layers for name in (*layer.names, *layer.tables)]
        return Precision(settings, [*names, *self.survey.others])

    def taking_any_ids(self, copy: nn.Module, precision: Precision) -> nn.Module:
        """Prepares a float copy for the example, which is meant for the converted model."""
        layers = (x for x in self.survey.layers if not _reason_to_leave(x, precision))
        return taking_any_ids(copy, layers, partial(_lookup_options, precision, self.lookups))

    def _run_example(self, precision: Precision, copy: nn.Module) -> Any:
        return call(self.taking_any_ids(copy, precision), self.example_inputs)

    def run(
        self, settings: Mapping[str, Setting] | None, group: Any = None
    ) -> tuple[nn.Module, _assembly.Placement]:
        survey, precision = self.survey, self.precision(settings)
        left = {x.name: why for x in survey.layers if (why := _reason_to_leave(x, precision))}
        layers = [layer for layer in survey.layers if layer.name not in left]
        run_example = None if self.example_inputs is None else partial(self._run_example, precision)
        placement = _assembly.Placement.balanced(layers, group)
        builder = Builder(
            precision, placement, Ties(survey.model, layers, self.isa), self.isa, self.lookups
        )
        folds = find_folds(survey, layers, run_example) if self.fold_batch_norms else {}
        converted = _assembly.assemble(
            survey, builder.build_all(layers, folds, left), left, self.isa
        )
        _assembly.warn_of_other_tables(converted, layers, self.lookups)
        return converted, placement
