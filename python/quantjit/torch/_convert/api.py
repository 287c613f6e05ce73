"""Converts a PyTorch model."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

import quantjit as qj
from quantjit import _cuda, _options
from quantjit._cuda import Device
from quantjit._embedding import OnBadIndex
from quantjit._table import IdMapping
from quantjit.torch._convert.assembly import warn_of_other_tables
from quantjit.torch._convert.budget import UnusableExampleError, choose_precision
from quantjit.torch._convert.building import Choices, Conversion
from quantjit.torch._convert.copying import copy_model
from quantjit.torch._convert.folding import Pairs
from quantjit.torch._convert.precision import Precision, Setting, chosen_lookups
from quantjit.torch._convert.survey import Survey
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.summary import notes_of, setting_of, tables_in
from quantjit.torch._layers.tables import Lookup
from quantjit.torch._runtime.memory import view_of
from quantjit.torch._runtime.moving import on_cpu, placed, require_device
from quantjit.torch._sharding.agreement import setting_up


def _model_on_cpu(model: nn.Module) -> nn.Module:
    """Conversion tries the model on the examples, so both must be where the first plans are."""
    tensors = [*model.parameters(), *model.buffers()] if isinstance(model, nn.Module) else []
    views: dict[object, Tensor] = {view_of(t): t for t in tensors if t.is_cuda}
    copies = {view: tensor.detach().cpu() for view, tensor in views.items()}
    moved = {
        id(t): nn.Parameter(copy, t.requires_grad) if isinstance(t, nn.Parameter) else copy
        for t in tensors
        if (copy := copies.get(view_of(t))) is not None
    }
    return copy_model(model, moved, {}) if moved else model


def _choices(conversion: Conversion, inputs: Any, max_error: float | None) -> Choices:
    if inputs is None and max_error is None:
        return {}
    try:
        if conversion.placement.group is not None:
            raise UnusableExampleError(
                "a sharded model cannot be measured; choose in one process, and pass on its "
                "chosen_precision"
            )
        if inputs is None:
            raise UnusableExampleError("max_error needs example_inputs")
        budget = None if max_error is None else _options.real(max_error, "max_error")
        return choose_precision(conversion, on_cpu(inputs), budget)
    except UnusableExampleError as error:
        if max_error is not None:
            raise
        warnings.warn(f"the example counts as none: {error}", RuntimeWarning, stacklevel=3)
        return {}


def convert(
    model: nn.Module,
    *,
    precision: Mapping[str, Setting] | None = None,
    example_inputs: Any = None,
    max_error: float | None = None,
    fold_batch_norms: bool | Pairs = True,
    process_group: Any = None,
    isa: str | None = None,
    on_bad_index: OnBadIndex = "fail",
    ids: IdMapping = "rows",
    device: Device = "cpu",
) -> nn.Module:
    """Returns a copy for inference, with tables, linear layers, convolutions and batch norms on
    quantjit. `model` is not changed, and `unconverted` lists what stayed on PyTorch.

    Without an example, linear layers keep their float type, and tables get "int8" unless that would
    enlarge them or swamp one of their columns. With an example, layers start at "int8" and are
    raised until the output's error is within 2%. `chosen_precision` tells what each layer got.

    Args:
        precision: Maps names of modules, or patterns with `*`, to a format such as "int4"; to a
            dict of "format" and other options of `Linear` or `EmbeddingTable.quantize`; or to None,
            which leaves them alone. Only the closest entry counts for a layer. Tables and linear
            layers pass over each other's options and formats, as in `{"*": {"int8_mode": "fast"}}`.
            Layers that are already quantized keep their bytes, and convolutions stay float32. A
            layer that cannot take its format is left as it is, unless it is named in full, which
            is an error. "int4" gives a linear layer weight groups of 32.
        example_inputs: A tensor, a tuple of arguments or a dict of them, with real samples. If it
            cannot run, or gives fewer than 16 different results, it counts as none, with a
            RuntimeWarning.
        max_error: The error that each output may have on the example, relative to its spread over
            the samples. It replaces the 2%, and lets layers go below "int8". A model with more
            than 24 tables or linear layers is searched in 24 groups of each.
        fold_batch_norms: Folds each batch norm that directly follows its layer in a Sequential. A
            list such as `[("conv1", "bn1")]` names further pairs. You then promise that the batch
            norm gets every output of that layer and nothing else, and that nothing else reads them.
        process_group: One with the gloo backend, over which the tables are then sharded. Every
            rank converts, and later calls, the same model; `convert` waits for the others, and
            checks that. Other ranks' tables are never read.
        isa: One of `quantjit.available_isas()`; the fastest by default.
        on_bad_index: With "skip", an index out of range adds nothing, and `skipped` counts it.
        ids: With "signed_modulo", tables take any 64-bit id, and read the row `id % rows`. "modulo"
            reads the id as unsigned. A dict in `precision` may set this or `on_bad_index` for some
            tables.
        device: Where the copy runs, as if `to` had moved it there. A GPU gives the CPU's bits.
    """
    with setting_up(process_group) as agreement:
        if isa is not None:
            _options.choice(isa, qj.available_isas(), "isa")
        require_device(device, process_group)
        survey = Survey(_model_on_cpu(model))
        lookups = chosen_lookups(on_bad_index=on_bad_index, ids=ids)
        conversion = Conversion(
            survey, Precision(precision, survey), lookups, fold_batch_norms, isa, process_group
        )
        choices = _choices(conversion, example_inputs, max_error)
        may_key = process_group is None and _cuda.name_of(device) == "cpu"
        converted = conversion.build(choices, may_key=may_key)
        warn_of_other_tables(converted, conversion.layers, lookups)
        agreement.propose(converted, conversion.placement)
    return placed(converted, device)


def chosen_precision(converted: nn.Module) -> dict[str, Setting]:
    """What each layer and table got, or None where it stayed on PyTorch.

    Passing this to `convert` as `precision` gives the same model without an example.
    """
    chosen = deepcopy(notes_of(converted).precision)
    layers = (m for m in converted.modules() if isinstance(m, Converted))
    plans = {m.source_name: m.plan for m in layers if not isinstance(m, Lookup)}
    plans |= {
        m.table_name(table): bag for m, table in tables_in(converted) if (bag := m.bag(table))
    }
    chosen |= {name: setting_of(plan) | chosen.get(name, {}) for name, plan in plans.items()}
    return dict(sorted(chosen.items()))
