"""Writes an export's graph and model file, and ties the two together."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import quantjit as qj
from quantjit import _core
from quantjit.torch._onnx.conditions import Condition, program_of, text_of
from quantjit.torch._onnx.nodes import DOMAIN, Nodes
from quantjit.torch._runtime.digests import contents_of
from quantjit.torch._runtime.plans import options_of

# A weight of this size moves from the graph to the model file, since a graph is limited to 2 GB.
_LARGE_WEIGHT_BYTES = 1 << 20
# ONNX Runtime's error for a file that is too short gives this name.
_FILE_INPUT = "the model file that was exported together with this graph"
# A file with keyed tables changes its size when it is patched, so the graph holds only its start.
_STUB_BYTES = 128


def _bytes_of(weight: Any) -> Any:
    return np.ascontiguousarray(weight.const_value.numpy()).reshape(-1).view(np.uint8)


def _identity(entries: Mapping[str, Any], weights: Sequence[Any], features: str) -> str:
    """Covers all but the rows of tables, so that a patched model file still fits its graph."""
    digest = hashlib.sha256(features.encode())
    for name, plan in entries.items():
        description, arrays = contents_of(plan)
        if isinstance(plan, qj.EmbeddingBag):
            table, arrays = plan.table, [plan._core.row_map]
            shape = table._core.rows, table._core.dim  # A keyed table has no fixed rows.
            description = (shape, table.format, options_of(plan)), table.layout
        sizes = plan._core.shape if isinstance(plan, qj.Conv2d) else ()
        digest.update(repr((name, description, sizes, [x.shape for x in arrays])).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
    for weight in weights:
        digest.update(repr((weight.dtype.name, list(weight.shape))).encode())
        digest.update(_bytes_of(weight).data)
    return digest.hexdigest()


def _constant(graph: Any, name: str, values: Any) -> Any:
    from onnxscript import ir

    tensor = ir.tensor(values, name=name)
    value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def _put_first(graph: Any, node: Any) -> None:
    graph.insert_before(graph[0], node)


def _interpose(graph: Any, value: Any, op_type: str, operand: Any) -> None:
    """Gives the readers of `value` the result of an operator that leaves it as it is."""
    from onnxscript import ir

    readers = list(value.uses())
    result = ir.Value(name=f"{value.name} ({op_type})", shape=value.shape, type=value.type)
    _put_first(graph, ir.node(op_type, [value, operand], outputs=[result]))
    for node, position in readers:
        node.replace_input_with(position, result)


@contextmanager
def _staged(path: Path) -> Iterator[Any]:
    """A file that replaces `path` at its `commit`, and otherwise leaves no trace."""
    file = _core.AtomicFile(os.fsencode(path))
    try:
        yield file
    finally:
        file.discard()


class Export:
    """All files are written in full, under temporary names, before any replaces an old one."""

    def __init__(self, model: Any, nodes: Nodes, features: str, file: Any) -> None:
        from onnxscript import ir

        entries = nodes.entries
        bags = {name: plan for name, plan in entries.items() if isinstance(plan, qj.EmbeddingBag)}
        has_keys = any(isinstance(bag.table, qj.KeyedTable) for bag in bags.values())
        self._tables, self._live_name = sorted(bags), uuid.uuid4().hex
        self._model, self._file, graph = model, file, model.graph
        weights = list(graph.initializers.values())
        self._identity = _identity(entries, weights, features + "".join(sorted(nodes.notes)))
        large = (w for w in weights if w.const_value.nbytes >= _LARGE_WEIGHT_BYTES and not has_keys)
        self._weights = {f"quantjit.graph.{i}": weight for i, weight in enumerate(large)}
        model.metadata_props["quantjit.features"] = features
        model.opset_imports[DOMAIN] = 1
        self._offsets = file.write_model(self._writer(nodes, features))
        self._staged_path = Path(os.fsdecode(file.finish()))
        size = _STUB_BYTES if has_keys else self._staged_path.stat().st_size
        self._contents = ir.val(_FILE_INPUT, ir.DataType.UINT8, [size])
        for node in graph.all_nodes():
            if node.domain == DOMAIN and {"entry", "entry0"} & node.attributes.keys():
                self._read_file_in(node)
        for name, weight in self._weights.items():
            self._copy_at_load(name, weight)

    def _writer(self, nodes: Nodes, features: str) -> Any:
        writer = _core.Writer()
        writer.add_note("quantjit.export", self._identity)
        writer.add_note("quantjit.features", features)
        for key, text in nodes.notes.items():
            writer.add_note(key, text)
        for name, plan in nodes.entries.items():
            writer.add(name, plan._core)
        for name, weight in self._weights.items():
            writer.add_bytes(name, "U8", values := _bytes_of(weight), values.shape)
        return writer

    def _read_file_in(self, node: Any) -> None:
        inputs = [self._contents, *node.inputs]
        node.resize_inputs(len(inputs))
        for position, value in enumerate(inputs):
            node.replace_input_with(position, value)

    def _copy_at_load(self, name: str, weight: Any) -> None:
        """ONNX Runtime would use the weight in the mapped file, where `cp` can change it. A session
        computes a reshaped constant once, and so has a copy of its own.
        """
        from onnxscript import ir

        shape = _constant(self._model.graph, f"{name}.shape", np.array(weight.shape, np.int64))
        _interpose(self._model.graph, weight, "Reshape", shape)
        weight.shape = ir.Shape([weight.const_value.size])

    def _header(self) -> bytes:
        with self._staged_path.open("rb") as file:
            return file.read(int.from_bytes(file.read(8), "little"))

    def require(self, conditions: Sequence[Condition]) -> None:
        """Puts a node in front of all others that refuses a request which breaks a condition."""
        from onnxscript import ir

        graph = self._model.graph
        if not conditions and not self._weights:
            return
        names = [value.name for value in graph.inputs]
        attributes: dict[str, Any] = {"inputs": len(names), "conditions": len(conditions)}
        attributes |= {f"input{i}": name for i, name in enumerate(names)}
        for i, condition in enumerate(conditions):
            attributes[f"condition{i}"] = program_of(condition, names)
            attributes[f"text{i}"] = text_of(condition)
        attributes["header"] = self._header().decode() if self._weights else ""
        # The node gives an empty list of axes. Adding those costs no copy, but makes readers wait.
        no_axes = ir.val("quantjit.checked", ir.DataType.INT64, [0])
        for value in graph.inputs:
            _interpose(graph, value, "Unsqueeze", no_axes)
        inputs = [self._contents, *graph.inputs]
        node = ir.node(
            "Require", inputs, attributes, domain=DOMAIN, outputs=[no_axes], name="sizes"
        )
        _put_first(graph, node)

    def trial(self) -> tuple[bytes, Path]:
        """The graph and its folder for a session before the commit. It copies no table."""
        return self._graph_bytes(self._staged_path.name, "mapped"), self._staged_path.parent

    def _file_attributes(self, file_name: str, memory: str) -> dict[str, str]:
        """Two exports may differ only in their rows, so live ones also get a random name."""
        attributes = {"file": file_name, "memory": memory, "export": self._identity}
        return attributes | ({"live": self._live_name} if memory == "live" else {})

    def _graph_bytes(self, file_name: str, memory: str) -> bytes:
        """The graph, for a model file of this name in the graph's folder."""
        from onnxscript import ir

        places = [(weight, self._offsets[name]) for name, weight in self._weights.items()]
        for value, offset in [*places, (self._contents, 0)]:
            length = int(value.shape[0] * value.dtype.itemsize)
            value.const_value = ir.ExternalTensor(
                file_name, offset, length, value.dtype, shape=value.shape, name=value.name
            )
        attributes = self._file_attributes(file_name, memory)
        for node, _ in self._contents.uses():
            self._model.graph.register_initializer(self._contents)
            for name, text in attributes.items():
                node.attributes[name] = ir.AttrString(name, text)
        ir.passes.common.NameFixPass()(self._model)  # An inner value gives way to an input's name.
        contents: bytes = ir.to_proto(self._model).SerializeToString()
        return contents

    def _control_bytes(self, file_name: str) -> bytes:
        """The graph that applies a delta to the tables of this export's sessions."""
        from onnxscript import ir

        shape, kinds = self._contents.shape, ir.DataType
        stored = ir.ExternalTensor(
            file_name, 0, shape[0], kinds.UINT8, shape=shape, name=_FILE_INPUT
        )
        file = ir.val(_FILE_INPUT, kinds.UINT8, shape, const_value=stored)
        delta = ir.val("delta", kinds.UINT8, ["bytes"])
        outputs = [
            ir.val("version", kinds.STRING, []),
            ir.val("skipped", kinds.INT64, [len(self._tables)]),
        ]
        attributes = self._file_attributes(file_name, "live")
        node = ir.node("ApplyDelta", [file, delta], attributes, domain=DOMAIN, outputs=outputs)
        opsets = {name: self._model.opset_imports[name] for name in ("", DOMAIN)}
        graph = ir.Graph(
            [delta],
            outputs,
            nodes=[node],
            initializers=[file],
            opset_imports=opsets,
            name="control",
        )
        model = ir.Model(graph, ir_version=self._model.ir_version)
        model.metadata_props["quantjit.tables"] = json.dumps(self._tables)
        contents: bytes = ir.to_proto(model).SerializeToString()
        return contents

    def commit(self, graph_path: Path, memory: str) -> None:
        file_name = model_path_of(graph_path).name
        graphs = {graph_path: self._graph_bytes(file_name, memory)}
        if memory == "live":
            control_path = graph_path.with_name(f"{graph_path.stem}.control{graph_path.suffix}")
            graphs[control_path] = self._control_bytes(file_name)
        with ExitStack() as stack:
            staged = [stack.enter_context(_staged(path)) for path in graphs]
            for graph, contents in zip(staged, graphs.values(), strict=True):
                graph.write(contents)
                graph.finish()
            for file in (self._file, *staged):
                file.commit()


def model_path_of(graph_path: Path) -> Path:
    return graph_path.with_name(f"{graph_path.name}.safetensors")


def staged_model_file(graph_path: Path) -> Any:
    graph_path.parent.mkdir(parents=True, exist_ok=True)
    return _staged(model_path_of(graph_path))
