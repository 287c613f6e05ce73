"""Converts a PyTorch model: builds a plan for each layer, and puts them into a copy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

import quantjit as qj
from quantjit import _options
from quantjit.torch import _assembly, _modules, _plans, _torchrec
from quantjit.torch._compare import call
from quantjit.torch._folding import find_folds
from quantjit.torch._precision import Precision, Setting
from quantjit.torch._survey import Layer, Survey, obstacle


@dataclass
class _Builder:
    precision: Precision
    placement: _assembly.Placement
    isa: str | None

    def _table_options(self, layer: Layer) -> list[dict[str, Any]]:
        if layer.kind != "collection":
            return [self.precision.for_table(layer.names, layer.module.embedding_dim)]
        tables = zip(layer.tables, _torchrec.table_configs(layer.module), strict=True)
        return [self.precision.for_table([name], config.embedding_dim) for name, config in tables]

    def _tables(self, layer: Layer) -> nn.Module:
        # Other ranks' tables get their options too, so that a bad precision fails on every rank.
        options = self._table_options(layer)

        def make_bag(position: int) -> qj.EmbeddingBag:
            if layer.kind == "collection":
                return _plans.collection_bag(layer, position, options[position], self.isa)
            return _plans.bag(layer, options[position], self.isa)

        return _assembly.table_module(layer, self.placement, make_bag)

    def build(self, layer: Layer, norm: nn.Module | None) -> nn.Module:
        if layer.kind in ("conv", "norm"):
            self.precision.require_float32(layer.names)
        if layer.kind == "linear":
            options = self.precision.for_linear(layer.names)
            plan = _plans.linear(layer, norm, _assembly.takes_relu(layer), options, self.isa)
            return _modules.Linear(layer.module, plan)
        if layer.kind == "conv":
            return _modules.Conv2d(layer.module, _plans.conv(layer, norm, self.isa))
        if layer.kind == "norm":
            plans = [_plans.batch_norm(layer, axis, self.isa) for axis in (1, -1)]
            return _modules.BatchNorm(layer.module, *plans)
        return self._tables(layer)

    def must_succeed(self, layer: Layer) -> bool:
        """Whether a failure to convert is an error, rather than a reason to leave the layer.

        It is if the user chose the layer's format, or if other ranks rely on its tables.
        """
        is_sharded = bool(layer.tables) and self.placement.group is not None
        names = [*layer.names, *layer.tables]
        return is_sharded or self.precision.is_set(names, layer.kind == "linear")

    def build_all(
        self, layers: list[Layer], folds: Mapping[str, Layer], left: dict[str, str]
    ) -> dict[int, nn.Module]:
        """Returns the new modules by the id of the old, and adds to `left` those that failed."""
        built: dict[int, nn.Module] = {}
        for layer in sorted(layers, key=lambda layer: layer.kind == "norm"):
            if id(layer.module) in built:
                continue
            norm = folds[layer.name].module if layer.name in folds else None
            try:
                built[id(layer.module)] = self.build(layer, norm)
            except (ValueError, TypeError) as error:
                if self.must_succeed(layer):
                    raise type(error)(f"{layer.name or 'the model'}: {error}") from None
                left[layer.name] = str(error)
                continue
            if norm is not None:
                built[id(norm)] = _modules.FoldedBatchNorm(norm)
        return built


def _reason_to_leave(layer: Layer, precision: Precision) -> str | None:
    # A collection is one call, so it is converted whole or not at all.
    is_collection = layer.kind == "collection"
    parts = [[table] for table in layer.tables] if is_collection else [layer.names]
    if any(precision.leaves_alone(names) for names in parts):
        return "its precision is None"
    return obstacle(layer)


def convert(
    model: nn.Module,
    *,
    precision: Mapping[str, Setting] | None = None,
    example_inputs: Any = None,
    fold_batch_norms: bool = True,
    process_group: Any = None,
    isa: str | None = None,
) -> nn.Module:
    """Returns a copy for inference, with tables, linear layers, convolutions and batch norms on
    quantjit. `model` is not changed, and `unconverted` lists what stayed on PyTorch.

    Args:
        precision: Maps names of modules, or patterns with `*`, to a format such as "int4"; to a
            dict of "format" and other options of `Linear` or `EmbeddingTable.quantize`; or to None,
            which leaves them alone. Tables and linear layers pass over each other's options, so
            `{"*": {"int8_mode": "fast"}}` suits any model. The default is "int8".
            Layers that are already quantized keep their bytes, and convolutions stay float32.
            "int8_inline" is for tables with a dim of 32 or more. Other layers that its pattern
            covers get "int8", but one that is named in full is an error.
        example_inputs: A tensor, a tuple of arguments or a dict of them. With it, a BatchNorm1d
            that gets matrices can be folded into its linear layer.
        fold_batch_norms: Folds those that a trace of `forward` proves safe. Turn it off to call
            parts of the model on their own.
        process_group: One with the gloo backend, over which the tables are then sharded. Every
            rank converts, and later calls, the same model. Other ranks' tables are never read.
        isa: One of `quantjit.available_isas()`; the fastest by default.
    """
    if isa is not None:
        _options.choice(isa, qj.available_isas(), "isa")
    survey = Survey(model)
    names = [name for layer in survey.layers for name in (*layer.names, *layer.tables)]
    settings = Precision(precision, [*names, *survey.others])
    left = {x.name: reason for x in survey.layers if (reason := _reason_to_leave(x, settings))}
    layers = [layer for layer in survey.layers if layer.name not in left]
    run_example = None if example_inputs is None else lambda copy: call(copy, example_inputs)
    builder = _Builder(settings, _assembly.Placement.balanced(layers, process_group), isa)
    folds = find_folds(survey, layers, run_example) if fold_batch_norms else {}
    built = builder.build_all(layers, folds, left)
    return _assembly.assemble(survey, built, left, builder.placement)
