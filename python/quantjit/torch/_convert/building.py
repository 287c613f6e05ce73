"""Builds a plan for each layer, and puts the plans into a copy of the model."""

import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from torch import nn

from quantjit.torch._convert import assembly, managed, plans
from quantjit.torch._convert.defaults import default_format
from quantjit.torch._convert.folding import Fold, Pairs, find_folds
from quantjit.torch._convert.precision import Options, Precision
from quantjit.torch._convert.survey import Layer, Part, Survey, shardable_sizes
from quantjit.torch._convert.ties import Ties, follow, is_exact
from quantjit.torch._layers import dense, folded
from quantjit.torch._layers.base import Converted, Tie
from quantjit.torch._layers.summary import notes_of
from quantjit.torch._runtime.digests import digest_of
from quantjit.torch._runtime.memory import view_of
from quantjit.torch._runtime.plans import norm_scales
from quantjit.torch._sharding.tables import Placement

Choices = Mapping[Part, Options]  # The settings that replace the defaults.


class Conversion:
    """All that is the same when one model is converted with several precisions."""

    def __init__(
        self,
        survey: Survey,
        precision: Precision,
        lookups: Options,
        fold_batch_norms: bool | Pairs,
        isa: str | None,
        group: Any,
    ) -> None:
        self.survey, self.precision, self.isa = survey, precision, isa
        self.given: dict[Part, Options] = {}
        self.left: dict[str, str] = {}
        for layer in survey.layers:
            self._read_precision(layer, lookups)
        self.layers = [layer for layer in survey.layers if layer.name not in self.left]
        self.placement = Placement.balanced(shardable_sizes(self.layers), group)
        self.placement.settings = {p.name: str(sorted(o.items())) for p, o in self.given.items()}
        folds = find_folds(survey.layers, fold_batch_norms).items()
        self.folds = {x: f for x, f in folds if not {x.name, f.norm.name} & self.left.keys()}
        self.ties = Ties(survey.model, self.layers, set(self.folds))
        self._defaults: dict[Part, Options] = {}
        self._in_use: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
        self._recent: dict[object, Any] = {}

    def _read_precision(self, layer: Layer, lookups: Options) -> None:
        given = {part: self.precision.options_for(part) for part in layer.parts}
        usual = lookups if layer.has_tables else {}
        # A collection is one call, so it is converted whole or not at all.
        if None in given.values():
            self.left[layer.name] = "its precision is None"
        elif reason := self.survey.reason_to_leave(layer):
            self.left[layer.name] = reason
        else:
            self.given |= {part: usual | (options or {}) for part, options in given.items()}

    def is_open(self, part: Part) -> bool:
        """Whether the part's format is ours to choose."""
        is_fixed = part.layer.kind in ("conv", "norm") or part.layer.is_quantized
        return not is_fixed and "format" not in self.given[part]

    def default(self, part: Part) -> Options:
        """The setting without an example. This reads a table, so only its rank may ask."""
        if part not in self._defaults:
            given = self.given[part]
            chosen = {"format": default_format(part, given)} if self.is_open(part) else {}
            self._defaults[part] = chosen | given
        return self._defaults[part]

    def reused(self, slot: object, key: object, make: Callable[[], Any]) -> Any:
        """The plan or table for `key`. Each slot keeps its last one for the next trial."""
        if (found := self._in_use.get(key)) is None:
            self._recent.pop(slot, None)  # The old one may be large.
            found = self._in_use[key] = make()
        self._recent[slot] = found
        return found

    def build(self, choices: Choices, is_trial: bool = False, may_key: bool = False) -> nn.Module:
        """A trial is only run once: its float tables read the original's memory."""
        builder = _Builder(self, choices, is_trial)
        modules: dict[int, nn.Module] = {id(x.module): m for x, m in builder.modules().items()}
        unkeyed = {} if is_trial else managed.key_tables(self.survey, modules, may_key)
        model = self.survey.copy(modules, isolates=is_trial)
        if is_trial:
            return assembly.adapt(model, self.survey, self.isa, builder.left)
        # This is the one option that cannot be read from a plan.
        methods = {p.name: given.get("range_method") for p, given in self.given.items()}
        settings = {name: {"range_method": method} for name, method in methods.items() if method}
        assembly.finish(model, self.survey, self.isa, builder.left, settings)
        notes_of(model).unconverted.update(unkeyed)
        return model


class _Builder:
    """Makes the converted modules for one choice of settings."""

    def __init__(self, conversion: Conversion, choices: Choices, is_trial: bool) -> None:
        self._conversion, self._choices, self._is_trial = conversion, choices, is_trial
        self._isa, self.left = conversion.isa, dict(conversion.left)
        self._leaders: dict[Part, Any] = {}
        self._plan = cache(self._new_plan)
        self._packed_tables = cache(plans.packed_tables)

    def _setting(self, part: Part) -> Options:
        return self._choices[part] if part in self._choices else self._conversion.default(part)

    def _table(self, part: Part, setting: Options) -> Any:
        """Tied tables with the same options get the same rows."""
        if part.layer.is_quantized:
            return self._packed_tables(part.layer)[part.position]
        if self._is_trial and setting["format"] == part.own_format:
            return plans.borrowed_table(part)
        key = view_of(part.source.weight), *sorted(plans.quantizer_options(setting).items())
        return self._conversion.reused(
            part, key, lambda: plans.table(plans.weight_of(part.source), setting, self._isa)
        )

    def _product(self, layer: Layer, setting: Options, norm: Layer | None = None) -> Any:
        def make() -> Any:
            weight, bias = plans.weight_of(layer.module), plans.bias_of(layer.module)
            if norm is not None:
                weight, bias = plans.folded(weight, bias, norm.module)
            weight = weight.T if layer.is_transposed else weight
            return plans.product(layer, weight, bias, setting, self._isa)

        slot = layer, setting.get("format") == layer.parts[0].own_format
        return self._conversion.reused(slot, (layer, norm, *sorted(setting.items())), make)

    def _new_plan(self, part: Part) -> Any:
        layer, setting, leader = part.layer, self._setting(part), self._leaders.get(part)
        if layer.has_tables:
            return plans.bag(part, self._table(part, setting), setting, self._isa)
        if layer.is_quantized:
            return plans.quantized_linear(layer, setting, self._isa)
        if isinstance(leader, Part) and not is_exact(leader, self._setting(leader)):
            return follow(part, self._plan(leader), plans.bias_of(layer.module), setting, self._isa)
        return self._product(layer, setting)

    def _tie(self, part: Part) -> Tie | None:
        is_sharded = part.name in self._conversion.placement.owners
        if (leader := self._leaders.get(part)) is None or self._is_trial or is_sharded:
            return None
        name, values = (leader.name, self._plan(leader)) if isinstance(leader, Part) else leader
        options = plans.quantizer_options if part.layer.has_tables else plans.linear_options
        return Tie(name, digest_of(values), options(self._setting(part)))

    def _module(self, layer: Layer) -> Converted:
        if layer.kind == "norm":
            return dense.BatchNorm(layer.module, *plans.batch_norms(layer, self._isa))
        if layer.has_tables:
            module = assembly.table_module(layer, self._conversion.placement, self._plan)
        else:
            module = assembly.product_module(layer, self._plan(layer.parts[0]))
        module.tie = self._tie(layer.parts[0])
        return module

    def _folded(self, layer: Layer, fold: Fold) -> dict[Layer, Converted]:
        """Both new modules, or none if the layer's own weights could not be recovered."""
        norm = folded.FoldedBatchNorm(fold.norm.module, *plans.batch_norms(fold.norm, self._isa))
        scales = np.abs(norm_scales(norm.plan))
        if not ((scales > 2.0**-60) & (scales < 2.0**60)).all():
            return {}
        plan = self._product(layer, self._setting(layer.parts[0]), fold.norm)
        bias = plans.bias_of(layer.module)
        own_bias = np.zeros(len(scales), "f") if bias is None else bias.float().numpy().copy()
        make = partial(folded.FOLDED_LAYERS[layer.kind], layer.module)
        return {layer: make(plan, norm, own_bias, fold.is_named), fold.norm: norm}

    def _must_succeed(self, layer: Layer) -> bool:
        """Whether a failure to convert is an error, rather than a reason to leave the layer.

        It is if the user named the layer in full, or if other ranks rely on its tables.
        """
        is_sharded = layer.has_tables and self._conversion.placement.group is not None
        return not self._is_trial and (
            is_sharded or self._conversion.precision.names_in_full(layer)
        )

    def modules(self) -> dict[Layer, Converted]:
        """Adds to `left` the layers that fail."""
        built: dict[Layer, Converted] = {}
        # After each of these errors, a layer meets its own when it is built alone.
        with suppress(ValueError, TypeError):
            self._leaders = self._conversion.ties.leaders(self._setting)
        for layer, fold in self._conversion.folds.items():
            with suppress(ValueError, TypeError):
                built |= self._folded(layer, fold)
        for layer in self._conversion.layers:
            try:
                built[layer] = built[layer] if layer in built else self._module(layer)
            except (ValueError, TypeError) as error:
                if self._must_succeed(layer):
                    raise type(error)(f"{layer.name or 'the model'}: {error}") from None
                self.left[layer.name] = str(error)
        del self._plan  # It refers to this builder, which would keep large tables alive.
        return built
