"""Tables that lie on one rank each. Every rank runs the whole model on a batch of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit.torch import _torchrec
from quantjit.torch._exchange import Lockstep, Request
from quantjit.torch._modules import Embedding, EmbeddingBag, Table, data_of
from quantjit.torch._operators import naming_features
from quantjit.torch._torchrec import Lookups

OWNERS = ".owners"


def place(sizes: Mapping[str, int], ranks: int) -> dict[str, int]:
    """Gives each table, from the largest down, to the rank that has the least so far."""
    loads = [0] * ranks
    owners = {}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        owners[name] = loads.index(min(loads))
        loads[owners[name]] += sizes[name]
    return owners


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

    def __init__(self, source: nn.Module, plan: qj.EmbeddingBag | None, sharding: Sharding) -> None:
        super().__init__(source, plan)
        self.sharding = sharding

    def entries(self) -> dict[str, Any]:
        return self.sharding.record() | super().entries()

    def extra_repr(self) -> str:
        return f"on rank {self.sharding.owners[0]}"

    def _describe(self, *arguments: Any) -> tuple[Lookups, tuple[int, ...]]:
        """The flat lookups, and the shape of the result without its last size."""
        raise NotImplementedError

    def _look_up(self, *arguments: Any) -> Tensor:
        sharding, shape = self.sharding, []

        def ask() -> list[Request | None]:
            lookups, rows = self._describe(*arguments)
            shape.extend([*rows, self.embedding_dim])
            requests: list[Request | None] = [None] * sharding.group.size()
            size = int(np.prod(shape)) * sharding.dtype.itemsize
            requests[sharding.owners[0]] = Request(lookups, size)
            return requests

        def serve(lookups: Lookups) -> Tensor:
            return lookups.run(self.plan, self._skipped)

        replies = sharding.lockstep.exchange(sharding.name, ask, serve)
        return self._typed(sharding.rows(replies[sharding.owners[0]], *shape))


class ShardedEmbedding(_ShardedTable, Embedding):
    def _describe(self, *arguments: Any) -> tuple[Lookups, tuple[int, ...]]:
        return Lookups(data_of(arguments[0])), tuple(arguments[0].shape)


class ShardedEmbeddingBag(_ShardedTable, EmbeddingBag):
    def _describe(self, *arguments: Any) -> tuple[Lookups, tuple[int, ...]]:
        indices, offsets, weights = arguments
        if indices.dim() != (2 if offsets is None else 1) or getattr(offsets, "ndim", 1) != 1:
            raise ValueError("the input must be a vector with a vector of offsets, or a matrix")
        if weights is not None and weights.shape != indices.shape:
            raise ValueError("per_sample_weights must have the shape of the input")
        has_end = int(self.include_last_offset)
        if offsets is None:
            offsets = torch.arange(len(indices) + has_end) * indices.shape[1]
        weights = None if weights is None else data_of(weights)
        return Lookups(data_of(indices), offsets, weights), (max(len(offsets) - has_end, 0),)


class ShardedEmbeddingBagCollection(_torchrec.EmbeddingBagCollection):
    """`bags` has this rank's tables only."""

    _DEVICES = ("cpu",)

    def __init__(
        self, source: nn.Module, bags: Mapping[str, qj.EmbeddingBag], sharding: Sharding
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
        lookups = _torchrec.gather(features, names, self.is_weighted())
        assert lookups.offsets is not None
        batch = len(lookups.offsets) // len(columns)
        width = sum(self.dims[i] for i in columns)
        return Request(lookups, batch * width * self.sharding.dtype.itemsize), batch

    def _serve(self, lookups: Lookups) -> Tensor:
        own = self._columns[self.sharding.group.rank()]
        try:
            return lookups.run(self.plan, self._skipped)
        except (IndexError, ValueError) as error:
            raise naming_features(error, [self.features[i] for i in own]) from None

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
        return torch.cat([pieces[i] for i in sorted(pieces)], dim=1)
