"""Tables that lie on one rank each. Every rank runs the whole model on a batch of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

import quantjit as qj
from quantjit.torch._graph import operators
from quantjit.torch._layers.collections import EmbeddingBagCollection
from quantjit.torch._layers.features import Lookups, gather
from quantjit.torch._layers.tables import Embedding, EmbeddingBag, Table
from quantjit.torch._sharding.exchange import Lockstep, Request

OWNERS = ".owners"


def _place(sizes: Mapping[str, int], ranks: int) -> dict[str, int]:
    """Gives each table, from the largest down, to the rank that has the least so far."""
    loads = [0] * ranks
    owners = {}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        owners[name] = loads.index(min(loads))
        loads[owners[name]] += sizes[name]
    return owners


@dataclass
class Placement:
    """Which rank has each table, by the table's name. Without a group, this process has all."""

    group: Any = None
    lockstep: Lockstep | None = None
    owners: dict[str, int] = field(default_factory=dict)
    # What this rank knows of each table, be it its own or not. The ranks compare these.
    settings: dict[str, str] = field(default_factory=dict)
    digests: dict[str, int] = field(default_factory=dict)

    @classmethod
    def balanced(cls, sizes: Mapping[str, int], group: Any) -> "Placement":
        return cls() if group is None else cls(group, Lockstep(), _place(sizes, group.size()))

    def is_local(self, table: str) -> bool:
        return table not in self.owners or self.owners[table] == self.group.rank()


@dataclass(frozen=True)
class Sharding:
    """Where one module's tables are."""

    name: str
    group: Any
    lockstep: Lockstep
    owners: tuple[int, ...]
    dtype: torch.dtype

    def __deepcopy__(self, memo: object) -> "Sharding":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sharded model cannot be pickled; use quantjit.torch.save on each rank")

    def record(self) -> dict[str, Any]:
        return {OWNERS: np.array([self.group.size(), *self.owners])}

    def rows(self, reply: Tensor, *shape: int) -> Tensor:
        return (reply.view(self.dtype) if len(reply) else reply.to(self.dtype)).view(shape)


class _ShardedTable(Table):
    """`plan` is None on all ranks but the owner."""

    _DEVICES = ("cpu",)

    def __init__(self, source: Any, plan: qj.EmbeddingBag | None, sharding: Sharding) -> None:
        super().__init__(source, plan)
        self.sharding = sharding

    def entries(self) -> dict[str, Any]:
        return self.sharding.record() | super().entries()

    def extra_repr(self) -> str:
        return f"on rank {self.sharding.owners[0]}"

    def _plan_dtype(self) -> torch.dtype:
        return self.sharding.dtype

    def _widen(self) -> None:
        super()._widen()
        self.sharding = replace(self.sharding, dtype=torch.float32)

    def _flat(self, indices: Tensor, offsets: Any, weights: Any) -> tuple[Lookups, int]:
        """The lookups of pooled bags, with offsets, and the number of bags."""
        if indices.dim() != (2 if offsets is None else 1) or getattr(offsets, "ndim", 1) != 1:
            raise ValueError("the input must be a vector with a vector of offsets, or a matrix")
        if weights is not None and weights.shape != indices.shape:
            raise ValueError("per_sample_weights must have the shape of the input")
        has_end = int(self.include_last_offset)
        if offsets is None:
            offsets = torch.arange(len(indices) + has_end) * indices.shape[1]
        return Lookups(indices, offsets, weights), max(len(offsets) - has_end, 0)

    def _look_up(self, input: Tensor, offsets: Any, weights: Any, pools: bool) -> Tensor:
        sharding, shape = self.sharding, []

        def ask() -> list[Request | None]:
            lookups, bags = self._flat(input, offsets, weights) if pools else (Lookups(input), 0)
            shape.extend([*([bags] if pools else input.shape), self.embedding_dim])
            requests: list[Request | None] = [None] * sharding.group.size()
            size = int(np.prod(shape)) * sharding.dtype.itemsize
            requests[sharding.owners[0]] = Request(lookups, size)
            return requests

        def serve(asked: Lookups) -> Tensor:
            arrays = asked.indices, asked.offsets, asked.weights
            return operators.embedding_bag.run(self._binding.target, *arrays)

        replies = sharding.lockstep.exchange(sharding.name, ask, serve)
        rows = self._typed(sharding.rows(replies[sharding.owners[0]], *shape))
        return rows if weights is None else operators.depending(self._binding, rows, weights)


class ShardedEmbedding(_ShardedTable, Embedding):
    pass


class ShardedEmbeddingBag(_ShardedTable, EmbeddingBag):
    pass


class ShardedEmbeddingBagCollection(EmbeddingBagCollection):
    """`bags` has this rank's tables only."""

    _DEVICES = ("cpu",)

    def __init__(
        self, source: Any, bags: Mapping[str, qj.EmbeddingBag], sharding: Sharding
    ) -> None:
        super().__init__(source, bags)
        self.sharding = sharding
        owners = dict(zip(self.tables, sharding.owners, strict=True))
        self._columns = [
            [i for i, table in enumerate(self.column_tables) if owners[table] == rank]
            for rank in range(sharding.group.size())
        ]

    def entries(self) -> dict[str, Any]:
        return self.sharding.record() | super().entries()

    def _request(self, features: Any, columns: list[int]) -> tuple[Request, int]:
        names = [self.features[i] for i in columns]
        lookups = gather(features, names, self.is_weighted())
        batch = len(lookups.offsets) // len(columns)
        width = sum(self.dims[i] for i in columns)
        return Request(lookups, batch * width * self.sharding.dtype.itemsize), batch

    def _serve(self, lookups: Lookups) -> Tensor:
        return self._run(lookups, len(self._binding.target.features), None)

    def pool(self, features: Any) -> Tensor:
        batches: set[int] = set()

        def ask() -> list[Request | None]:
            requests = [self._request(features, c) if c else None for c in self._columns]
            batches.update(request[1] for request in requests if request)
            if len(batches) > 1:
                raise ValueError("the features differ in batch size")
            return [request[0] if request else None for request in requests]

        replies = self.sharding.lockstep.exchange(self.sharding.name, ask, self._serve)
        (batch,) = batches
        pieces: dict[int, Tensor] = {}
        for reply, columns in zip(replies, self._columns, strict=True):
            if dims := [self.dims[i] for i in columns]:
                rows = self.sharding.rows(reply, batch, sum(dims))
                pieces.update(zip(columns, rows.split(dims, dim=1), strict=True))
        pooled = torch.cat([pieces[i] for i in sorted(pieces)], dim=1)
        weights = features.weights() if self.is_weighted() else None
        return pooled if weights is None else operators.depending(self._binding, pooled, weights)
