"""Writes a converted model as a model file. Entries bear the names of their modules.

Beside the entries, the file has a manifest: JSON in its metadata, with what only PyTorch needs.
docs/reference/model_format.md lists its keys.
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
from quantjit.torch._convert.objects import ObjectGraph
from quantjit.torch._convert.precision import lookups_in
from quantjit.torch._files import architecture, attributes
from quantjit.torch._files.archive import MANIFEST_KEY
from quantjit.torch._layers import sources
from quantjit.torch._layers.base import Converted, Tie
from quantjit.torch._layers.dense import Linear
from quantjit.torch._layers.folded import FoldedLayer
from quantjit.torch._layers.summary import converted_root, notes_of, tables_in, unconverted
from quantjit.torch._layers.tables import Lookup, Table
from quantjit.torch._runtime.deferred import with_values
from quantjit.torch._runtime.digests import digest_of
from quantjit.torch._runtime.memory import extent_of, tied_groups, view_of
from quantjit.torch._runtime.plans import options_of
from quantjit.torch._runtime.tensors import add_tensor, dtype_name, entry_name, why_unstorable


def state_in(graph: ObjectGraph) -> list[Any]:
    """The tensors, and the arrays of numbers."""
    sparse = {id(tensor) for tensor in architecture.sparse_attributes(graph)}
    values = [value for value in graph.of_type(Tensor | np.ndarray) if id(value) not in sparse]
    return [value for value in values if isinstance(value, Tensor) or value.dtype.kind in "biufc"]


def _as_tensor(value: Any) -> Any:
    if isinstance(value, Tensor):
        return with_values(value)
    return torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))


def _place_in(base: Any, view: Any) -> dict[str, Any] | None:
    """Where one tensor lies within another, if it does."""
    if any(not isinstance(t, Tensor) or why_unstorable(t) or t.is_conj() for t in (base, view)):
        return None
    (_, first, end), (_, start, stop) = extent_of(base), extent_of(view)
    if base.dtype != view.dtype or not base.is_contiguous() or start < first or stop > end:
        return None
    offset = (start - first) // base.element_size()
    return {"offset": offset, "shape": view.shape, "strides": view.stride()}


class _State:
    """Names the tensors and arrays of a model. What shares memory is stored once."""

    def __init__(self) -> None:
        self.entries: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        self.aliases: dict[str, str] = {}
        self.views: dict[str, Any] = {}

    def add(self, graph: ObjectGraph) -> None:
        values = [value for value in state_in(graph) if id(value) not in self.names]
        first_names: dict[object, str] = {}
        for value in values:
            name = self.names[id(value)] = first_names.setdefault(view_of(value), graph.name(value))
            self.aliases |= {alias: name for alias in graph.names(value) if alias != name}
            if name == graph.name(value):
                self.entries[name] = _as_tensor(value)
        for group in tied_groups(value for value in values if graph.name(value) in self.entries):
            base = (
                max(group, key=lambda t: (t.nbytes, _as_tensor(t).is_contiguous()))
                if group[1:]
                else None
            )
            for view in group if base is not None else ():
                if view is not base and (place := _place_in(base, view)):
                    self.views[graph.name(view)] = {"base": graph.name(base)} | place


def _refuse_hidden_state(graph: ObjectGraph) -> None:
    for module in graph.of_type(nn.Module):
        if not isinstance(module, Converted) and sources.is_quantized(module):
            raise TypeError(
                f"{graph.name(module)} cannot be saved: it is quantized by PyTorch and unconverted"
            )
    for value in graph.of_type(torch.ScriptObject | torch.jit.ScriptModule):
        raise TypeError(f"{graph.name(value)} cannot be saved: TorchScript holds its state")


def _still_follows(plan: Any, tie: Tie, leader: Any) -> bool:
    """The leader may have been changed or replaced since the conversion."""
    if isinstance(plan, qj.EmbeddingBag) and isinstance(leader, qj.EmbeddingBag):
        return plan.table._core.address == leader.table._core.address
    return leader is not None and digest_of(leader) == tie.digest


def _layer_record(name: str, module: Converted, entries: dict[str, Any]) -> dict[str, Any]:
    """Describes a converted layer, and takes its plan out of `entries` if it can be rebuilt."""
    record: dict[str, Any] = {"dtype": dtype_name(module._dtype)}
    if isinstance(module, FoldedLayer):
        record |= {"norm": module.norm.source_name, "named": module.is_named}
    if isinstance(module, Lookup) and any(module.sharers.values()):
        record["sharers"] = {table: names for table, names in module.sharers.items() if names}
    tie = module.tie
    if tie is not None and _still_follows(module.plan, tie, entries.get(tie.leader)):
        options = options_of(module.plan)
        record["tie"] = asdict(tie) | {"out_type": options["out_type"]}
        if isinstance(module, Table):
            record["tie"]["lookup"] = lookups_in(options)
        del entries[name]
        if isinstance(module, Linear) and module.bias is not None:
            entries[f"{name}.bias"] = module.plan._core.bias()
    return record


def _apply_relus(converted: nn.Module, entries: dict[str, Any]) -> None:
    """The entry of a Perceptron's layer includes its ReLU, for readers without PyTorch."""
    for module in converted.modules():
        layer = module._modules.get("_linear")
        if sources.applies_relu(module) and type(layer) is Linear and layer.with_relu is not None:
            entries |= {n: layer.with_relu.target.plan for n in [layer.source_name] if n in entries}


def _table_digests(converted: nn.Module) -> dict[str, int]:
    """They let ranks that load only their own tables see that their files belong together."""
    digests = dict(notes_of(converted).table_digests)
    for module, table in tables_in(converted):
        name, bag = module.table_name(table), module.bag(table)
        if bag is not None and (name not in digests or isinstance(bag.table, qj.LiveTable)):
            digests[name] = digest_of(bag)
    return digests


def _layers_of(converted: nn.Module, graph: ObjectGraph) -> dict[str, Converted]:
    layers = {entry_name(n): m for n, m in converted.named_modules() if isinstance(m, Converted)}
    registered = set(map(id, layers.values()))
    for stray in graph.of_type(Converted):
        if id(stray) not in registered:
            message = f"{graph.name(stray)} cannot be saved: it is not a registered submodule"
            raise TypeError(message)
    return layers


def save(converted: nn.Module, path: Path) -> None:
    """Writes the plans, all tensors and arrays that the model holds, and its plain attributes.

    Text in attributes is not written, apart from what `get_extra_state` returns.
    State that no file can hold is a TypeError that names it. Of a sharded model it writes this
    rank's tables, so give each rank a path of its own.
    """
    converted = converted_root(converted)
    left, graph = unconverted(converted), ObjectGraph(converted)
    _refuse_hidden_state(graph)
    layers, state, holder = _layers_of(converted, graph), _State(), nn.Module()
    vars(holder)["_extra_state"] = extras = attributes.extra_states(graph)
    state.add(graph)
    state.add(ObjectGraph(holder))
    entries, recorder = state.entries, attributes.Recorder(state.names)
    for name, module in layers.items():
        entries |= {name + end: part for end, part in module.entries().items()}
    manifest = {
        "layers": {name: _layer_record(name, module, entries) for name, module in layers.items()},
        "aliases": state.aliases,
        "views": state.views,
        "attributes": recorder.records(graph, extras),
        "architecture": architecture.facts_of(graph),
        "tables": _table_digests(converted),
        "identity": {"dense": architecture.identity_of(converted)},
        "unconverted": {name: why for name, why in left.items() if name in graph.registered},
    }
    _apply_relus(converted, entries)
    writer = _core.Writer()
    writer.add_note(MANIFEST_KEY, json.dumps(manifest, separators=(",", ":")))
    for name, entry in (entries | recorder.long_texts).items():
        if name not in state.views:
            (add_tensor if isinstance(entry, Tensor) else add_entry)(writer, name, entry)
    writer.save(os.fsencode(path))
