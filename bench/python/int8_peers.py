"""TorchRec models under PyTorch's own int8 quantization, as fast as it offers."""

import copy

import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.nn import intrinsic
from torch.ao.nn.intrinsic.quantized.dynamic import LinearReLU
from torch.ao.nn.quantized import EmbeddingBag, dynamic
from torchrec.inference.modules import quantize_inference_model
from torchrec.modules.mlp import Perceptron

from quantjit.torch._torchrec import CrossNet


class _Bag(nn.Module):
    """TorchRec passes `input` by a name that PyTorch's quantized bag does not know."""

    def __init__(self, source: nn.EmbeddingBag) -> None:
        super().__init__()
        source.qconfig = quantization.float_qparams_weight_only_qconfig
        self.bag = EmbeddingBag.from_float(source)

    def forward(self, input: Tensor, offsets: Tensor, per_sample_weights: Tensor | None) -> Tensor:
        return self.bag.forward(input, offsets, per_sample_weights)


def _with_int8_linears(model: nn.Module, qconfig: quantization.QConfig) -> nn.Module:
    """Its cross layers are the same Python code as ours, and its ReLUs are fused like ours."""
    model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    model.inter_arch.crossnet = CrossNet(model.inter_arch.crossnet)
    for layer in [m for m in model.modules() if isinstance(m, Perceptron)]:
        layer._linear = intrinsic.LinearReLU(layer._linear, nn.ReLU())
        layer._activation_fn = lambda x: x
    mapping = {nn.Linear: dynamic.Linear, intrinsic.LinearReLU: LinearReLU}
    specs = dict.fromkeys(mapping, qconfig)
    return quantization.quantize_dynamic(model, specs, torch.qint8, mapping, inplace=True)


def with_pytorch_tables(model: nn.Module, qconfig: quantization.QConfig) -> nn.Module:
    model = _with_int8_linears(model, qconfig)
    bags = model.sparse_arch.embedding_bag_collection.embedding_bags
    for name in list(bags):
        bags[name] = _Bag(bags[name])
    return model


def with_torchrec_tables(model: nn.Module, qconfig: quantization.QConfig) -> nn.Module:
    """All tables in one call of FBGEMM's table-batched operator."""
    return quantize_inference_model(_with_int8_linears(model, qconfig))
