"""Top-k search in a model's table."""

from typing import Any

import torch
from torch import Tensor, nn

from quantjit._top_k import checked_k
from quantjit.torch._graph import retrieval
from quantjit.torch._layers.collections import TableView
from quantjit.torch._layers.tables import Table
from quantjit.torch._runtime.binding import Binding, Target

_NO_PLAN = Binding(Target(None))


def _searched_binding(table: Table | TableView) -> Binding:
    binding = table.binding if isinstance(table, TableView) else table._binding
    if not binding.reads_table:
        raise RuntimeError(f"{binding.target.name} is on another rank, so search it there")
    if binding.has_row_map:
        raise ValueError(f"{binding.target.name} is pruned, so its rows are not its ids")
    return binding


def _with_gradient(scores: Tensor, rows: Tensor, queries: Tensor, weight: Tensor) -> Tensor:
    """The same values, with the gradient of the inner products."""
    found = weight[rows.clamp(min=0)].float().where(rows[..., None] >= 0, 0)
    products = (found * queries.float()[..., None, :]).sum(-1)
    return scores + torch.where(scores.isfinite(), products - products.detach(), 0)


def top_k(
    table: Any,
    queries: Tensor,
    k: int,
    *,
    allow: Tensor | None = None,
    exclude: Tensor | None = None,
    exclude_offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The scores and the rows of each query's k largest inner products with a table's rows.

    It works eagerly, under `torch.compile` and in `export_onnx`. The arguments and the results are
    those of `quantjit.TopK`, as tensors.

    Args:
        table: An `nn.Embedding` or `nn.EmbeddingBag`, or a table of a TorchRec collection. If it is
            not converted, the scores can be differentiated.
    """
    if isinstance(k, torch.SymInt) and torch.compiler.is_exporting():
        raise ValueError("in an export k must be a constant, and this one depends on a size")
    filters, k = (allow, exclude, exclude_offsets), checked_k(k)
    if not all(torch.is_tensor(x) for x in (queries, *(x for x in filters if x is not None))):
        raise TypeError("the queries and the filters must be tensors")
    if isinstance(table, Table | TableView):
        count = table.original_shape[0] if isinstance(table, Table) else table.num_embeddings
        shape = [count, table.embedding_dim]
        scores, rows = retrieval.top_k(_searched_binding(table), queries, *filters, shape, k)
        return scores, rows
    if not isinstance(table, nn.Embedding | nn.EmbeddingBag):
        raise TypeError(f"table must be an Embedding or EmbeddingBag, not {type(table).__name__}")
    weight = table.weight
    if weight.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"the table is {weight.dtype}, but must be float32, float16 or bfloat16")
    scores, rows = retrieval.top_k_in_matrix(
        _NO_PLAN, queries.detach(), weight.detach(), *filters, k
    )
    if torch.is_grad_enabled() and (queries.requires_grad or weight.requires_grad) and len(weight):
        scores = _with_gradient(scores, rows, queries, weight)
    return scores, rows
