"""Builds a converted model from its architecture and a model file."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import nn

import quantjit as qj
from quantjit._cuda import Device
from quantjit._embedding import OnBadIndex
from quantjit._model_file import Path, TableMemory
from quantjit._table import IdMapping
from quantjit.torch._convert import assembly, managed, plans
from quantjit.torch._convert.precision import Options, chosen_lookups
from quantjit.torch._convert.survey import Layer, Part, Survey, obstacle, shardable_sizes
from quantjit.torch._convert.ties import follow
from quantjit.torch._files import state
from quantjit.torch._files.archive import Archive
from quantjit.torch._files.live import base_of
from quantjit.torch._layers import dense, folded, sources
from quantjit.torch._layers.base import Converted, Tie
from quantjit.torch._layers.collections import table_suffix
from quantjit.torch._layers.summary import notes_of
from quantjit.torch._layers.tables import Lookup
from quantjit.torch._runtime.digests import digest_of
from quantjit.torch._runtime.moving import placed, require_device
from quantjit.torch._runtime.tensors import entry_name
from quantjit.torch._sharding.agreement import setting_up
from quantjit.torch._sharding.tables import OWNERS, Placement

# What a hook has recorded is no part of the model.
_INSIDE_HOOK = re.compile(r"(^|\.)_\w+_hooks\[\d+\]")
_ENTRY_KINDS = {"linear": "linear", "conv": "conv2d", "norm": "batch_norm"}


def _entry_of(part: Part) -> str:
    name = entry_name(part.layer.name)
    if part.layer.kind == "collection":
        return name + table_suffix(part.position, part.config.name)
    return f"{name}.embeddings.{part.config.name}" if part.layer.kind == "sequences" else name


def _shapes_of(part: Part) -> list[tuple[int, int]]:
    """A table has all its rows, or those that are left after pruning."""
    config = part.config
    counts = config.num_embeddings, getattr(config, "num_embeddings_post_pruning", None)
    return [(rows, config.embedding_dim) for rows in counts if rows is not None]


def _without_perceptrons_relu(layer: Layer, plan: qj.Linear) -> qj.Linear:
    """A Perceptron applies its own ReLU, so that a hook on its layer sees PyTorch's values."""
    owners = [parent for parent in layer.parents if sources.type_name(parent) == sources.PERCEPTRON]
    if not owners or not dense.has_activation(plan):
        return plan
    if not any(map(sources.applies_relu, owners)):
        raise ValueError(f"{layer.name} was saved with the activation relu, and has another")
    return qj.Linear._of(plan._core.with_relu(False))


class _Loader:
    """Makes the converted layers."""

    def __init__(self, archive: Archive, memory: TableMemory, isa: str | None, lookups: Options):
        self._archive, self._file = archive, archive.file
        self._memory, self._isa, self._lookups = memory, isa, lookups
        self._by_name: dict[str, Converted] = {}
        self._is_from_tool = cache(self._has_checkpoint_tables)

    def _record(self, layer: Layer) -> dict[str, Any]:
        return self._archive.layer(entry_name(layer.name))

    def _checkpoint_name(self, part: Part) -> str:
        """The name under which a checkpoint has a table, as the tool leaves it."""
        names = [sources.join(name, "weight") for name in part.names]
        return next((name for name in names if name in self._file), names[0])

    def _has_checkpoint_tables(self, layer: Layer) -> bool:
        parts = layer.parts if layer.has_tables and layer.kind != "sequences" else []
        return any(self._archive.kind(self._checkpoint_name(part)) == "table" for part in parts)

    def has(self, layer: Layer) -> bool:
        kinds = ("table", "keyed_table") if layer.has_tables else (_ENTRY_KINDS[layer.kind],)
        name = entry_name(layer.name)
        is_plan = any(self._archive.kind(_entry_of(part)) in kinds for part in layer.parts[:1])
        is_marked = name + OWNERS in self._file or name + ".folded" in self._file
        return is_plan or is_marked or "tie" in self._record(layer) or self._is_from_tool(layer)

    def placement(self, layers: list[Layer], group: Any) -> Placement:
        """The saved placement if the file holds one rank's shard, and otherwise a balanced one."""
        placement = Placement.balanced(shardable_sizes(layers), group)
        for layer in layers:
            if (entry := entry_name(layer.name) + OWNERS) in self._file:
                ranks, *owners = self._archive.tensor(entry).tolist()
                if group is None or group.size() != ranks:
                    raise ValueError(
                        f"the file is one of {ranks} shards; pass a process_group of as many"
                    )
                placement.owners.update(zip((p.name for p in layer.parts), owners, strict=True))
            parts = (part for part in layer.parts if part.name in placement.owners)
            placement.digests |= {p.name: d for p in parts if (d := self._digest(p)) is not None}
        return placement

    def _digest(self, part: Part) -> int | None:
        """A file without a manifest has none, so all the tables that it holds are read."""
        if part.name in self._archive.manifest["tables"]:
            return int(self._archive.manifest["tables"][part.name])
        is_here = self._is_from_tool(part.layer) or _entry_of(part) in self._file
        return digest_of(self._bag(part, "mapped")) if is_here else None

    def _leader(self, name: str) -> Any:
        if name not in self._by_name:
            return self._archive.tensor(name)
        # A table that lies on another rank has no plan here.
        return self._by_name[name].plan or self._file.embedding_bag(self._archive.take(name))

    def _tied_plan(self, part: Part) -> Any:
        name, tie = _entry_of(part), self._record(part.layer)["tie"]
        bias = self._archive.tensor(f"{name}.bias") if f"{name}.bias" in self._file else None
        options = tie["options"] | (tie["lookup"] | self._lookups if "lookup" in tie else {})
        plan = follow(part, self._leader(tie["leader"]), bias, options, self._isa, tie["out_type"])
        is_table, expected = part.layer.has_tables, tuple(part.source.weight.shape)
        shape = plan.table.shape if is_table else (plan.out_features, plan.in_features)
        if shape != expected:
            raise ValueError(f"{name} has the shape {shape}, not {expected}")
        return plan

    def _bag(self, part: Part, memory: TableMemory) -> Any:
        if "tie" in self._record(part.layer):
            return self._tied_plan(part)
        if self._is_from_tool(part.layer):
            entry = self._archive.take(self._checkpoint_name(part), *_shapes_of(part))
            return plans.bag(part, self._file.table(entry, memory=memory), self._lookups, self._isa)
        entry, shapes = _entry_of(part), _shapes_of(part)
        if self._archive.kind(entry) == "keyed_table":  # It may have any number of keys.
            shapes = [(self._file[entry].shape[0], part.config.embedding_dim)]
        self._archive.take(entry, *shapes)
        return self._file.embedding_bag(entry, memory=memory, **self._lookups)

    def _norm(self, layer: Layer, name: str) -> Converted:
        if name + ".folded" not in self._file:
            return dense.BatchNorm(layer.module, *self._norm_plans(layer, name))
        has_plans = name + ".unfolded" in self._file
        own = self._norm_plans(layer, name + ".unfolded") if has_plans else [None, None]
        return folded.FoldedBatchNorm(layer.module, *own)

    def _norm_plans(self, layer: Layer, name: str) -> list[Any]:
        entries = (
            self._archive.take(name + end, (layer.module.num_features,))
            for end in ("", ".channels_last")
        )
        return [self._file.batch_norm(entry) for entry in entries]

    def _product_plan(self, layer: Layer, name: str) -> Any:
        source = layer.module
        if "tie" in self._record(layer):
            return self._tied_plan(layer.parts[0])
        if layer.kind == "conv":
            return self._file.conv2d(self._archive.take(name, tuple(source.weight.shape)))
        if not layer.is_transposed:
            entry = self._archive.take(name, (source.out_features, source.in_features))
            return _without_perceptrons_relu(layer, self._file.linear(entry))
        if not self._archive.has_manifest:  # The tool has taken the weight for (outputs, inputs).
            raise ValueError(f"{name} is a Conv1D, which only quantjit.torch.convert can convert")
        return self._file.linear(self._archive.take(name, (source.nf, source.nx)))

    def _product(self, layer: Layer, name: str) -> Converted:
        plan, record = self._product_plan(layer, name), self._record(layer)
        if "norm" not in record:
            return assembly.product_module(layer, plan)
        if not isinstance(norm := self._by_name.get(record["norm"]), folded.FoldedBatchNorm):
            raise ValueError(f"the model has no place for the file's {record['norm']}")
        own_bias = self._archive.tensor(name + ".unfolded_bias").numpy()
        is_named = record.get("named", False)
        return folded.FOLDED_LAYERS[layer.kind](layer.module, plan, norm, own_bias, is_named)

    def _tables(self, layer: Layer, placement: Placement) -> Converted:
        module = assembly.table_module(layer, placement, lambda p: self._bag(p, self._memory))
        assert isinstance(module, Lookup)
        module.sharers = dict(self._record(layer).get("sharers", {}))
        if self._is_from_tool(layer):
            names = map(self._checkpoint_name, layer.parts)
            module.checkpoint_names = dict(zip(module.suffixes(), names, strict=True))
        return module

    def _module(self, layer: Layer, placement: Placement) -> Converted:
        name, record = entry_name(layer.name), self._record(layer)
        reason = obstacle(layer, may_have_parts=not self._archive.has_manifest)
        if reason and not (self._is_from_tool(layer) and reason == "it is torch.float64"):
            raise ValueError(f"{name} was saved converted, but in this model {reason}")
        if layer.has_tables:
            module = self._tables(layer, placement)
        else:
            module = (self._norm if layer.kind == "norm" else self._product)(layer, name)
        if record and not layer.is_quantized:
            module.retype(getattr(torch, record["dtype"]))
        return module

    def _note_tie(self, layer: Layer, is_sharded: bool) -> None:
        """Files from before release 0.3 do not list the sharers of a table, but their ties do."""
        module, tie = self._by_name[layer.name], self._record(layer)["tie"]
        leader = self._by_name.get(tie["leader"])
        if self._archive.is_before_0_3:
            other = tie["leader"] if leader is None else sources.join(tie["leader"], "weight")
            for table, sharer in ((leader, sources.join(layer.name, "weight")), (module, other)):
                if isinstance(table, Lookup):
                    table.sharers.setdefault("", []).append(sharer)
        if not is_sharded:
            module.tie = Tie(tie["leader"], digest_of(self._leader(tie["leader"])), tie["options"])

    def modules(self, layers: list[Layer], placement: Placement) -> dict[int, nn.Module]:
        """The new modules by the id of the old. Those that others refer to are made first."""
        for layer in sorted(layers, key=lambda x: ("tie" in self._record(x), x.kind != "norm")):
            self._by_name[layer.name] = self._module(layer, placement)
            if "tie" in self._record(layer):
                self._note_tie(layer, placement.group is not None)
        return {id(layer.module): self._by_name[layer.name] for layer in layers}

    def require_all_used(self, layers: list[Layer]) -> None:
        names = {entry_name(name) for layer in layers for name in layer.names}
        spare = [entry for entry in self._archive.unused(names) if not _INSIDE_HOOK.search(entry)]
        records = self._archive.manifest["layers"].items()
        spare += [name for name, record in records if "tie" in record and name not in names]
        if spare:
            raise ValueError(f"the model has no place for the file's {spare[0]}")


def load(
    model: nn.Module,
    path: Path,
    *,
    process_group: Any = None,
    memory: TableMemory = "huge_pages",
    isa: str | None = None,
    on_bad_index: OnBadIndex | None = None,
    ids: IdMapping | None = None,
    device: Device = "cpu",
    unchecked: Iterable[str] = (),
) -> nn.Module:
    """Returns, as a new module, the converted model that was saved at `path`.

    `model` gives the architecture only, and may be on the meta device. The file may also be a
    checkpoint that `quantjit quantize` wrote. With a `process_group`, each rank loads only its own
    tables, from its own file or a whole model's, and checks that the others have the same model.
    `on_bad_index` and `ids`, if given, replace what every table was saved with. `memory` is as
    for `ModelFile.table`; with "live", `make_live` has nothing to copy. On a GPU,
    tables with `memory="pinned"` stay in the host's memory.

    If the architecture differs from the saved one in a module, a function, a feature or a string,
    or lacks an object, a ValueError names the place. `unchecked` lists names or patterns that may
    differ, such as an object that was left over from training. A tensor's shape must always fit.
    """
    with setting_up(process_group) as agreement:
        require_device(device, process_group)
        survey, archive = Survey(model), Archive(qj.load(path, isa=isa), unchecked)
        lookups = chosen_lookups(on_bad_index=on_bad_index, ids=ids)
        loader = _Loader(archive, memory, isa, lookups)
        layers = [layer for layer in survey.layers if loader.has(layer)]
        left = [layer for layer in survey.layers if not loader.has(layer)]
        for name, module in [*((x.name, x.module) for x in left), *survey.others.items()]:
            if sources.is_quantized(module):
                raise ValueError(f"the file lacks {name}")
        if process_group is not None and any(
            e.kind == "keyed_table" for e in archive.file.values()
        ):
            raise ValueError(
                "keyed tables cannot be sharded; convert with the process_group instead"
            )
        placement = loader.placement(layers, process_group)
        modules = managed.with_stand_ins(survey, loader.modules(layers, placement))
        loaded = state.restore(survey, modules, archive)
        loader.require_all_used(layers)
        archive.require_no_differences()
        assembly.warn_of_other_tables(loaded, layers, lookups)
        saved = archive.manifest["unconverted"]
        reasons = {
            x.name: obstacle(x) or saved.get(x.name, "it was saved unconverted") for x in left
        }
        notes_of(assembly.finish(loaded, survey, isa, reasons, {})).base = base_of(archive)
        agreement.propose(loaded, placement)
    return placed(loaded, device)
