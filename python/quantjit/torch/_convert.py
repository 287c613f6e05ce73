"""Converts a PyTorch model."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from torch import nn

import quantjit as qj
from quantjit import _cuda, _options
from quantjit._cuda import Device
from quantjit._embedding import OnBadIndex
from quantjit._table import IdMapping
from quantjit.torch import (
    _agreement,
    _budget,
)
from quantjit.torch._building import Conversion
from quantjit.torch._copying import copy_model
from quantjit.torch._modules import tensors_in
from quantjit.torch._moving import on_cpu, placed, require_device
from quantjit.torch._precision import Setting, chosen_lookups
from quantjit.torch._survey import Survey


def _model_on_cpu(model: nn.Module) -> nn.Module:
    """Conversion tries the model on the examples, so both must be where the first plans are."""
    if not isinstance(model, nn.Module):
        return model
    moved = {
        id(t): nn.Parameter(t.cpu(), t.requires_grad) if isinstance(t, nn.Parameter) else t.cpu()
        for t in tensors_in(model)
        if t.is_cuda
    }
    return copy_model(model, moved, {}) if moved else model


def convert(
    model: nn.Module,
    *,
    precision: Mapping[str, Setting] | None = None,
    example_inputs: Any = None,
    max_error: float | None = None,
    fold_batch_norms: bool = True,
    process_group: Any = None,
    isa: str | None = None,
    on_bad_index: OnBadIndex = "fail",
    ids: IdMapping = "rows",
    device: Device = "cpu",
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
            The float8 formats are for tables, and "int8_inline" for those with a dim of 32 or
            more; other layers that their pattern covers get the default. A layer that cannot take
            its format is left as it is, unless it is named in full, which is an error.
        example_inputs: A tensor, a tuple of arguments or a dict of them. With it, a layer that
            adds a large error is a RuntimeWarning, as is an example that cannot run, and a
            BatchNorm1d that gets matrices can be folded into its linear layer.
        max_error: The relative error that the output may have on `example_inputs`. Each layer whose
            format `precision` does not fix gets the fastest setting that keeps within it, and
            `chosen_precision` tells which.
        fold_batch_norms: Folds a batch norm into the layer before it, where a trace of `forward`
            shows no other use of that layer's output.
        process_group: One with the gloo backend, over which the tables are then sharded. Every
            rank converts, and later calls, the same model; `convert` waits for the others, and
            checks that. Other ranks' tables are never read.
        isa: One of `quantjit.available_isas()`; the fastest by default.
        on_bad_index: With "skip", an index out of range adds nothing, and `skipped` counts it.
        ids: With "modulo", tables take any 64-bit id modulo their rows. A dict in `precision` may
            set this or `on_bad_index` for some tables.
        device: Where the copy runs, as if `to` had moved it there. A GPU gives the CPU's bits.
    """
    with _agreement.setting_up(process_group) as agreement:
        if isa is not None:
            _options.choice(isa, qj.available_isas(), "isa")
        require_device(device, process_group)
        if _cuda.name_of(device) != "cpu":
            model, example_inputs = _model_on_cpu(model), on_cpu(example_inputs)
        lookups = chosen_lookups(on_bad_index=on_bad_index, ids=ids)
        conversion = Conversion(Survey(model), lookups, isa, example_inputs, fold_batch_norms)
        if max_error is not None:
            if example_inputs is None or process_group is not None:
                raise ValueError(
                    "max_error needs example_inputs and no process_group; "
                    "choose in one process, and pass on its chosen_precision"
                )
            budget = _options.real(max_error, "max_error")
            return placed(_budget.convert_within(conversion, precision, budget), device)
        converted, placement = conversion.run(precision, process_group)
        converted._quantjit_precision = dict(precision or {})
        agreement.propose(converted, placement)
    if example_inputs is not None and process_group is None:
        _budget.warn_of_large_errors(model, converted, example_inputs)
    return placed(converted, device)


def chosen_precision(converted: nn.Module) -> dict[str, Setting]:
    """The `precision` that gives this model again: what `max_error` chose, and what was given."""
    if not hasattr(converted, "_quantjit_precision"):
        raise TypeError("converted must be a model that convert returned")
    return deepcopy(converted._quantjit_precision)
