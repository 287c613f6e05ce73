"""Lets the float model take the ids that its converted model does, so the two can be compared."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import nn

import quantjit as qj
from quantjit.torch import _assembly, _modules, _plans
from quantjit.torch._precision import LOOKUP_OPTIONS, goes_beyond_rows
from quantjit.torch._survey import Layer
from quantjit.torch._tensors import dtype_name

LookupOptions = dict[int, dict[str, Any]]  # For a layer's tables, by position.


def parts_of(layer: Layer) -> list[Layer]:
    """The modules that hold the weights: each table of a float collection, or else the layer."""
    if layer.kind != "collection" or _modules.is_quantized(layer.module):
        return [layer]
    return [
        Layer(_plans.table_source(layer, i), "bag", [name], lookups={0: layer.lookups.get(i, {})})
        for i, name in enumerate(layer.tables)
    ]


def _exact_rows(part: Layer, position: int) -> qj.EmbeddingTable:
    if _modules.is_quantized(part.module):
        return _plans.table(part, position, {}, None)
    weight = _plans.weight_of(part.module).contiguous()
    format: Any = dtype_name(weight.dtype)
    return qj.EmbeddingTable.from_packed(weight, format)


def _exact_module(part: Layer) -> nn.Module:
    return _assembly.table_module(
        part, _assembly.Placement(), lambda i: _plans.bag(part, i, _exact_rows(part, i), None)
    )


def taking_any_ids(
    copy: nn.Module, layers: Iterable[Layer], options_of: Callable[[Layer], LookupOptions]
) -> nn.Module:
    """Patches the tables of a float copy that are to take raw ids, or to skip bad ones."""
    for layer in (x for x in layers if x.tables or x.kind == "sequences"):
        with suppress(ValueError, TypeError):  # Such a table cannot be converted either.
            for part in parts_of(replace(layer, lookups=options_of(layer))):
                if any(map(goes_beyond_rows, part.lookups.values())):
                    copy.get_submodule(part.name).forward = _exact_module(part).forward
    return copy


def options_in(modules: Mapping[str, nn.Module], layer: Layer) -> LookupOptions:
    """Those that the layer has among the modules of a converted model."""
    module = modules.get(layer.name)
    bags = map(module.bag, module.suffixes()) if isinstance(module, _modules.Lookup) else ()
    return {
        position: {name: bag._core.option(name) for name in LOOKUP_OPTIONS}
        for position, bag in enumerate(bags)
        if bag is not None
    }
