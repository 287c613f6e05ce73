"""Gives each call of a converted layer a node, and collects the plans that the nodes run."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from quantjit import EmbeddingBag, _core
from quantjit.torch._graph.dispatch import Operator
from quantjit.torch._graph.retrieval import Search
from quantjit.torch._layers.collections import EmbeddingBagCollection, EmbeddingCollection
from quantjit.torch._layers.places import by_rows, places_in
from quantjit.torch._layers.sources import SEQUENCES
from quantjit.torch._layers.tables import Table
from quantjit.torch._runtime.binding import Target
from quantjit.torch._runtime.plans import options_of
from quantjit.torch._runtime.private import outside_tracers
from quantjit.torch._runtime.tensors import entry_name

DOMAIN = "ai.quantjit"
_NODES = {
    "linear": "Linear",
    "embedding_bag": "EmbeddingBag",
    "embedding_bag_collection": "EmbeddingBagCollection",
    "dot_interaction": "DotInteraction",
    "top_k": "TopK",
    "top_k_in_matrix": "TopKInMatrix",
    "table_product": "TableProduct",
    "conv2d": "Conv2d",
    "batch_norm": "BatchNorm",
}


def _sequence_tables(model: Any) -> Iterator[tuple[Target, list[str]]]:
    """The tables of each EmbeddingCollection, with the features that read them."""
    for module in model.modules():
        if isinstance(module, EmbeddingCollection):
            bindings = module.by_table
        elif any(f"{c.__module__}.{c.__qualname__}" == SEQUENCES for c in type(module).mro()):
            tables = module.embeddings.items()
            bindings = {name: t._binding for name, t in tables if isinstance(t, Table)}
        else:
            continue
        for config in module.embedding_configs():
            if config.name in bindings:
                yield bindings[config.name].target, config.feature_names


def _rows_of(bag: EmbeddingBag) -> object:
    """Equal for bags that read the same memory through the same row map."""
    core = bag.table._core
    form = map(core.option, ("format", "layout", "row_stride"))
    return id(bag) if len(bag._core.row_map) else (core.address, core.rows, core.dim, *form)


def _options_text(bag: EmbeddingBag) -> str:
    """How a second reader of a table reads it; see loaded_plans.cc."""
    options, described = options_of(bag), _core.descriptions()["EmbeddingBagOptions"]
    names = ("mode", "offsets", "weights", "pruning", "on_bad_index", "ids")
    numbers = [described[name][1].index(options[name]) for name in names]
    return " ".join(str(x) for x in (*numbers, options["padding_idx"]) if x is not None)


class Nodes:
    """Makes the nodes as the model is traced. At first, each holds the number of its target."""

    def __init__(self, model: nn.Module, is_live: bool) -> None:
        self._is_live = is_live
        self._targets: list[Target] = []
        collections = (m for m in model.modules() if isinstance(m, EmbeddingBagCollection))
        self._collections = {id(module._binding.target): module for module in collections}
        self._sequences = list(_sequence_tables(model))
        # A table gets the name that `save` gives it, so that the same deltas suit both files.
        groups = by_rows(places_in(model))
        bags = ((group[0].name, p.module.bag(p.table)) for group in groups for p in group)
        self._all_bags = [(name, bag) for name, bag in bags if bag is not None]
        self._table_names = {_rows_of(bag): name for name, bag in self._all_bags}
        self._stored: dict[object, str] = {}
        self.entries: dict[str, Any] = {}
        self.notes: dict[str, str] = {}  # For the model file's metadata.
        self.tables: dict[str, list[str]] = {}  # The features that read each.

    def add(self, called: Operator, target: Target, arguments: Sequence[Any]) -> Any:
        if called.name == "parameter":  # The graph holds the values as a constant.
            if self._is_live and isinstance(target.source, EmbeddingBag):
                raise ValueError(
                    f"the model reads the weight of {target.name} as a tensor, which a live export "
                    "could not update; look its rows up, or use x @ weight.T or top_k"
                )
            with outside_tracers():
                return called.run(target, *arguments)
        operator, inputs = called.name, list(arguments[: called.tensor_count])
        results = called.describe(*arguments)
        shapes, dtypes = zip(*(results if isinstance(called, Search) else [results]), strict=True)
        if dtypes[0] != torch.float32 or any(
            x is not None and x.is_floating_point() and x.dtype != torch.float32 for x in inputs
        ):
            raise TypeError(
                f"{target.name or 'the model'} must take and give float32 to be exported"
            )
        attributes = self._first_attributes(called, target, arguments)
        name = f"{DOMAIN}::{_NODES[operator]}"
        if isinstance(called, Search):
            return torch.onnx.ops.symbolic_multi_out(
                name, inputs, attributes, dtypes=dtypes, shapes=shapes, version=1
            )
        return torch.onnx.ops.symbolic(
            name, inputs, attributes, dtype=dtypes[0], shape=shapes[0], version=1
        )

    def _first_attributes(self, called: Operator, target: Target, arguments: Any) -> dict[str, Any]:
        if called.name == "dot_interaction":
            return {"features": target.plan._core.features, "dim": target.plan._core.dim}
        attributes = {"k": arguments[-1]} if isinstance(called, Search) else {}
        if called.name == "embedding_bag_collection":
            attributes = {"keys": arguments[3], "order": arguments[4]}
        if target.source is None:
            return attributes
        self._targets.append(target)
        return attributes | {"target": len(self._targets) - 1}

    def _add_entry(self, name: str, plan: Any) -> str:
        """A module may run several plans, such as with and without a ReLU."""
        while self.entries.setdefault(name, plan) is not plan:
            name += "+"
        return name

    def _entry(self, name: str, plan: Any) -> str:
        """A table is stored once. For another way to read it, this names notes instead."""
        if not isinstance(plan, EmbeddingBag):
            return self._add_entry(name, plan)
        if (rows := _rows_of(plan)) not in self._stored:
            self._stored[rows] = self._add_entry(self._table_names.get(rows, name), plan)
        table, options = self._stored[rows], _options_text(plan)
        if options == _options_text(self.entries[table]):
            return table
        name = f"{table} as {options}"
        self.notes |= {f"quantjit.table_of.{name}": table, f"quantjit.options_of.{name}": options}
        return name

    def _note_readers(self, entry: str, features: Sequence[str]) -> None:
        entry = self.notes.get(f"quantjit.table_of.{entry}", entry)
        self.tables[entry] = sorted({*self.tables.get(entry, ()), *features})

    def name_entries(self, model: Any) -> None:
        """Replaces each node's number by the names of its entries, and collects those entries."""
        from onnxscript import ir

        for node in model.graph.all_nodes():
            if node.domain != DOMAIN or "target" not in node.attributes:
                continue
            number = node.attributes.pop("target").value
            attributes = self._attributes_of(number)
            for name, text in attributes.items():
                node.attributes[name] = ir.AttrString(name, text)
            # ONNX Runtime's errors and profiles give a node's name.
            node.name = f"{attributes.get('entry') or attributes['entry0']} ({node.name})"
        # A trainer's deltas may also change tables that this graph does not read.
        for name, bag in self._all_bags if self._is_live else ():
            if _rows_of(bag) not in self._stored:
                self._entry(name, bag)

    def _attributes_of(self, number: int) -> dict[str, str]:
        """The attributes that name a target's entries in the model file, and their features."""
        target = self._targets[number]
        name = entry_name(target.name)
        if (module := self._collections.get(id(target))) is None:
            entry = self._entry(name, target.plan)
            for features in (features for table, features in self._sequences if table is target):
                self._note_readers(entry, features)
            return {"entry": entry}
        attributes: dict[str, str] = {}
        suffixes = module.suffixes()
        columns = zip(module.column_tables, module.features, strict=True)
        for i, (table, feature) in enumerate(columns):
            entry = self._entry(name + suffixes[table], module.bag(table))
            self._note_readers(entry, [feature])
            attributes |= {f"entry{i}": entry, f"feature{i}": feature}
        return attributes
