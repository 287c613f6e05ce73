"""The modules of TorchRec that run faster around converted layers.

This imports TorchRec, so it is imported only for a model that has such modules.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torchrec.models import dlrm
from torchrec.modules import crossnet, mlp

import quantjit as qj
from quantjit.torch._graph import operators
from quantjit.torch._layers.chains import may_chain, run_chain
from quantjit.torch._layers.collections import EmbeddingBagCollection
from quantjit.torch._layers.dense import Linear
from quantjit.torch._layers.sequential import WithRelu
from quantjit.torch._layers.sources import extra_attributes, linear_of
from quantjit.torch._runtime.binding import Binding, Target
from quantjit.torch._runtime.moving import mover
from quantjit.torch._runtime.private import is_intercepted

_MOST_FEATURES = 1024


class CrossNet(crossnet.LowRankCrossNet):
    """It has linear layers in the place of the original's parameters."""

    def __init__(self, source: Any) -> None:
        nn.Module.__init__(self)
        self.__dict__.update(extra_attributes(source))
        self.V_kernels = nn.ModuleList(linear_of(v, None) for v in source.V_kernels)
        self.W_kernels = nn.ModuleList(map(linear_of, source.W_kernels, source.bias))

    def _links(self) -> list[Binding] | None:
        """The plans of all layers, if one chain may run them."""
        lists = (self._modules[name]._modules.values() for name in ("V_kernels", "W_kernels"))
        links, before = [], None
        for layer in (layer for pair in zip(*lists, strict=True) for layer in pair):
            if (
                type(layer) is not Linear
                or is_intercepted(layer)
                or not layer.takes_over_from(before)
            ):
                return None
            links.append(layer._binding)
            before = layer
        return links

    def forward(self, input: Tensor) -> Tensor:
        if may_chain(input) and (links := self._links()):
            return run_chain(links, input, cross_every=2)
        crossed = input
        for down, up in zip(self.V_kernels, self.W_kernels, strict=True):
            narrow = down(crossed)
            if type(up) is Linear and up.fuses_cross(narrow, input):
                crossed = up.cross(narrow, input, crossed)
            else:
                crossed = input * up(narrow) + crossed
        return crossed


class Perceptron(mlp.Perceptron, WithRelu):
    """Its layer applies the ReLU, unless something would see the difference."""

    def fused_layer(self) -> Any:
        layer = self._modules["_linear"]
        fuses = type(layer) is Linear and layer.with_relu is not None and not is_intercepted(layer)
        return layer if fuses and self._activation_fn is torch.relu else None

    def forward(self, input: Tensor) -> Tensor:
        if (layer := self.fused_layer()) is not None:
            return layer.run(layer.with_relu, input)
        return self._activation_fn(self._linear(input))


class SparseArch(dlrm.SparseArch):
    """The collection's output is already in the order into which the original copies it."""

    def forward(self, features: Any) -> Tensor:
        pooled = self.embedding_bag_collection(features)
        return pooled.values().reshape(-1, self.F, self.D)


class InteractionArch(dlrm.InteractionArch):
    """`_quantjit_pairs` binds a plan for features of `_quantjit_dim` values."""

    _quantjit_pairs: Binding

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        here = torch.device(self._quantjit_pairs.target.plan.device)
        device = function(torch.empty(0, device=here)).device
        if device != here:
            self._quantjit_pairs = self._quantjit_pairs.changed(mover(function, device))
        return super()._apply(function, recurse)

    def forward(self, dense_features: Tensor, sparse_features: Tensor) -> Tensor:
        is_float32 = dense_features.dtype == sparse_features.dtype == torch.float32
        if (
            not is_float32
            or torch.is_autocast_enabled(dense_features.device.type)
            or dense_features.shape[-1] != self._quantjit_dim
        ):
            return super().forward(dense_features, sparse_features)
        pairs = self._quantjit_pairs
        return operators.dot_interaction(pairs, dense_features, sparse_features, self.F + 1)


def _is_in_order(sparse: Any) -> bool:
    tables = sparse.embedding_bag_collection
    if not isinstance(tables, EmbeddingBagCollection):
        return False
    return bool(tables.keys == sparse.sparse_feature_names and set(tables.dims) == {sparse.D})


def _takes_all_pairs(module: Any) -> bool:
    features = module.F + 1
    usual = torch.triu_indices(features, features, 1, device="cpu")
    return 2 <= features <= _MOST_FEATURES and bool(torch.equal(module.triu_indices.cpu(), usual))


def speed_up(parent: Any, isa: str | None) -> None:
    """An interaction learns its dimension from the SparseArch beside it."""
    if type(parent) is mlp.Perceptron and type(parent._linear) is Linear:
        parent._linear.prepare_relu()
        parent.__class__ = Perceptron
    sparse = [child for child in parent.children() if type(child) in (dlrm.SparseArch, SparseArch)]
    for child in parent.children():
        if type(child) is dlrm.SparseArch and _is_in_order(child):
            child.__class__ = SparseArch
        elif type(child) is dlrm.InteractionArch and sparse and _takes_all_pairs(child):
            plan = qj.DotInteraction(child.F + 1, sparse[0].D, first_feature="prepend", isa=isa)
            child.__class__, child._quantjit_dim = InteractionArch, sparse[0].D
            child._quantjit_pairs = Binding(Target(plan, label="quantjit.DotInteraction"))
