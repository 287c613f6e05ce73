"""Writes a converted model as an ONNX graph and a model file beside it."""

import json
import os
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch import nn

from quantjit import _options
from quantjit.torch._convert.copying import copy_model
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.places import by_rows, places_in, require_untied
from quantjit.torch._layers.summary import converted_root

SessionMemory = Literal["huge_pages", "resident", "mapped"]


def _copy_to_run(converted: nn.Module) -> nn.Module:
    """A call may change a model. This copy shares its plans, even those of live tables."""
    layers = (module for module in converted.modules() if isinstance(module, Converted))
    plans = [binding.target.source for layer in layers for binding in layer.bindings()]
    return copy_model(converted, {id(x): x for x in (*plans, *converted.parameters())}, {})


def _require_fit_to_be_live(converted: nn.Module, memory: str) -> None:
    if memory != "huge_pages":
        raise ValueError(f"live tables are a process's own, so memory cannot be {memory!r}")
    groups = by_rows(places_in(converted))
    if not groups:
        raise ValueError("the model has no converted table, so nothing in it could be live")
    for group in groups:
        require_untied(group, "untie them, or write x @ weight.T")


def _export(
    converted: nn.Module, inputs: Any, path: Path, dynamic_shapes: Any, memory: str
) -> list[str]:
    """Returns the warnings. Its imports take a second, which only an export should pay."""
    from quantjit.torch._onnx import checking, files, free_sizes, merging, outputs, tracing
    from quantjit.torch._onnx.inputs import FlatModel
    from quantjit.torch._onnx.nodes import Nodes
    from quantjit.torch._onnx.reference import Reference
    from quantjit.torch._onnx.session import Session
    from quantjit.torch._onnx.variants import Variants

    traced, eager = (FlatModel(_copy_to_run(converted), inputs).eval() for _ in range(2))
    sizes, nodes = (
        tracing.wanted_sizes(traced, dynamic_shapes),
        Nodes(traced.model, memory == "live"),
    )
    with (
        files.staged_model_file(path) as file,
        closing(Session()) as session,
        closing(Reference(eager)) as model,
    ):
        with torch.no_grad():
            result = traced.result({name: x.clone() for name, x in traced.example.items()})
        names, notes = outputs.names_of(result, traced.example)
        results, variants = (
            dict(zip(names, outputs.tensors_of(result), strict=True)),
            Variants(eager),
        )
        example = free_sizes.example_to_trace(model, variants, sizes)
        trace = tracing.trace(traced, example, nodes, sizes, names)
        free_sizes.require_free_sizes(model, variants, sizes, trace.fixed)

        nodes.name_entries(trace.model)
        merging.merge_nodes(trace.model)
        features = json.dumps({"keys": traced.keys, "tables": nodes.tables})
        export = files.Export(trace.model, nodes, features, file)

        check = checking.Check(model, variants, trace, results)
        session.load(*export.trial())
        export.require(check.conditions(session))
        session.load(*export.trial())
        check.require_right_answers(session)
        export.commit(path, memory)
    refused = dict.fromkeys(check.refused)
    return notes + [f"the graph takes only requests with {text}" for text in refused]


def export_onnx(
    converted: nn.Module,
    inputs: Any,
    path: str | os.PathLike[str],
    *,
    dynamic_shapes: Any = None,
    memory: SessionMemory = "huge_pages",
    live: bool = False,
) -> None:
    """Writes a graph for ONNX Runtime to `path`, and its quantjit layers to PATH.safetensors.

    A session needs `quantjit.onnx_library()` registered. Before the files are put in place, the
    graph runs beside the model, on the example and on variants of it with other sizes. If they
    differ, this raises RuntimeError. If the trace fixes a size that the model does not, it raises
    ValueError.

    Args:
        inputs: An example: a tensor, a tuple of arguments or a dict of them. The graph's inputs
            have the arguments' names. A KeyedJaggedTensor becomes NAME.values and NAME.lengths, and
            NAME.weights if it has those.
        dynamic_shapes: Which sizes may vary, as for `torch.export.export`. For example,
            `{"history": {0: Dim.AUTO}}` fixes all other sizes of that input. Every size of an
            input that is not named may vary.
        memory: How sessions load the tables; see `ModelFile.table`.
        live: Also writes a control graph, such as model.control.onnx beside model.onnx. Running it
            applies its input `delta` to the tables of this export's sessions in the same process.
            Its outputs are the rows' `version`, and for each table the ids that it has `skipped`.
    """
    converted = converted_root(converted)
    _options.choice(memory, get_args(SessionMemory), "memory")
    if any(weight.is_cuda for weight in converted.parameters()):
        raise ValueError("ONNX Runtime runs quantjit on the CPU; move the model there first")
    if any(hasattr(module, "sharding") for module in converted.modules()):
        raise ValueError("a sharded model cannot be exported")
    if _options.flag(live, "live"):
        _require_fit_to_be_live(converted, memory)
    with warnings.catch_warnings(), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")  # PyTorch's exporter warns of its own insides.
        kept_in = "live" if live else memory
        notes = _export(converted, inputs, Path(path).resolve(), dynamic_shapes, kept_in)
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=2)
