"""Turns TorchRec's managed-collision collections into keyed tables.

Such a collection maps raw ids to row numbers, and gives those to its tables. A keyed table does
both, so the mapping can go if nothing else sees the row numbers.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from quantjit.torch._convert.survey import Survey, has_hooks
from quantjit.torch._layers.keyed import RawIds, keyed_like
from quantjit.torch._layers.sources import join, type_name
from quantjit.torch._layers.tables import Lookup

_MODULES = "torchrec.modules.mc_embedding_modules"
_COLLECTIONS = {f"{_MODULES}.ManagedCollisionEmbedding{kind}Collection" for kind in ("", "Bag")}
_MAPPING = "torchrec.modules.mc_modules.ManagedCollisionCollection"
_SORTED_IDS = "torchrec.modules.mc_modules.MCHManagedCollisionModule"
_FREE_SLOT = torch.iinfo(torch.int64).max

Modules = dict[int, nn.Module]  # The new modules by the id of the old.


def _collections(survey: Survey) -> Iterator[tuple[str, Any]]:
    return ((n, m) for n, m in survey.model.named_modules() if type_name(m) in _COLLECTIONS)


def _tables(collection: Any, modules: Mapping[int, nn.Module]) -> list[tuple[Any, str]]:
    """For each table, its converted module or None, and its key there."""
    holder = collection._embedding_module
    names = [config.name for config in collection._managed_collision_collection.embedding_configs()]
    if id(holder) in modules or not hasattr(holder, "embeddings"):
        return [(modules.get(id(holder)), name) for name in names]
    return [(modules.get(id(holder.embeddings[name])), "") for name in names]


def _mappers(collection: Any) -> list[Any]:
    """TorchRec pairs them with the tables by position, and not by name."""
    return list(collection._managed_collision_collection._managed_collision_modules.values())


def _obstacle(collection: Any, survey: Survey, modules: Modules) -> str | None:
    mapping, holder = collection._managed_collision_collection, collection._embedding_module
    if type_name(mapping) != _MAPPING or any(
        type_name(m) != _SORTED_IDS for m in _mappers(collection)
    ):
        return "only an MCHManagedCollisionModule can become a keyed table"
    tables = _tables(collection, modules)
    if not all(isinstance(module, Lookup) for module, _ in tables):
        return "its tables are not converted"
    if collection._return_remapped_features or getattr(holder, "_need_indices", False):
        return "the model asks for the row numbers"
    inside = [*mapping.modules(), *holder.modules()]
    parts = (p for layer in survey.layers if layer.module in inside for p in layer.parts)
    if not all(map(survey.has_one_name, inside)) or any(map(survey.sharers, parts)):
        return "the model has another way to it or to its tables"
    if any(map(has_hooks, inside)):
        return "it has hooks"
    hashes = {
        m._input_hash_func and (m._input_hash_func, m._input_hash_size)
        for m in _mappers(collection)
    }
    if len(hashes) != 1 or any(m._output_global_offset for m in _mappers(collection)):
        return "its tables hash their ids differently, or are shards"
    return None


def _stand_in(collection: Any) -> Modules:
    first = _mappers(collection)[0]
    stand_in = RawIds(first._input_hash_func, first._input_hash_size)
    return {id(collection._managed_collision_collection): stand_in}


def _key_table(module: Lookup, table: str, mapper: Any) -> None:
    ids, rows = mapper._mch_sorted_raw_ids.cpu(), mapper._mch_remapped_ids_mapping.cpu()
    is_used, bag = ids != _FREE_SLOT, module.bag(table)
    assert bag is not None
    keys, numbers = ids[is_used].numpy(), rows[is_used].numpy()
    module.set_bags({table: keyed_like(bag, keys, numbers, default=mapper.output_size() - 1)})


def key_tables(survey: Survey, modules: Modules, may_key: bool) -> dict[str, str]:
    """Changes the tables in `modules`, and adds stand-ins. Returns why other mappings stay."""
    left = {}
    for name, collection in _collections(survey):
        reason = _obstacle(collection, survey, modules)
        if reason or not may_key:
            path = join(name, "_managed_collision_collection")
            left[path] = reason or "keyed tables cannot be sharded or put on a GPU"
            continue
        for place, mapper in zip(_tables(collection, modules), _mappers(collection), strict=True):
            _key_table(*place, mapper)
        modules |= _stand_in(collection)
    return left


def with_stand_ins(survey: Survey, modules: Modules) -> Modules:
    """Adds them for the collections whose tables were loaded as keyed ones."""
    for name, collection in _collections(survey):
        bags = (m.bag(table) for m, table in _tables(collection, modules) if m is not None)
        if not any(bag is not None and bag.table._core.is_keyed for bag in bags):
            continue
        if reason := _obstacle(collection, survey, modules):
            raise ValueError(
                f"{name or 'the model'} was saved with keyed tables, but here {reason}"
            )
        modules = modules | _stand_in(collection)
    return modules
