"""Builds a converted model from its architecture and a model file."""

import re
from typing import Any

import torch
from torch import nn

import quantjit as qj
from quantjit._cuda import Device
from quantjit._embedding import OnBadIndex
from quantjit._model_file import Path, TableMemory
from quantjit._table import IdMapping
from quantjit.torch import (
    _agreement,
    _assembly,
    _folded,
    _layers,
    _modules,
    _plans,
    _sharding,
    _state,
    _ties,
    _torchrec,
)
from quantjit.torch._archive import Archive
from quantjit.torch._digests import digest_of
from quantjit.torch._moving import placed, require_device
from quantjit.torch._precision import chosen_lookups
from quantjit.torch._saving import entry_name
from quantjit.torch._structure import check_structure
from quantjit.torch._survey import Layer, Survey, join, obstacle

# What a hook has recorded is no part of the model.
_INSIDE_HOOK = re.compile(r"(^|\.)_\w+_hooks\[\d+\]")
_ENTRY_KINDS = {"linear": "linear", "conv": "conv2d", "norm": "batch_norm"}


class _Loader:
    """Makes the converted layers."""

    def __init__(
        self, archive: Archive, memory: TableMemory, isa: str | None, lookups: dict[str, Any]
    ) -> None:
        self._archive, self._file = archive, archive.file
        self._memory, self._isa, self._lookups = memory, isa, lookups
        self._by_name: dict[str, _modules.Converted] = {}

    def _table_entry(self, layer: Layer, position: int) -> str:
        if layer.kind not in ("collection", "sequences"):
            return entry_name(layer.name)
        table = _torchrec.table_configs(layer.module)[position].name
        is_pooled = layer.kind == "collection"
        suffix = _torchrec.table_suffix(position, table) if is_pooled else f".embeddings.{table}"
        return entry_name(layer.name) + suffix

    def _weight_entries(self, layer: Layer) -> list[str]:
        """The names under which a checkpoint has the layer's tables, as the tool leaves them."""
        if layer.kind == "collection":
            return [f"{table}.weight" for table in layer.tables]
        found = [join(n, "weight") for n in layer.names if join(n, "weight") in self._file]
        return found[:1] if layer.kind in ("embedding", "bag") else []

    def _is_from_tool(self, layer: Layer) -> bool:
        return any(self._archive.kind(name) == "table" for name in self._weight_entries(layer))

    def has(self, layer: Layer) -> bool:
        name = entry_name(layer.name)
        kind = _ENTRY_KINDS.get(layer.kind, "table")
        markers = (name + _sharding.OWNERS, name + ".folded")
        is_plan = self._archive.kind(self._table_entry(layer, 0)) == kind
        is_marked = any(marker in self._file for marker in markers) or "tie" in self._archive.layer(
            name
        )
        return is_plan or is_marked or self._is_from_tool(layer)

    def placement(self, layers: list[Layer], group: Any) -> _assembly.Placement:
        """The saved placement if the file holds one rank's shard, and otherwise a balanced one."""
        placement = _assembly.Placement.balanced(layers, group)
        for layer in layers:
            if (entry := entry_name(layer.name) + _sharding.OWNERS) in self._file:
                ranks, *owners = self._archive.tensor(entry).tolist()
                if group is None or group.size() != ranks:
                    raise ValueError(
                        f"the file is one of {ranks} shards; pass a process_group of as many"
                    )
                placement.owners.update(zip(layer.tables, owners, strict=True))
            if group is not None:
                placement.digests |= self._digests(layer)
        return placement

    def _digests(self, layer: Layer) -> dict[str, int]:
        """A file without a manifest has none, so all the tables that it holds are read."""
        saved, digests = self._archive.manifest["tables"], {}
        for position, name in enumerate(layer.tables):
            if name in saved:
                digests[name] = saved[name]
            elif self._is_from_tool(layer) or self._table_entry(layer, position) in self._file:
                digests[name] = digest_of(self._bag(layer, position, "mapped"))
        return digests

    def _leader(self, name: str) -> Any:
        if name not in self._by_name:
            return self._archive.tensor(name)
        # A table that lies on another rank has no plan here.
        return self._by_name[name].plan or self._file.embedding_bag(self._archive.take(name))

    def _tied_plan(self, layer: Layer) -> Any:
        name = entry_name(layer.name)
        tie = self._archive.layer(name)["tie"]
        values = self._leader(tie["leader"])
        bias = self._archive.tensor(f"{name}.bias") if f"{name}.bias" in self._file else None
        layer.lookups = {0: tie.get("lookup", {}) | self._lookups}
        plan = _ties.follow(layer, values, bias, tie["options"], self._isa, tie["out_type"])
        shape = (
            (plan.out_features, plan.in_features) if layer.kind == "linear" else plan.table.shape
        )
        if shape != layer.module.weight.shape:
            raise ValueError(
                f"{name} has the shape {shape}, not {tuple(layer.module.weight.shape)}"
            )
        return plan

    def _bag(self, layer: Layer, position: int, memory: TableMemory) -> qj.EmbeddingBag:
        if "tie" in self._archive.layer(entry_name(layer.name)):
            bag: qj.EmbeddingBag = self._tied_plan(layer)
            return bag
        is_collection = layer.kind in ("collection", "sequences")
        table = _torchrec.table_configs(layer.module)[position] if is_collection else layer.module
        shapes = [
            (rows, table.embedding_dim)
            for rows in sorted(_torchrec.row_counts(table), reverse=True)
        ]
        if self._is_from_tool(layer):
            entry = self._archive.take(self._weight_entries(layer)[position], *shapes)
            layer.lookups[position] = self._lookups
            return _plans.bag(layer, position, self._file.table(entry, memory=memory), self._isa)
        entry = self._archive.take(self._table_entry(layer, position), *shapes)
        return self._file.embedding_bag(entry, memory=memory, **self._lookups)

    def _norm(self, layer: Layer, name: str) -> _modules.Converted:
        if name + ".folded" not in self._file:
            return _layers.BatchNorm(layer.module, *self._norm_plans(layer, name))
        has_plans = name + ".unfolded" in self._file
        plans = self._norm_plans(layer, name + ".unfolded") if has_plans else [None, None]
        return _folded.FoldedBatchNorm(layer.module, *plans)

    def _norm_plans(self, layer: Layer, name: str) -> list[Any]:
        entries = (
            self._archive.take(name + end, (layer.module.num_features,))
            for end in ("", ".channels_last")
        )
        return [self._file.batch_norm(entry) for entry in entries]

    def _product(self, layer: Layer, name: str) -> _modules.Converted:
        source, record = layer.module, self._archive.layer(name)
        if layer.is_transposed:
            # The tool would have taken the weight for (outputs, inputs).
            if not self._archive.has_manifest:
                raise ValueError(
                    f"{name} is a Conv1D, which only quantjit.torch.convert can convert"
                )
            return _layers.TransposedLinear(
                source, self._file.linear(self._archive.take(name, (source.nf, source.nx)))
            )
        if "tie" in record:
            plan = self._tied_plan(layer)
        elif layer.kind == "linear":
            plan = self._file.linear(
                self._archive.take(name, (source.out_features, source.in_features))
            )
        else:
            plan = self._file.conv2d(self._archive.take(name, tuple(source.weight.shape)))
        if "norm" not in record:
            return (_layers.Linear if layer.kind == "linear" else _layers.Conv2d)(source, plan)
        norm = self._by_name.get(record["norm"])
        if not isinstance(norm, _folded.FoldedBatchNorm):
            raise ValueError(f"the model has no place for the file's {record['norm']}")
        own_bias = self._archive.tensor(name + ".unfolded_bias").numpy()
        return _folded.FOLDED_LAYERS[layer.kind](source, plan, norm, own_bias)

    def _module(self, layer: Layer, placement: _assembly.Placement) -> _modules.Converted:
        name = entry_name(layer.name)
        if self._is_from_tool(layer) and _plans.out_dtype(layer) == torch.float64:
            layer.out_type = "float32"
        elif reason := obstacle(layer, may_have_parts=not self._archive.has_manifest):
            raise ValueError(f"{name} was saved converted, but in this model {reason}")
        if layer.kind == "norm":
            module = self._norm(layer, name)
        elif layer.kind in ("linear", "conv"):
            module = self._product(layer, name)
        else:
            module = _assembly.table_module(
                layer, placement, lambda i: self._bag(layer, i, self._memory)
            )
        if isinstance(module, _modules.Lookup) and self._is_from_tool(layer):
            module.checkpoint_names = dict(
                zip(module.suffixes(), self._weight_entries(layer), strict=True)
            )
        record = self._archive.layer(name)
        if tie := record.get("tie"):
            module.tie = _modules.Tie(tie["leader"], tie["digest"], tie["options"])
        return module.to(getattr(torch, record["dtype"])) if record else module

    def modules(self, layers: list[Layer], placement: _assembly.Placement) -> dict[int, nn.Module]:
        """The new modules by the id of the old. Those that others refer to are made first."""

        def rank(layer: Layer) -> tuple[bool, bool]:
            return "tie" in self._archive.layer(entry_name(layer.name)), layer.kind != "norm"

        for layer in sorted(layers, key=rank):
            self._by_name[layer.name] = self._module(layer, placement)
        return {id(layer.module): self._by_name[layer.name] for layer in layers}

    def require_all_used(self, layers: list[Layer]) -> None:
        prefixes = tuple(f"{entry_name(name)}." for layer in layers for name in layer.names)
        for entry in self._file:
            is_spare = f"{entry}.".startswith(prefixes) or _INSIDE_HOOK.search(entry)
            if entry not in self._archive.used and not is_spare:
                raise ValueError(f"the model has no place for the file's {entry}")
        tied = {
            name for name, record in self._archive.manifest["layers"].items() if "tie" in record
        }
        if unknown := tied - {entry_name(layer.name) for layer in layers}:
            raise ValueError(f"the model has no place for the file's {min(unknown)}")


def load(
    model: nn.Module,
    path: Path,
    *,
    process_group: Any = None,
    memory: TableMemory = "mapped",
    isa: str | None = None,
    on_bad_index: OnBadIndex | None = None,
    ids: IdMapping | None = None,
    device: Device = "cpu",
) -> nn.Module:
    """Returns, as a new module, the converted model that was saved at `path`.

    `model` gives the architecture only, and may be on the meta device. The file may also be a
    checkpoint that `quantjit quantize` wrote. With a `process_group`, each rank loads only its own
    tables, from its own file or a whole model's, and checks that the others have the same model.
    `on_bad_index` and `ids`, if given, replace what every table was saved with. On a GPU,
    tables with `memory="pinned"` stay in the host's memory.
    """
    with _agreement.setting_up(process_group) as agreement:
        require_device(device, process_group)
        survey, archive = Survey(model), Archive(qj.load(path, isa=isa))
        lookups = chosen_lookups(on_bad_index=on_bad_index, ids=ids)
        loader = _Loader(archive, memory, isa, lookups)
        layers = [layer for layer in survey.layers if loader.has(layer)]
        left = [layer for layer in survey.layers if not loader.has(layer)]
        for name, module in [*((x.name, x.module) for x in left), *survey.others.items()]:
            if _modules.is_quantized(module):
                raise ValueError(f"the file lacks {name}")
        placement = loader.placement(layers, process_group)
        loaded = _state.restore(survey, loader.modules(layers, placement), archive)
        loader.require_all_used(layers)
        _assembly.warn_of_other_tables(loaded, layers, lookups)
        check_structure(loaded, archive.manifest["structure"])
        saved_reasons = archive.manifest["unconverted"]
        reasons = {
            x.name: obstacle(x) or saved_reasons.get(x.name, "it was saved unconverted")
            for x in left
        }
        agreement.propose(_assembly.adapt(loaded, survey, reasons, isa), placement)
    return placed(loaded, device)
