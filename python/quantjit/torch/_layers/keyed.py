"""Keyed tables in a converted model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

import quantjit as qj
from quantjit._arrays import Data, as_array
from quantjit.torch._layers.tables import Table
from quantjit.torch._runtime.plans import bag_like, options_of


class RawIds(nn.Module):
    """Stands in for TorchRec's mapping from ids to rows, in front of keyed tables."""

    def __init__(self, hash_ids: Callable[[Tensor, int], Tensor] | None, hash_size: int) -> None:
        super().__init__()
        self.hash_ids, self.hash_size = hash_ids, hash_size

    def forward(self, features: Any) -> Any:
        if self.hash_ids is None:
            return features
        return type(features)(
            features.keys(),
            self.hash_ids(features.values(), self.hash_size),
            features.weights_or_none(),
            features.lengths(),
            stride=features.stride(),
            stride_per_key_per_rank=features._stride_per_key_per_rank,
            inverse_indices=features.inverse_indices_or_none(),
        )

    def evict(self) -> dict[str, Tensor]:
        return {}


def keyed_like(bag: qj.EmbeddingBag, keys: Any, rows: Any, default: int | None) -> qj.EmbeddingBag:
    """The same lookups, where `keys[i]` reads row `rows[i]` and any other key the row `default`."""
    table, packed = bag.table, bag.table.packed

    def picked(numbers: Any) -> qj.EmbeddingTable:
        form: Any = {"dim": table.shape[1], "layout": table.layout}
        return qj.EmbeddingTable.from_packed(packed[numbers], table.format, **form)

    keyed = qj.KeyedTable(
        keys, picked(rows), default=None if default is None else picked([default])
    )
    options = options_of(bag) | {"ids": "rows", "pruning": "none", "isa": bag.isa}
    if options["padding_idx"] is not None:
        options["padding_idx"] = int(keys.astype(np.int64)[options["padding_idx"]])
    return bag_like(keyed, (), options)


def make_keyed(table: nn.Module, keys: Data, *, default: int | None = None) -> qj.KeyedTable:
    """Makes a converted Embedding or EmbeddingBag take keys, in place, and returns its new table.

    `keys[i]` is the key of row i. An unknown key reads a copy of the row `default`, or without that
    is a bad index. The table can then grow, so reading its `weight` or `num_embeddings` is an
    error. Keys are taken as they are, with no modulo. `padding_idx` becomes the key of its row.
    """
    if not isinstance(table, Table) or hasattr(table, "sharding"):
        raise TypeError("table must be a converted Embedding or EmbeddingBag that is not sharded")
    bag, keys = table.plan, as_array(keys, "keys")
    name, count = table.source_name or "the table", bag.table.shape[0]
    if isinstance(bag.table, qj.LiveTable) or bag.device != "cpu" or len(bag._core.row_map):
        raise ValueError(f"{name} is live or keyed already, is on a GPU, or is pruned")
    if sharers := table.sharers.get(""):
        raise ValueError(f"{name} cannot be keyed: {sharers[0]} has a copy of its weight")
    if keys.shape != (count,) or len(np.unique(keys)) != count:
        raise ValueError(f"keys must have a different key for each of the {count} rows")
    if default is not None and not 0 <= default < count:
        raise IndexError(f"default is {default}, outside [0, {count})")
    table.set_bags({"": keyed_like(bag, keys, slice(None), default)})
    if (padding := vars(table).get("padding_idx")) is not None:
        vars(table)["padding_idx"] = int(keys.astype(np.int64)[padding])
    keyed: qj.KeyedTable = table.plan.table
    return keyed
