"""TorchRec's modules. They are known by name, so that nothing here imports TorchRec first."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit._arrays import Array
from quantjit.torch import _operators
from quantjit.torch._layers import Linear
from quantjit.torch._modules import Lookup, data_of, plan_dtype, skip_counts
from quantjit.torch._operators import Binding, is_watched, naming_features, tensor_of

COLLECTION = "torchrec.modules.embedding_modules.EmbeddingBagCollection"
QUANTIZED_COLLECTION = "torchrec.quant.embedding_modules.EmbeddingBagCollection"
SEQUENCES = "torchrec.modules.embedding_modules.EmbeddingCollection"
QUANTIZED_SEQUENCES = "torchrec.quant.embedding_modules.EmbeddingCollection"
CROSS_NET = "torchrec.modules.crossnet.LowRankCrossNet"
SPARSE_ARCH = "torchrec.models.dlrm.SparseArch"
PERCEPTRON = "torchrec.modules.mlp.Perceptron"


def type_name(module: nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__qualname__}"


def linear_of(weight: nn.Parameter, bias: nn.Parameter | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight, layer.bias = weight, bias
    return layer


class CrossNet(nn.Module):
    """A LowRankCrossNet's parameters as linear layers."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.V_kernels = nn.ModuleList(linear_of(v, None) for v in source.V_kernels)
        self.W_kernels = nn.ModuleList(map(linear_of, source.W_kernels, source.bias))

    def forward(self, input: Tensor) -> Tensor:
        crossed = input
        for down, up in zip(self.V_kernels, self.W_kernels, strict=True):
            if type(up) is Linear and up.fuses_cross(input):
                crossed = up(down(crossed), cross=(input, crossed))
                continue
            product = up(down(crossed))
            # Under autocast the product is narrower than the input, and the sum must not be.
            wide = product.to(torch.promote_types(product.dtype, input.dtype))
            crossed = wide.mul_(input).add_(crossed)
        return crossed


def applies_relu(module: nn.Module) -> bool:
    """Whether this is a Perceptron whose ReLU can be fused into its linear layer."""
    return type_name(module) == PERCEPTRON and module._activation_fn is torch.relu


def is_float_sequences(module: nn.Module) -> bool:
    """Whether this is an EmbeddingCollection that stays, around converted Embeddings."""
    return any(f"{kind.__module__}.{kind.__qualname__}" == SEQUENCES for kind in type(module).mro())


def unchanged(input: Tensor) -> Tensor:
    return input


def table_configs(collection: nn.Module) -> list[Any]:
    """The tables in the order of the output, which a quantized collection groups by pooling."""
    if type_name(collection) == COLLECTION:
        return list(collection.embedding_bag_configs())
    return [config for group in collection._key_to_tables.values() for config in group]


def has_virtual_tables(module: nn.Module) -> bool:
    """Such a table is a hash map, whose ids are not row numbers."""
    is_quantized = type_name(module) in (QUANTIZED_COLLECTION, QUANTIZED_SEQUENCES)
    return is_quantized and any(
        getattr(c, "use_virtual_table", False) for c in table_configs(module)
    )


def row_counts(config: Any) -> set[int]:
    """How many rows the table may have: all, or those that are left after pruning."""
    return {
        config.num_embeddings,
        getattr(config, "num_embeddings_post_pruning", None) or config.num_embeddings,
    }


def table_suffix(position: int, table: str) -> str:
    """What a table's entry adds to the collection's name. The position tells C++ the order."""
    return f".{position}.{table}"


@dataclass(frozen=True)
class Lookups:
    """The arguments of one call."""

    indices: Tensor
    offsets: Tensor | None = None
    weights: Tensor | None = None

    def run(self, plan: Any, skipped: Array | None) -> Tensor:
        return tensor_of(plan(self.indices, self.offsets, self.weights, skipped=skipped))


def _select_bags(bags: Lookups, chosen: Tensor) -> Lookups:
    assert bags.offsets is not None
    all_lengths = bags.offsets.long()
    lengths = all_lengths[chosen]
    shifts = (all_lengths.cumsum(0) - all_lengths)[chosen] - (lengths.cumsum(0) - lengths)
    positions = torch.arange(int(lengths.sum()), device=lengths.device)
    positions += shifts.repeat_interleave(lengths)
    weights = None if bags.weights is None else bags.weights[positions]
    return Lookups(bags.indices[positions], lengths, weights)


def _feature(features: Any, name: str, weighted: bool) -> Lookups:
    if name not in features.keys():  # noqa: SIM118 (it has no __contains__)
        raise ValueError(f"the input lacks the feature {name!r}")
    jagged = features[name]
    bags = Lookups(jagged.values(), jagged.lengths(), jagged.weights() if weighted else None)
    inverse = features.inverse_indices_or_none()
    return bags if inverse is None else _select_bags(bags, inverse[1][inverse[0].index(name)])


def gather(features: Any, names: list[str], weighted: bool) -> Lookups:
    """The lookups of these features of a KeyedJaggedTensor, in this order, with lengths."""
    if not hasattr(features, "variable_stride_per_key"):
        from torchrec.sparse.tensor_dict import maybe_td_to_kjt

        features = maybe_td_to_kjt(features, None)
    if not hasattr(features, "variable_stride_per_key"):
        raise TypeError(f"features must be a KeyedJaggedTensor, not {type(features).__name__}")
    if weighted and features.weights_or_none() is None:
        raise ValueError("the tables are weighted, but the input has no weights")
    is_plain = not features.variable_stride_per_key() and features.inverse_indices_or_none() is None
    if is_plain and features.keys() == names:
        weights = data_of(features.weights()) if weighted else None
        return Lookups(data_of(features.values()), features.lengths(), weights)
    parts = [_feature(features, name, weighted) for name in names]
    if len({len(part.offsets) for part in parts if part.offsets is not None}) > 1:
        raise ValueError("the features differ in batch size, and there are no inverse indices")
    return Lookups(
        data_of(torch.cat([part.indices for part in parts])),
        torch.cat([part.offsets for part in parts]),
        torch.cat([part.weights for part in parts]).detach() if weighted else None,
    )


class _Collection(Lookup):
    """`bags` has the plans by table name."""

    _PARAMETERS = ()

    def __init__(self, source: nn.Module, plan: Any, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        super().__init__(source, plan)
        self.bags = dict(bags)
        self._table_configs = table_configs(source)
        self.tables = [config.name for config in self._table_configs]

    @property
    def device(self) -> torch.device:
        return self._place

    def bag(self, table: str) -> qj.EmbeddingBag | None:
        return self.bags.get(table)

    def set_bag(self, table: str, bag: qj.EmbeddingBag) -> None:
        self.bags[table] = bag

    def _table_values(self, table: str) -> Array:
        if table not in self.bags:
            raise RuntimeError(f"the table {table} of {self.source_name} is on another rank")
        self._warn_of_cost()
        return self.bags[table].table.dequantize()

    def _tables_by_name(self) -> dict[str, Any]:
        """Stand-ins for the modules in which TorchRec keeps each table's weight."""
        tables = {}
        for config in self._table_configs:
            rows = (
                self.bags[config.name].table.shape[0]
                if config.name in self.bags
                else config.num_embeddings
            )
            weight = self._weight_like(
                config.name, (rows, config.embedding_dim), partial(self._table_values, config.name)
            )
            tables[config.name] = SimpleNamespace(
                weight=weight, num_embeddings=rows, embedding_dim=config.embedding_dim
            )
        return tables


class EmbeddingCollection(_Collection):
    """TorchRec's quantized tables without pooling. The float ones are plain Embeddings."""

    def __init__(self, source: nn.Module, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        super().__init__(source, None, bags)
        self._configs = source.embedding_configs()
        self._names_by_table = source.embedding_names_by_table()
        self._by_table = {table: Binding(bag, skip_counts([bag])) for table, bag in bags.items()}
        self._plan_dtype = plan_dtype(next(iter(bags.values())))

    embeddings = property(_Collection._tables_by_name)

    def finish(self, name: str) -> None:
        super().finish(name)
        for table, suffix in self.suffixes().items():
            self._by_table[table].target.name = f"{name}{suffix}".lstrip(".")

    def embedding_configs(self) -> Any:
        return self._configs

    def embedding_names_by_table(self) -> Any:
        return self._names_by_table

    def embedding_dim(self) -> int:
        return int(self._embedding_dim)

    def need_indices(self) -> bool:
        return bool(self._need_indices)

    def suffixes(self) -> dict[str, str]:
        return {table: f".embeddings.{table}" for table in self.tables}

    def skipped_in(self, table: str) -> int:
        counts = self._by_table[table].target.skipped
        return 0 if counts is None else int(counts[0])

    def set_bag(self, table: str, bag: qj.EmbeddingBag) -> None:
        super().set_bag(table, bag)
        self._by_table[table].replace_plan(bag)

    def extra_repr(self) -> str:
        return f"{len(self.bags)} tables"

    def _rows(self, config: Any, ids: Tensor) -> Tensor:
        binding = self._by_table[config.name]
        if not is_watched():
            return Lookups(ids).run(binding.target.plan, binding.target.skipped)
        return _operators.embedding_bag(
            binding, ids, None, None, False, False, config.embedding_dim, self._plan_dtype
        )

    def forward(self, features: Any) -> dict[str, Any]:
        from torchrec.sparse.jagged_tensor import JaggedTensor

        results = {}
        for config, keys in zip(self._configs, self._names_by_table, strict=True):
            for feature, key in zip(config.feature_names, keys, strict=True):
                ids = gather(features, [feature], weighted=False)
                try:
                    rows = self._rows(config, ids.indices)
                except IndexError as error:
                    raise IndexError(f"feature {feature}, {error}") from None
                results[key] = JaggedTensor(
                    rows, ids.indices if self._need_indices else None, ids.offsets
                )
        return results


class EmbeddingBagCollection(_Collection):
    """All the tables in one call."""

    def __init__(self, source: nn.Module, bags: Mapping[str, qj.EmbeddingBag]) -> None:
        from torchrec.sparse.jagged_tensor import KeyedTensor

        configs = table_configs(source)
        columns = [(config, feature) for config in configs for feature in config.feature_names]
        own = [bags[config.name] for config, _ in columns if config.name in bags]
        super().__init__(source, qj.EmbeddingBagCollection(own) if own else None, bags)
        # These four have one item for each feature of each table.
        self.column_tables = [config.name for config, _ in columns]
        self.features = [feature for _, feature in columns]
        self.dims = [config.embedding_dim for config, _ in columns]
        self.keys = list(source._embedding_names)
        self._is_weighted = bool(source.is_weighted())
        self._configs = source.embedding_bag_configs()
        self._keyed_tensor = KeyedTensor
        self._skipped = self._binding.target.skipped = skip_counts(own)
        self._plan_dtype = plan_dtype(own[0]) if own else None
        # A compiled call checks all that its graph has read, and a list item by item.
        self._feature_names, self._dim = tuple(self.features), sum(self.dims)
        self._binding.target.features = self._feature_names

    embedding_bags = property(_Collection._tables_by_name)

    def embedding_bag_configs(self) -> Any:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def _own_columns(self) -> list[str]:
        """The table of each bag of the plan."""
        return [table for table in self.column_tables if table in self.bags]

    def suffixes(self) -> dict[str, str]:
        return {table: table_suffix(position, table) for position, table in enumerate(self.tables)}

    def set_bag(self, table: str, bag: qj.EmbeddingBag) -> None:
        super().set_bag(table, bag)
        self.plan = qj.EmbeddingBagCollection(self.bags[name] for name in self._own_columns())
        self._binding.replace_plan(self.plan)

    def skipped_in(self, table: str) -> int:
        if self._skipped is None:
            return 0
        return int(self._skipped[[name == table for name in self._own_columns()]].sum())

    def _pool_in_graph(self, features: Any) -> Tensor:
        """The operator picks the features, since how many values each has is not known yet."""
        keys = features.keys()
        if features.variable_stride_per_key() or features.inverse_indices_or_none() is not None:
            raise ValueError("in a graph, all features must have the same batch size")
        for name in self._feature_names:
            if name not in keys:
                raise ValueError(f"the input lacks the feature {name!r}")
        weights = data_of(features.weights()) if self._is_weighted else None
        return self._dispatch(
            Lookups(features.values(), features.lengths(), weights),
            len(keys),
            [keys.index(name) for name in self._feature_names],
        )

    def _dispatch(self, lookups: Lookups, keys: int, order: list[int]) -> Tensor:
        arrays = lookups.indices, lookups.offsets, lookups.weights
        return _operators.embedding_bag_collection(
            self._binding, *arrays, keys, order, self._dim, self._plan_dtype
        )

    def pool(self, features: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return self._pool_in_graph(features)
        lookups = gather(features, self.features, self._is_weighted)
        if is_watched():
            return self._dispatch(lookups, len(self.features), list(range(len(self.features))))
        try:
            return lookups.run(self.plan, self._skipped)
        except (IndexError, ValueError) as error:
            raise naming_features(error, self.features) from None

    def forward(self, features: Any) -> Any:
        return self._keyed_tensor(self.keys, self.dims, self.pool(features))
