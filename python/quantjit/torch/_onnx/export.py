"""Writes a converted model as an ONNX graph and a model file beside it."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor, nn

from quantjit import EmbeddingBag, _core, _options
from quantjit._model_file import TableMemory
from quantjit.torch._convert.copying import copy_model
from quantjit.torch._graph.dispatch import Operator, intercepting
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.collections import EmbeddingBagCollection, EmbeddingCollection
from quantjit.torch._layers.sources import SEQUENCES
from quantjit.torch._layers.summary import converted_root
from quantjit.torch._layers.tables import Table
from quantjit.torch._onnx.attention import zero_masked_queries
from quantjit.torch._onnx.inputs import FlatModel
from quantjit.torch._onnx.merging import DOMAIN, merge_nodes
from quantjit.torch._onnx.outputs import names_of
from quantjit.torch._runtime.binding import Target
from quantjit.torch._runtime.digests import digest_of
from quantjit.torch._runtime.plans import options_of
from quantjit.torch._runtime.private import outside_tracers, without_constant_ones
from quantjit.torch._runtime.tensors import entry_name

# This is the first with an Attention operator.
_OPSET = 23
# ONNX Runtime maps external data only from 128 bytes up. Every model file of ours is longer.
_ANCHOR_BYTES = 128
_NODES = {
    "linear": "Linear",
    "embedding_bag": "EmbeddingBag",
    "embedding_bag_collection": "EmbeddingBagCollection",
    "dot_interaction": "DotInteraction",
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


def _identity_of(bag: EmbeddingBag) -> object:
    """Equal for bags that read the same memory in the same way."""
    table = bag.table
    rows = (
        table._core.address,
        table.shape,
        table.format,
        table.layout,
        table._core.option("row_stride"),
    )
    return id(bag) if len(bag._core.row_map) else (rows, *options_of(bag).values())


class _Nodes:
    """Makes the nodes as the model is traced. Each holds its target's number until it is linked."""

    def __init__(self, model: nn.Module) -> None:
        self._targets: list[Target] = []
        collections = (m for m in model.modules() if isinstance(m, EmbeddingBagCollection))
        self._collections = {id(module._binding.target): module for module in collections}
        self._sequences = list(_sequence_tables(model))
        self._bags: dict[object, tuple[str, EmbeddingBag]] = {}
        self.entries: dict[str, Any] = {}
        self.tables: dict[str, list[str]] = {}  # The features that read each.

    def add(self, called: Operator, target: Target, arguments: Sequence[Any]) -> Tensor:
        if called.name == "parameter":  # The graph holds the values as a constant.
            with outside_tracers():
                return called.run(target, *arguments)
        operator, inputs = called.name, list(arguments[: called.tensor_count])
        shape, dtype = called.describe(*arguments)
        if dtype != torch.float32 or any(
            x is not None and x.is_floating_point() and x.dtype != dtype for x in inputs
        ):
            raise TypeError(
                f"{target.name or 'the model'} must take and give float32 to be exported"
            )
        attributes: dict[str, Any] = {"target": len(self._targets)}
        self._targets.append(target)
        if operator == "embedding_bag_collection":
            attributes |= {"keys": arguments[3], "order": arguments[4]}
        elif operator == "dot_interaction":
            attributes |= {"features": target.plan._core.features, "dim": target.plan._core.dim}
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{_NODES[operator]}", inputs, attributes, dtype=dtype, shape=shape, version=1
        )

    def _entry(self, name: str, plan: Any) -> str:
        """A module may run several plans, such as with and without a ReLU. Tied bags are one."""
        if isinstance(plan, EmbeddingBag):
            name, plan = self._bags.setdefault(_identity_of(plan), (name, plan))
        while self.entries.setdefault(name, plan) is not plan:
            name += "+"
        return name

    def _note_readers(self, entry: str, features: Sequence[str]) -> None:
        self.tables[entry] = sorted({*self.tables.get(entry, ()), *features})

    def entries_of(self, number: int) -> dict[str, str]:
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


def _refuse_layers_in_branches(program: Any) -> None:
    """PyTorch traces a branch apart from the model, and our layers in it get no ONNX node."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if hasattr(module, "graph") else ():
            if getattr(node.target, "namespace", None) == "quantjit":
                raise ValueError(
                    "a converted layer inside torch.cond or a like operator cannot be exported; "
                    "give it the precision None, or use torch.where"
                )


def _trace(flat: FlatModel, nodes: _Nodes, outputs: list[str]) -> Any:
    sizes = [dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in flat.example.values()]
    with torch.no_grad(), without_constant_ones(), intercepting(nodes.add):
        example, shapes = tuple(flat.example.values()), {"tensors": tuple(sizes)}
        program = torch.export.export(flat, example, dynamic_shapes=shapes, strict=False)
    _refuse_layers_in_branches(program)
    zero_masked_queries(program)
    exported: Any = torch.onnx.export(program, opset_version=_OPSET, verbose=False)
    model = exported.model
    _set_names(model, list(flat.example), outputs)
    return model


def _set_names(model: Any, inputs: list[str], outputs: list[str]) -> None:
    """One value may be several outputs, or an input too, so each output gets a node of its own."""
    from onnxscript import ir

    graph = model.graph
    for name, value in zip(inputs, graph.inputs, strict=True):
        value.name = name
    for position, (name, value) in enumerate(zip(outputs, list(graph.outputs), strict=True)):
        output = ir.Value(name=name, shape=value.shape, type=value.type)
        graph.append(ir.node("Identity", [value], outputs=[output]))
        graph.outputs[position] = output
    ir.passes.common.NameFixPass()(model)  # An inner value that has one of the names gives way.


def _link(model: Any, nodes: _Nodes, file: str, memory: str) -> str:
    """Points the nodes at the model file, and returns what ties the two together."""
    from onnxscript import ir

    rows = ir.ExternalTensor(
        file,
        0,
        _ANCHOR_BYTES,
        ir.DataType.UINT8,
        shape=ir.Shape([_ANCHOR_BYTES]),
        name="quantjit.file",
    )
    anchor = ir.Value(
        name=rows.name, shape=rows.shape, type=ir.TensorType(rows.dtype), const_value=rows
    )
    linked = []
    for node in (node for node in model.graph.all_nodes() if node.domain == DOMAIN):
        number = node.attributes.pop("target").value
        if node.op_type != "DotInteraction":
            inputs = [anchor, *node.inputs]
            node.resize_inputs(len(inputs))
            for position, value in enumerate(inputs):
                node.replace_input_with(position, value)
            linked.append((node, nodes.entries_of(number) | {"file": file, "memory": memory}))
    if linked:
        model.graph.register_initializer(anchor)
    digests = [(name, digest_of(plan)) for name, plan in nodes.entries.items()]
    identity = hashlib.sha256(repr(digests).encode()).hexdigest()
    for node, attributes in linked:
        for name, text in (attributes | {"export": identity}).items():
            node.attributes[name] = ir.AttrString(name, text)
        # ONNX Runtime's errors and profiles give a node's name.
        node.name = f"{attributes.get('entry') or attributes['entry0']} ({node.name})"
    return identity


def _without_source_notes(model: Any) -> None:
    """The exporter records stack traces, with this host's paths in them."""
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    model.graph.metadata_props.clear()


def _replace(path: Path, contents: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary.write_bytes(contents)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_to_trace(converted: nn.Module) -> nn.Module:
    """A call may change a model. This copy shares its plans, even those of live tables."""
    layers = (module for module in converted.modules() if isinstance(module, Converted))
    plans = [binding.target.source for layer in layers for binding in layer.bindings()]
    return copy_model(converted, {id(x): x for x in (*plans, *converted.parameters())}, {})


def export_onnx(
    converted: nn.Module,
    inputs: Any,
    path: str | os.PathLike[str],
    *,
    memory: TableMemory = "mapped",
) -> None:
    """Writes a graph for ONNX Runtime to `path`, and its quantjit layers to PATH.safetensors.

    A session needs `quantjit.onnx_library()` registered. Every size may vary, unless the model's
    code fixes it.

    Args:
        inputs: An example: a tensor, a tuple of arguments or a dict of them. The graph's inputs
            have the arguments' names. A KeyedJaggedTensor becomes NAME.values and NAME.lengths, and
            NAME.weights if it has those.
        memory: How sessions load the tables.
    """
    from onnxscript import ir

    converted = converted_root(converted)
    _options.choice(memory, [m for m in get_args(TableMemory) if m != "pinned"], "memory")
    if any(weight.is_cuda for weight in converted.parameters()):
        raise ValueError("ONNX Runtime runs quantjit on the CPU; move the model there first")
    if any(hasattr(module, "sharding") for module in converted.modules()):
        raise ValueError("a sharded model cannot be exported")
    graph_path = Path(path).resolve()
    file = graph_path.with_name(f"{graph_path.name}.safetensors")
    graph_path.parent.mkdir(parents=True, exist_ok=True)
    model = _copy_to_trace(converted)
    flat, nodes = FlatModel(model, inputs).eval(), _Nodes(model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's exporter warns of its own insides.
        with torch.no_grad():
            result = flat.result(*(x.clone() for x in flat.example.values()))
        outputs, notes = names_of(result, flat.example)
        graph = _trace(flat, nodes, outputs)
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    identity = _link(graph, nodes, file.name, memory)
    merge_nodes(graph)
    features = json.dumps({"keys": flat.keys, "tables": nodes.tables})
    graph.metadata_props["quantjit.features"] = features
    _without_source_notes(graph)
    contents = ir.to_proto(graph).SerializeToString()

    writer = _core.Writer()
    writer.add_note("quantjit.export", identity)
    writer.add_note("quantjit.features", features)
    for name, plan in nodes.entries.items():
        writer.add(name, plan._core)
    writer.save(os.fsencode(file))
    _replace(graph_path, contents)
