"""Converts a PyTorch model: builds a plan for each layer, and puts them into a copy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

import quantjit as qj
from quantjit import _options
from quantjit._embedding import OnBadIndex
from quantjit._table import IdMapping
from quantjit.torch import _agreement, _assembly, _folded, _modules, _plans, _torchrec
from quantjit.torch._compare import call
from quantjit.torch._folding import find_folds
from quantjit.torch._precision import Precision, Setting, chosen_lookups
from quantjit.torch._survey import Layer, Survey, obstacle
from quantjit.torch._tensors import dtype_name
from quantjit.torch._ties import Ties

# A layer can lead the later ones that share its weight, and a batch norm waits for its layer.
_BUILD_ORDER = {"linear": 1, "conv": 1, "norm": 2}


@dataclass
class _Builder:
    precision: Precision
    placement: _assembly.Placement
    ties: Ties
    isa: str | None
    lookups: dict[str, Any]  # For the tables whose precision does not say.

    def _lookup_options(self, layer: Layer) -> dict[int, dict[str, Any]]:
        names = [[table] for table in layer.tables] if layer.kind == "collection" else [layer.names]
        if layer.kind == "sequences":
            names *= len(_torchrec.table_configs(layer.module))
        return {i: self.lookups | self.precision.for_lookups(n) for i, n in enumerate(names)}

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
        layer.lookups = self._lookup_options(layer)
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
            return _modules.Linear(source, _plans.quantized_linear(layer, options, self.isa))
        plan, tie = self.ties.plan_for(layer, options) or (None, None)
        if plan is None:
            plan = self._product(layer, _plans.weight_of(source), _plans.bias_of(source))
            self.ties.add(layer, lambda: plan, options)
        module = _modules.Linear(source, plan)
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
            return _modules.Conv2d(
                source, self._product(layer, _plans.weight_of(source), _plans.bias_of(source))
            )
        if layer.kind == "norm":
            self.precision.require_float32(layer.names)
            return _modules.BatchNorm(source, *_plans.batch_norms(layer, self.isa))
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


def convert(
    model: nn.Module,
    *,
    precision: Mapping[str, Setting] | None = None,
    example_inputs: Any = None,
    fold_batch_norms: bool = True,
    process_group: Any = None,
    isa: str | None = None,
    on_bad_index: OnBadIndex = "fail",
    ids: IdMapping = "rows",
) -> nn.Module:
    """Returns a copy for inference, with tables, linear layers, convolutions and batch norms on
    quantjit. `model` is not changed, and `unconverted` lists what stayed on PyTorch.

    Args:
        precision: Maps names of modules, or patterns with `*`, to a format such as "int4"; to a
            dict of "format" and other options of `Linear` or `EmbeddingTable.quantize`; or to None,
            which leaves them alone. Only the closest entry counts for a layer. Tables and linear
            layers pass over each other's options, as in `{"*": {"int8_mode": "fast"}}`. The default
            is "int8", except that a table keeps its type if "int8" would make it larger. Layers
            that are already quantized keep their bytes, and convolutions stay float32.
            "int8_inline" is for tables with a dim of 32 or more; other layers that its pattern
            covers get the default. A layer that cannot take its format is left as it is, unless it
            is named in full, which is an error.
        example_inputs: A tensor, a tuple of arguments or a dict of them. With it, a BatchNorm1d
            that gets matrices can be folded into its linear layer.
        fold_batch_norms: Folds a batch norm into the layer before it, where a trace of `forward`
            shows no other use of that layer's output.
        process_group: One with the gloo backend, over which the tables are then sharded. Every
            rank converts, and later calls, the same model; `convert` waits for the others, and
            checks that. Other ranks' tables are never read.
        isa: One of `quantjit.available_isas()`; the fastest by default.
        on_bad_index: With "skip", an index out of range adds nothing, and `skipped` counts it.
        ids: With "modulo", tables take any 64-bit id modulo their rows. A dict in `precision` may
            set this or `on_bad_index` for some tables.
    """
    with _agreement.setting_up(process_group) as agreement:
        if isa is not None:
            _options.choice(isa, qj.available_isas(), "isa")
        survey = Survey(model)
        names = [name for layer in survey.layers for name in (*layer.names, *layer.tables)]
        settings = Precision(precision, [*names, *survey.others])
        left = {x.name: why for x in survey.layers if (why := _reason_to_leave(x, settings))}
        layers = [layer for layer in survey.layers if layer.name not in left]
        run_example = None if example_inputs is None else lambda copy: call(copy, example_inputs)
        placement = _assembly.Placement.balanced(layers, process_group)
        lookups = chosen_lookups(on_bad_index=on_bad_index, ids=ids)
        builder = _Builder(settings, placement, Ties(model, layers, isa), isa, lookups)
        folds = find_folds(survey, layers, run_example) if fold_batch_norms else {}
        converted = _assembly.assemble(survey, builder.build_all(layers, folds, left), left)
        agreement.propose(converted, placement)
    return converted
