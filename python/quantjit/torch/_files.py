"""Converted models in the model-file format. Entries bear the names of their modules."""

from collections.abc import Collection
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit._model_file import Path, TableMemory
from quantjit.torch import _assembly, _modules, _sharding, _torchrec
from quantjit.torch._survey import Layer, Survey, is_quantized, obstacle


def _entry_name(module_name: str) -> str:
    return module_name or "model"


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    named = chain(model.named_parameters(), model.named_buffers())
    return {name: tensor for name, tensor in named if name.rpartition(".")[2] != "_empty"}


def _storable(name: str, tensor: Tensor) -> Tensor:
    if tensor.is_quantized or tensor.is_complex() or tensor.is_meta:
        raise TypeError(f"{name} cannot be saved: it is {tensor.dtype} on {tensor.device}")
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.float64:  # The format has no such type, so its bits are kept.
        return tensor.contiguous().view(torch.int64)
    return tensor if tensor.is_floating_point() else tensor.long()


def save(converted: nn.Module, path: Path) -> None:
    """Writes the plans and all remaining parameters and buffers as one model file.

    Of a sharded model it writes this rank's tables, so give each rank a path of its own.
    """
    _assembly.unconverted(converted)
    entries: dict[str, Any] = {name: _storable(name, t) for name, t in _tensors(converted).items()}
    for name, module in converted.named_modules():
        if isinstance(module, _modules.Converted):
            entries |= {_entry_name(name) + end: part for end, part in module.entries().items()}
        elif is_quantized(module):
            raise TypeError(f"{name} cannot be saved: it is quantized by PyTorch and unconverted")
    qj.save(path, entries)


class _Loader:
    def __init__(self, file: qj.ModelFile, memory: TableMemory) -> None:
        self._file = file
        self._memory = memory

    def _table_entry(self, layer: Layer, position: int) -> str:
        if layer.kind != "collection":
            return _entry_name(layer.name)
        table = _torchrec.table_configs(layer.module)[position].name
        return _entry_name(layer.name) + _torchrec.table_suffix(position, table)

    def has(self, layer: Layer) -> bool:
        name = _entry_name(layer.name)
        entries = (self._table_entry(layer, 0), name + _sharding.OWNERS, name + ".folded")
        return any(entry in self._file for entry in entries)

    def placement(self, layers: list[Layer], group: Any) -> _assembly.Placement:
        """The saved placement if the file holds one rank's shard, and otherwise a balanced one."""
        placement = _assembly.Placement.balanced(layers, group)
        for layer in layers:
            if (entry := _entry_name(layer.name) + _sharding.OWNERS) in self._file:
                ranks, *owners = self._file.tensor(entry).tolist()
                if group is None or group.size() != ranks:
                    raise ValueError(
                        f"the file is one of {ranks} shards; pass a process_group of as many"
                    )
                placement.owners.update(zip(layer.tables, owners, strict=True))
        return placement

    def _check_shape(self, entry: str, *shape: int) -> str:
        if entry not in self._file:
            raise ValueError(f"the file lacks {entry}; is it another model's, or another rank's?")
        if self._file[entry].shape != shape:
            raise ValueError(f"{entry} has the shape {self._file[entry].shape}, not {shape}")
        return entry

    def _bag(self, layer: Layer, position: int) -> qj.EmbeddingBag:
        is_collection = layer.kind == "collection"
        table = _torchrec.table_configs(layer.module)[position] if is_collection else layer.module
        entry = self._table_entry(layer, position)
        self._check_shape(entry, table.num_embeddings, table.embedding_dim)
        return self._file.embedding_bag(entry, memory=self._memory)

    def module(self, layer: Layer, placement: _assembly.Placement) -> nn.Module:
        file, name, source = self._file, _entry_name(layer.name), layer.module
        if reason := obstacle(layer):
            raise ValueError(f"{name} was saved converted, but in this model {reason}")
        if layer.kind == "linear":
            self._check_shape(name, source.out_features, source.in_features)
            return _modules.Linear(source, file.linear(name))
        if layer.kind == "conv":
            return _modules.Conv2d(
                source, file.conv2d(self._check_shape(name, *source.weight.shape))
            )
        if layer.kind == "norm" and name + ".folded" in file:
            return _modules.FoldedBatchNorm(source)
        if layer.kind == "norm":
            plan = file.batch_norm(self._check_shape(name, source.num_features))
            return _modules.BatchNorm(source, plan, file.batch_norm(name + ".channels_last"))
        return _assembly.table_module(layer, placement, lambda i: self._bag(layer, i))

    def require_all_used(self, layers: list[Layer], tensors: Collection[str]) -> None:
        prefixes = tuple(f"{_entry_name(layer.name)}." for layer in layers)
        for entry in self._file:
            if entry not in tensors and not f"{entry}.".startswith(prefixes):
                raise ValueError(f"the model has no place for the file's {entry}")

    def tensor(self, name: str, like: Tensor) -> Tensor:
        values = torch.from_numpy(self._file.tensor(self._check_shape(name, *like.shape)))
        is_bits = like.dtype == torch.float64 and values.dtype == torch.int64
        values = values.view(like.dtype) if is_bits else values.to(like.dtype)
        return nn.Parameter(values, False) if isinstance(like, nn.Parameter) else values


def load(
    model: nn.Module,
    path: Path,
    *,
    process_group: Any = None,
    memory: TableMemory = "mapped",
    isa: str | None = None,
) -> nn.Module:
    """Returns, as a new module, the converted model that was saved at `path`.

    `model` gives the architecture only, and may be on the meta device. With a `process_group`,
    each rank loads only its own tables, from its own file or a whole model's.
    """
    survey = Survey(model)
    loader = _Loader(qj.load(path, isa=isa), memory)
    layers = [layer for layer in survey.layers if loader.has(layer)]
    placement = loader.placement(layers, process_group)
    replacements: dict[int, object] = {id(x.module): loader.module(x, placement) for x in layers}
    shared = {id(tensor): tensor for tensor in _tensors(model).values()}
    remaining = _tensors(survey.copy(replacements | shared))
    replacements |= {id(tensor): loader.tensor(name, tensor) for name, tensor in remaining.items()}
    loader.require_all_used(layers, remaining)
    left = [layer for layer in survey.layers if not loader.has(layer)]
    for layer in left:
        if is_quantized(layer.module):
            raise ValueError(f"the file lacks {layer.name}")
    reasons = {x.name: obstacle(x) or "it was saved unconverted" for x in left}
    return _assembly.assemble(survey, replacements, reasons, placement)
