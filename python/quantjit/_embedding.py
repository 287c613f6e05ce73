"""Pooled lookups in one table or in many."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Literal, cast, overload

from numpy.typing import DTypeLike

from quantjit import _core, _cuda, _options
from quantjit._arrays import Array, Buffer, Data, Out
from quantjit._cuda import Device
from quantjit._handle import Handle, Plan
from quantjit._live_table import core_of, table_of
from quantjit._table import EmbeddingTable, IdMapping

Pooling = Literal["sum", "mean", "max", "none"]
OnBadIndex = Literal["fail", "skip"]
MovedTables = dict[tuple[object, ...], EmbeddingTable]

_ROW_FIELDS = ("format", "layout", "row_stride")


def _offset_format(include_last_offset: bool, use_lengths: bool) -> str:
    has_end = _options.flag(include_last_offset, "include_last_offset")
    if not _options.flag(use_lengths, "use_lengths"):
        return "starts_and_end" if has_end else "starts"
    if has_end:
        raise ValueError("include_last_offset and use_lengths exclude each other")
    return "lengths"


class _Lookup:
    """The call that one table's plan and a collection have in common."""

    __slots__ = ()
    _core: Any

    @overload
    def __call__(
        self,
        indices: Data,
        offsets: Data | None = None,
        per_sample_weights: Data | None = None,
        out: None = None,
        *,
        skipped: Buffer | None = None,
    ) -> Array: ...
    @overload
    def __call__(
        self,
        indices: Data,
        offsets: Data | None = None,
        per_sample_weights: Data | None = None,
        *,
        out: Out,
        skipped: Buffer | None = None,
    ) -> Out: ...
    def __call__(
        self,
        indices: Data,
        offsets: Data | None = None,
        per_sample_weights: Data | None = None,
        out: Buffer | None = None,
        *,
        skipped: Buffer | None = None,
    ) -> Any:
        """Returns one row per bag, in `out` if that is given.

        `indices` is a vector that `offsets` divides into bags, or a (bags, lookups) matrix without
        offsets. `per_sample_weights` has the shape of `indices`, or if the plan's weights are
        positional, it is a vector at least as long as the longest bag.

        `skipped` is an int64 vector in the host's memory, with an element for each table. The call
        adds to it how many bad indices it skipped there, and threads may share it.
        """
        return self._core.run(indices, offsets, per_sample_weights, out, skipped)


class EmbeddingBag(Plan[_core.Bag], _Lookup):
    """A plan for lookups in one table, like `torch.nn.EmbeddingBag`.

    Args:
        mode: How a bag's rows become one. "none" takes indices of any shape and no offsets, like
            `torch.nn.Embedding`.
        include_last_offset: The offsets end with the number of indices.
        use_lengths: The offsets are the bags' lengths instead of their starts.
        weights: With "positional", `per_sample_weights[i]` weights the i-th lookup of every bag.
        padding_idx: Lookups of this index add nothing, and do not count in a mean.
        pruning: With "minus_one", index -1 adds nothing, but counts in a mean.
        row_map: Index i reads row `row_map[i]`, where -1 marks a pruned row. It is copied.
        on_bad_index: With "fail", an index out of range raises IndexError. With "skip", it is
            treated as a pruned row: it adds nothing, but counts in a mean.
        ids: With "signed_modulo", an index is any 64-bit id, and picks the row `id % rows` as in
            Python and PyTorch. "modulo" reads the id as unsigned. With a `row_map`, its size is the
            divisor. `padding_idx` applies to the remainder.
        out_dtype: float32, float16 or bfloat16. Sums are kept in float32 and rounded once.
        out_scale_log2: float16 results are multiplied by 2 to this power before rounding.
        saturate: float16 results stop at 65504 instead of becoming infinite.
        isa: One of `available_isas()`; the fastest by default.
        device: That of the table by default. A plan for a GPU copies the table there, unless it is
            there already or is pinned.
    """

    __slots__ = ()

    def __init__(
        self,
        table: EmbeddingTable,
        *,
        mode: Pooling = "sum",
        include_last_offset: bool = False,
        use_lengths: bool = False,
        weights: Literal["per_lookup", "positional"] = "per_lookup",
        padding_idx: int | None = None,
        pruning: Literal["none", "minus_one"] | None = None,
        row_map: Data | None = None,
        on_bad_index: OnBadIndex = "fail",
        ids: IdMapping = "rows",
        out_dtype: DTypeLike = "float32",
        out_scale_log2: int = 0,
        saturate: bool = False,
        isa: str | None = None,
        device: Device | None = None,
    ) -> None:
        device = core_of(table).device if device is None else device
        self._core = _core.Bag.create(
            core_of(table),
            _cuda.parameter(row_map, device),
            mode=mode,
            offsets=_offset_format(include_last_offset, use_lengths),
            weights=weights,
            padding_idx=padding_idx,
            pruning="none" if pruning is None else pruning,
            on_bad_index=on_bad_index,
            ids=ids,
            out_scale_log2=out_scale_log2,
            isa=isa,
            **_cuda.fields(device),
            **_options.output(out_dtype, saturate),
        )

    def __deepcopy__(self, memo: dict[Any, Any]) -> "EmbeddingBag":
        """Only the rows of a live table can change, so only they are copied."""
        if not self._core.table.is_live:
            return self
        return self._of(self._core.with_table(deepcopy(self.table, memo)._core))

    def _moved_to(self, device: Device) -> "EmbeddingBag":
        return self._sharing(device, {})

    def _sharing(self, device: Device, moved: MovedTables) -> "EmbeddingBag":
        """The plan on that device. Plans that shared a table go on sharing it, through `moved`."""
        core = self._core.table
        key = (core.address, core.rows, core.dim, *map(core.option, _ROW_FIELDS))
        if (table := moved.get(key)) is None:
            table = moved[key] = self.table if core.is_pinned else self.table.to(device)
        return self._of(self._core.with_table(table._core, **_cuda.fields(device)))

    @property
    def table(self) -> EmbeddingTable:
        """The table that this reads."""
        return table_of(self._core.table)

    @property
    def mode(self) -> Pooling:
        """How a bag's rows become one."""
        return cast(Pooling, self._core.option("mode"))

    def __repr__(self) -> str:
        return f"EmbeddingBag({self.table}, mode={self.mode!r}, {self._where()})"


class EmbeddingBagCollection(Handle[_core.Collection], _Lookup):
    """A plan for lookups in many tables at once.

    The bags must pool, and agree in the form of their offsets, in `weights`, `out_dtype` and
    `device`. A call is table-major, as in TorchRec: the first table's bags for the whole batch,
    then the second's. It returns a (batch, dim) matrix with the tables side by side.
    """

    __slots__ = ()

    def __init__(self, bags: Iterable[EmbeddingBag]) -> None:
        bags = list(bags)
        for position, bag in enumerate(bags):
            if not isinstance(bag, EmbeddingBag):
                raise TypeError(f"bag {position} is a {type(bag).__name__}, not an EmbeddingBag")
        self._core = _core.Collection.create([bag._core for bag in bags])

    def __deepcopy__(self, memo: dict[Any, Any]) -> "EmbeddingBagCollection":
        if not any(bag.table.is_live for bag in self._core.bags):
            return self
        return EmbeddingBagCollection(deepcopy(self.bags, memo))

    def _moved_to(self, device: Device) -> "EmbeddingBagCollection":
        return self._sharing(device, {})

    def _sharing(self, device: Device, moved: MovedTables) -> "EmbeddingBagCollection":
        return EmbeddingBagCollection(bag._sharing(device, moved) for bag in self.bags)

    @property
    def bags(self) -> list[EmbeddingBag]:
        """The plans for each table."""
        return [EmbeddingBag._of(bag) for bag in self._core.bags]

    @property
    def dim(self) -> int:
        """The sum of the tables' dimensions."""
        return self._core.dim

    def __repr__(self) -> str:
        return f"EmbeddingBagCollection({len(self.bags)} tables, dim={self.dim})"
