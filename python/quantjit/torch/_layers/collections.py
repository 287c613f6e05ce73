"""The modules that stand in for TorchRec's collections of tables."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

import quantjit as qj
from quantjit.torch._graph import operators
from quantjit.torch._graph.dispatch import CALL_ERRORS, name_in
from quantjit.torch._layers.features import Lookups, gather
from quantjit.torch._layers.sources import join, table_configs
from quantjit.torch._layers.tables import Lookup, replace_bags, skip_counts
from quantjit.torch._runtime.binding import Binding, Target


def table_suffix(position: int, table: str) -> str:
    """What a table's entry adds to the collection's name. The position tells C++ the order."""
    return f".{position}.{table}"


class TableView(NamedTuple):
    """Stands in for the module in which TorchRec keeps a table's weight."""

    weight: Tensor
    num_embeddings: int
    embedding_dim: int
    binding: Binding


class _TableViews(Mapping[str, TableView]):
    def __init__(self, collection: "Collection") -> None:
        self._collection = collection

    def __getitem__(self, table: str) -> TableView:
        return self._collection._view_of(table)

    def __iter__(self) -> Iterator[str]:
        return iter(self._collection.tables)

    def __len__(self) -> int:
        return len(self._collection.tables)


class Collection(Lookup):
    """`bags` has the plans of this rank's tables, by their names."""

    _PARAMETERS = ()
    _HOLDER = ""  # The attribute in which TorchRec keeps the tables.

    def __init__(self, source: Any, plan: Any, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        super().__init__(source, plan)
        self.configs = table_configs(source)
        self.tables = [config.name for config in self.configs]
        self.by_table = {name: Binding(Target(bags.get(name))) for name in self.tables}
        self._table_shapes = {c.name: (c.num_embeddings, c.embedding_dim) for c in self.configs}
        self._table_shapes |= {name: bag.table.shape for name, bag in bags.items()}  # If pruned.

    @property
    def device(self) -> torch.device:
        return self._place

    @property
    def bags(self) -> dict[str, qj.EmbeddingBag]:
        return {name: bag for name in self.tables if (bag := self.bag(name)) is not None}

    def table_name(self, table: str) -> str:
        return join(self.source_name, f"{self._HOLDER}.{table}")

    def bag(self, table: str) -> qj.EmbeddingBag | None:
        bag: qj.EmbeddingBag | None = self.by_table[table].target.source
        return bag

    def set_bags(self, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        for table, bag in bags.items():
            replace_bags(self.by_table[table], bag, [bag])

    def bindings(self) -> Iterator[Binding]:
        return chain(super().bindings(), self.by_table.values())

    def finish(self, name: str) -> None:
        super().finish(name)
        for table, binding in self.by_table.items():
            binding.target.name = self.table_name(table)

    def _change_plans(self, change: Callable[[Any], Any]) -> None:
        changed = {table: binding.changed(change) for table, binding in self.by_table.items()}
        super()._change_plans(change)
        self.by_table = changed

    def _view_of(self, table: str) -> TableView:
        shape, binding = self._table_shapes[table], self.by_table[table]
        values = partial(operators.parameter, binding, 0, shape, self._dtype)
        return TableView(self._weight_like(table, shape, values, binding), *shape, binding)

    def _gather(self, features: Any, names: list[str], weighted: bool) -> Lookups:
        try:
            return gather(features, names, weighted)
        except CALL_ERRORS as error:
            raise name_in(error, self.source_name) from None


class EmbeddingCollection(Collection):
    """TorchRec's quantized tables without pooling. The float ones are plain Embeddings."""

    _HOLDER = "embeddings"
    embeddings = property(_TableViews)

    def __init__(self, source: Any, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        super().__init__(source, None, bags)
        self._given_configs = source.embedding_configs()
        self._names_by_table = source.embedding_names_by_table()
        for table, bag in bags.items():
            self.by_table[table].target.skipped = skip_counts([bag])
        keys = chain(*source._embedding_names_by_batched_tables.values())
        self._reads = [(c, name, next(keys)) for c in self.configs for name in c.feature_names]

    def embedding_configs(self) -> Any:
        return self._given_configs

    def embedding_names_by_table(self) -> Any:
        return self._names_by_table

    def embedding_dim(self) -> int:
        return int(self._embedding_dim)

    def need_indices(self) -> bool:
        return bool(self._need_indices)

    def suffixes(self) -> dict[str, str]:
        return {table: f".embeddings.{table}" for table in self.tables}

    def skipped(self) -> dict[str, int]:
        counts = {table: binding.target.skipped for table, binding in self.by_table.items()}
        return {table: 0 if count is None else int(count[0]) for table, count in counts.items()}

    def extra_repr(self) -> str:
        return f"{len(self.tables)} tables"

    def forward(self, features: Any) -> dict[str, Any]:
        from torchrec.sparse.jagged_tensor import JaggedTensor

        results = {}
        for config, feature, key in self._reads:
            ids, binding = self._gather(features, [feature], False), self.by_table[config.name]
            form = False, False, config.embedding_dim, binding.dtype
            try:
                rows = operators.embedding_bag(binding, ids.indices, None, None, *form)
            except IndexError as error:
                raise IndexError(f"feature {feature}, {error}") from None
            indices = ids.indices if self._need_indices else None
            results[key] = JaggedTensor(rows, indices, ids.offsets)
        return results


class EmbeddingBagCollection(Collection):
    """All the tables in one call."""

    _HOLDER = "embedding_bags"
    embedding_bags = property(_TableViews)

    def __init__(self, source: Any, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        from torchrec.sparse.jagged_tensor import KeyedTensor

        columns = [(c, feature) for c in table_configs(source) for feature in c.feature_names]
        own = [bags[config.name] for config, _ in columns if config.name in bags]
        super().__init__(source, qj.EmbeddingBagCollection(own) if own else None, bags)
        # These four have one item for each feature of each table.
        self.column_tables = [config.name for config, _ in columns]
        self.features = [feature for _, feature in columns]
        self.dims = [config.embedding_dim for config, _ in columns]
        self.keys = list(source._embedding_names)
        self._given_configs = source.embedding_bag_configs()
        self._keyed_tensor = KeyedTensor
        # A compiled call checks all that its graph has read, and a list item by item.
        self._feature_names, self._dim = tuple(self.features), sum(self.dims)
        self._binding.target.skipped = skip_counts(own)
        self._binding.target.features = [name for c, name in columns if c.name in bags]

    def embedding_bag_configs(self) -> Any:
        return self._given_configs

    def is_weighted(self) -> bool:
        return bool(self._is_weighted)

    def _own_columns(self) -> list[str]:
        """The table of each bag of the plan."""
        return [table for table in self.column_tables if self.bag(table) is not None]

    def suffixes(self) -> dict[str, str]:
        return {table: table_suffix(position, table) for position, table in enumerate(self.tables)}

    def set_bags(self, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        super().set_bags(bags)
        own = list(map(self.bags.__getitem__, self._own_columns()))
        replace_bags(self._binding, qj.EmbeddingBagCollection(own), own)

    def skipped(self) -> dict[str, int]:
        totals, counts = Counter(dict.fromkeys(self.bags, 0)), self._binding.target.skipped
        for table, count in zip(
            self._own_columns(), () if counts is None else counts, strict=False
        ):
            totals[table] += int(count)
        return totals

    def _run(self, lookups: Lookups, keys: int, order: list[int] | None) -> Tensor:
        arrays, binding = (lookups.indices, lookups.offsets, lookups.weights), self._binding
        return operators.embedding_bag_collection(
            binding, *arrays, keys, order, self._dim, binding.dtype
        )

    def _pool_in_graph(self, features: Any) -> Tensor:
        """The operator picks the features, since how many values each has is not known yet."""
        keys = features.keys()
        if features.variable_stride_per_key() or features.inverse_indices_or_none() is not None:
            raise ValueError("in a graph, all features must have the same batch size")
        for name in self._feature_names:
            if name not in keys:
                raise ValueError(f"the input lacks the feature {name!r}")
        weights = features.weights() if self._is_weighted else None
        order = [keys.index(name) for name in self._feature_names]
        return self._run(Lookups(features.values(), features.lengths(), weights), len(keys), order)

    def pool(self, features: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return self._pool_in_graph(features)
        lookups = self._gather(features, self.features, self._is_weighted)
        return self._run(lookups, len(self.features), None)

    def forward(self, features: Any) -> Any:
        return self._keyed_tensor(self.keys, self.dims, self.pool(features))
