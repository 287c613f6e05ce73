"""Writes a converted model as a model file. Entries bear the names of their modules.

Beside the entries, the file has a manifest: JSON in its metadata, with what only PyTorch needs.
docs/model_files.md lists its keys.
"""

import json
import os
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit import _core
from quantjit._model_file import Path, add_entry
from quantjit.torch import _assembly, _attributes, _folded, _layers, _modules
from quantjit.torch._agreement import tables_in
from quantjit.torch._deferred import plain
from quantjit.torch._digests import digest_of
from quantjit.torch._objects import ObjectGraph
from quantjit.torch._precision import LOOKUP_OPTIONS
from quantjit.torch._structure import record_structure, sparse_attributes
from quantjit.torch._tensors import add_tensor, dtype_name

MANIFEST_KEY = "quantjit.torch"


def entry_name(module_name: str) -> str:
    return module_name or "model"


def state_in(graph: ObjectGraph) -> list[Any]:
    """The tensors, and the arrays of numbers."""
    sparse = {id(tensor) for tensor in sparse_attributes(graph)}
    values = [value for value in graph.of_type(Tensor | np.ndarray) if id(value) not in sparse]
    return [value for value in values if isinstance(value, Tensor) or value.dtype.kind in "biufc"]


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return plain(value)
    return torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))


def _refuse_hidden_state(graph: ObjectGraph) -> None:
    for module in graph.of_type(nn.Module):
        if not isinstance(module, _modules.Converted) and _modules.is_quantized(module):
            raise TypeError(
                f"{graph.name(module)} cannot be saved: it is quantized by PyTorch and unconverted"
            )
    for value in graph.of_type(torch.ScriptObject | torch.jit.ScriptModule):
        raise TypeError(f"{graph.name(value)} cannot be saved: TorchScript holds its state")


def _still_follows(plan: Any, tie: _modules.Tie, leader: Any) -> bool:
    """The leader may have been changed or replaced since the conversion."""
    if isinstance(plan, qj.EmbeddingBag) and isinstance(leader, qj.EmbeddingBag):
        return plan.table._core.address == leader.table._core.address
    return leader is not None and digest_of(leader) == tie.digest


def _layer_record(name: str, module: _modules.Converted, entries: dict[str, Any]) -> dict[str, Any]:
    """Describes a converted layer, and takes its plan out of `entries` if it can be rebuilt."""
    record: dict[str, Any] = {"dtype": dtype_name(module._dtype)}
    if isinstance(module, _folded.FoldedLayer):
        record["norm"] = module.norm.source_name
    tie = module.tie
    if tie is not None and _still_follows(module.plan, tie, entries.get(tie.leader)):
        record["tie"] = asdict(tie) | {"out_type": module.plan._core.option("out_type")}
        if isinstance(module, _modules.Table):
            record["tie"]["lookup"] = {key: module.plan._core.option(key) for key in LOOKUP_OPTIONS}
        del entries[name]
        if isinstance(module, _layers.Linear) and module.bias is not None:
            entries[f"{name}.bias"] = module._values_of("bias")
    return record


def _is_live(plan: qj.EmbeddingBag | None) -> bool:
    return plan is not None and isinstance(plan.table, qj.LiveTable)


def _table_digests(converted: nn.Module) -> dict[str, int]:
    """They let ranks that load only their own tables see that their files belong together."""
    agreed = getattr(converted, "_quantjit_digests", {})
    return {
        name: agreed[name] if name in agreed and not _is_live(plan) else digest_of(plan)
        for name, _, plan in tables_in(converted)
    }


def save(converted: nn.Module, path: Path) -> None:
    """Writes the plans, all tensors and arrays that the model holds, and its plain attributes.

    State that no file can hold is a TypeError that names it. Of a sharded model it writes this
    rank's tables, so give each rank a path of its own.
    """
    converted = getattr(converted, "_orig_mod", converted)  # What torch.compile has wrapped.
    left = _assembly.unconverted(converted)
    graph = ObjectGraph(converted)
    _refuse_hidden_state(graph)
    names = {id(value): graph.names[id(value)] for value in state_in(graph)}
    entries: dict[str, Any] = {graph.name(value): _as_tensor(value) for value in state_in(graph)}
    extras = _attributes.extra_states(graph)
    holder = nn.Module()
    vars(holder)["_extra_state"] = extras
    for value in state_in(extra_graph := ObjectGraph(holder)):
        if id(value) not in names:
            names[id(value)] = [extra_graph.name(value)]
            entries[extra_graph.name(value)] = _as_tensor(value)

    layers = {
        entry_name(n): m for n, m in converted.named_modules() if isinstance(m, _modules.Converted)
    }
    for stray in graph.of_type(_modules.Converted):
        if not any(stray is module for module in layers.values()):
            raise TypeError(
                f"{graph.name(stray)} cannot be saved: it is not a registered submodule"
            )
    for name, module in layers.items():
        entries |= {name + end: part for end, part in module.entries().items()}
    recorder = _attributes.Recorder({key: found[0] for key, found in names.items()})
    manifest = {
        "layers": {name: _layer_record(name, module, entries) for name, module in layers.items()},
        "aliases": {alias: first for first, *others in names.values() for alias in others},
        "attributes": recorder.records(graph, extras),
        "structure": record_structure(graph),
        "tables": _table_digests(converted),
        "unconverted": left,
    }
    writer = _core.Writer()
    writer.add_note(MANIFEST_KEY, json.dumps(manifest, separators=(",", ":")))
    for name, entry in (entries | recorder.long_texts).items():
        (add_tensor if isinstance(entry, Tensor) else add_entry)(writer, name, entry)
    writer.save(os.fsencode(path))
