"""The modules that stand in for PyTorch's tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import quantjit as qj
from quantjit._arrays import Array
from quantjit.torch._graph import operators
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.nested import is_nested, map_nested
from quantjit.torch._runtime.binding import Binding


def skip_counts(bags: Sequence[qj.EmbeddingBag]) -> Array | None:
    """Counters for a call on these tables. Passing None spares the call the counting."""
    cores = [bag._core for bag in bags]
    skips = any(core.option("on_bad_index") == "skip" or core.table.is_keyed for core in cores)
    return np.zeros(len(bags), np.int64) if skips else None


def replace_bags(binding: Binding, plan: Any, bags: Sequence[qj.EmbeddingBag]) -> None:
    """`plan` reads `bags`. Counts that were kept so far go on."""
    if binding.target.skipped is None:
        binding.target.skipped = skip_counts(bags)
    binding.replace_plan(plan)


class Lookup(Converted):
    """A module with tables. Each has a key, which is "" if it is the module's only one."""

    def __init__(self, source: Any, plan: Any) -> None:
        super().__init__(source, plan)
        # By table: its name in the checkpoint of the tool that it came from, if it did.
        self.checkpoint_names: dict[str, str] = {}
        # By table: the other tensors that shared memory with its weight in the original.
        self.sharers: dict[str, list[str]] = {}

    def suffixes(self) -> dict[str, str]:
        """What each table's entry in a file adds to the module's name."""
        raise NotImplementedError

    def table_name(self, table: str) -> str:
        """The name of the module that held the table in the original."""
        raise NotImplementedError

    def bag(self, table: str) -> qj.EmbeddingBag | None:
        """None if the table is on another rank."""
        raise NotImplementedError

    def set_bags(self, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        raise NotImplementedError

    def skipped(self) -> dict[str, int]:
        """How many bad indices each table of this rank has skipped."""
        raise NotImplementedError

    def entries(self) -> dict[str, Any]:
        bags = {suffix: self.bag(table) for table, suffix in self.suffixes().items()}
        return {suffix: bag for suffix, bag in bags.items() if bag is not None}


class Table(Lookup):
    """Also accepts the input under the keyword `indices`, as PyTorch's quantized tables do."""

    is_keyed = False

    def __init__(self, source: Any, plan: qj.EmbeddingBag | None) -> None:
        super().__init__(source, plan)
        self._binding.target.skipped = skip_counts([] if plan is None else [plan])
        self.is_keyed = plan is not None and isinstance(plan.table, qj.KeyedTable)

    @property
    def original_shape(self) -> Sequence[int]:
        return self._shapes["weight"] or ()

    @property
    def num_embeddings(self) -> int:
        self._require_numbered_rows("num_embeddings")
        return self.original_shape[0]

    def __getattr__(self, name: str) -> Any:
        if name in ("weight", "num_embeddings"):
            self._require_numbered_rows(name)
        return super().__getattr__(name)

    def _require_numbered_rows(self, name: str) -> None:
        """A model that took its keys modulo the number of rows would read the wrong rows."""
        if self.is_keyed:
            raise AttributeError(
                f"{self.source_name or 'the table'} is keyed and can grow, so it has no {name}"
            )

    def suffixes(self) -> dict[str, str]:
        return {"": ""}

    def table_name(self, table: str) -> str:
        return self.source_name

    def bag(self, table: str) -> qj.EmbeddingBag | None:
        bag: qj.EmbeddingBag | None = self.plan
        return bag

    def set_bags(self, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        replace_bags(self._binding, bags[""], [bags[""]])
        self.is_keyed = isinstance(bags[""].table, qj.KeyedTable)

    def skipped(self) -> dict[str, int]:
        counts = self._binding.target.skipped
        return {} if self.plan is None else {"": 0 if counts is None else int(counts[0])}

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if "indices" in named:
            named["input"] = named.pop("indices")
        return super().__call__(*arguments, **named)

    def _look_up(self, input: Tensor, offsets: Any, weights: Any, pools: bool) -> Tensor:
        form = pools, pools and self.include_last_offset, self.embedding_dim, self._binding.dtype
        return self._typed(operators.embedding_bag(self._binding, input, offsets, weights, *form))


class Embedding(Table):
    def forward(self, input: Tensor) -> Tensor:
        if is_nested(input):
            return map_nested(self.forward, input, 0)
        return self._look_up(input, None, None, False)


class EmbeddingBag(Table):
    def _flattened(self, bags: Any, weights: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        if bags.layout != torch.jagged or bags.lengths() is not None:
            raise self._error(ValueError, "a nested input must be jagged, and have no holes")
        if weights is not None and not (
            is_nested(weights) and weights.offsets().equal(bags.offsets())
        ):
            raise self._error(ValueError, "per_sample_weights must be nested as the input is")
        offsets = bags.offsets() if self.include_last_offset else bags.offsets()[:-1]
        return bags.values(), offsets, None if weights is None else weights.values()

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if is_nested(input):
            return self._look_up(*self._flattened(input, per_sample_weights), True)
        return self._look_up(input, offsets, per_sample_weights, True)
