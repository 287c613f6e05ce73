"""The parts of TorchRec's DLRM that run faster in a converted model.

This imports TorchRec, so it is imported only for a model that has such parts.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torchrec.models import dlrm

import quantjit as qj
from quantjit.torch import _operators, _torchrec
from quantjit.torch._modules import data_of
from quantjit.torch._moving import move_plans
from quantjit.torch._operators import Binding, is_watched, tensor_of

_MOST_FEATURES = 1024


class SparseArch(dlrm.SparseArch):
    """The collection's output is already in the order into which the original copies it."""

    def forward(self, features: Any) -> Tensor:
        pooled = self.embedding_bag_collection(features)
        return pooled.values().reshape(-1, self.F, self.D)


class InteractionArch(dlrm.InteractionArch):
    """`_quantjit_pairs` binds a plan for features of `_quantjit_dim` values."""

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        here = torch.device(self._quantjit_pairs.target.plan.device)
        device = function(torch.empty(0, device=here)).device
        if device != here:
            move_plans(self, function, device)
        return super()._apply(function, recurse)

    def forward(self, dense_features: Tensor, sparse_features: Tensor) -> Tensor:
        is_float32 = dense_features.dtype == sparse_features.dtype == torch.float32
        if (
            not is_float32
            or torch.is_autocast_enabled(dense_features.device.type)
            or dense_features.shape[-1] != self._quantjit_dim
        ):
            return super().forward(dense_features, sparse_features)
        first, others = data_of(dense_features), data_of(sparse_features)
        if is_watched():
            return _operators.dot_interaction(self._quantjit_pairs, first, others, self.F + 1)
        return tensor_of(self._quantjit_pairs.target.plan(others, first=first))


def _is_in_order(sparse: nn.Module) -> bool:
    tables = sparse.embedding_bag_collection
    if not isinstance(tables, _torchrec.EmbeddingBagCollection):
        return False
    return bool(tables.keys == sparse.sparse_feature_names and set(tables.dims) == {sparse.D})


def _takes_all_pairs(module: nn.Module) -> bool:
    features = module.F + 1
    usual = torch.triu_indices(features, features, 1, device="cpu")
    return 2 <= features <= _MOST_FEATURES and bool(torch.equal(module.triu_indices.cpu(), usual))


def speed_up(parent: nn.Module, isa: str | None) -> None:
    """An interaction learns its dimension from the SparseArch beside it."""
    sparse = [child for child in parent.children() if type(child) in (dlrm.SparseArch, SparseArch)]
    for child in parent.children():
        if type(child) is dlrm.SparseArch and _is_in_order(child):
            child.__class__ = SparseArch
        elif type(child) is dlrm.InteractionArch and sparse and _takes_all_pairs(child):
            child.__class__, child._quantjit_dim = InteractionArch, sparse[0].D
            child._quantjit_pairs = Binding(
                qj.DotInteraction(child.F + 1, sparse[0].D, first_feature="prepend", isa=isa)
            )
