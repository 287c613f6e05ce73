"""TorchRec models under PyTorch's own int8 quantization, as fast as it offers."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.nn import intrinsic
from torch.ao.nn.intrinsic.quantized.dynamic import LinearReLU
from torch.ao.nn.quantized import EmbeddingBag, dynamic
from torchrec.inference.modules import quantize_inference_model
from torchrec.modules.mlp import Perceptron

from quantjit.torch._layers.torchrec_models import CrossNet

QCONFIGS = {
    "per tensor": quantization.default_dynamic_qconfig,
    "per channel": quantization.per_channel_dynamic_qconfig,
}


class _Bag(nn.Module):
    """TorchRec passes `input` by a name that PyTorch's quantized bag does not know."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        source.qconfig = quantization.float_qparams_weight_only_qconfig
        self.bag = EmbeddingBag.from_float(source)

    def forward(self, input: Tensor, offsets: Tensor, per_sample_weights: Tensor | None) -> Tensor:
        return self.bag.forward(input, offsets, per_sample_weights)


def _copy_sharing_weights(model: Any) -> Any:
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def _with_int8_linears(model: Any, qconfig: quantization.QConfig) -> nn.Module:
    """Its cross layers are the same Python code as ours, and its ReLUs are fused like ours."""
    model = _copy_sharing_weights(model)
    if hasattr(model.inter_arch, "crossnet"):
        model.inter_arch.crossnet = CrossNet(model.inter_arch.crossnet)
    for layer in [m for m in model.modules() if isinstance(m, Perceptron)]:
        layer._linear = intrinsic.LinearReLU(layer._linear, nn.ReLU())
        layer._activation_fn = lambda x: x
    mapping = {nn.Linear: dynamic.Linear, intrinsic.LinearReLU: LinearReLU}
    specs = dict.fromkeys(mapping, qconfig)
    return quantization.quantize_dynamic(model, specs, torch.qint8, mapping, inplace=True)


def _pytorch_tables(model: Any) -> Any:
    tables = _copy_sharing_weights(model.sparse_arch)
    bags = tables.embedding_bag_collection.embedding_bags
    for name in list(bags):
        bags[name] = _Bag(bags[name])
    return tables


def _torchrec_tables(model: Any) -> Any:
    """All tables in one call of FBGEMM's table-batched operator."""
    return quantize_inference_model(_copy_sharing_weights(model)).sparse_arch


def int8_models(model: Any) -> dict[str, nn.Module]:
    """Each kind of table with each kind of linear layer."""
    models = {}
    for library, tables in (
        ("PyTorch", _pytorch_tables(model)),
        ("TorchRec", _torchrec_tables(model)),
    ):
        for setting, qconfig in QCONFIGS.items():
            peer = models[f"{library}, {setting}"] = _with_int8_linears(model, qconfig)
            peer.sparse_arch = tables
    return models
