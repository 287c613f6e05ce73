"""Makes plans from the weights of PyTorch's modules."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.nn.intrinsic.quantized.dynamic import LinearReLU

import quantjit as qj
from quantjit import _core
from quantjit.torch import _torchrec
from quantjit.torch._survey import Layer, is_quantized


def out_dtype(layer: Layer) -> torch.dtype:
    if layer.kind == "collection" or is_quantized(layer.module):
        return getattr(layer.module, "_output_dtype", torch.float32)
    return layer.module.running_mean.dtype if layer.kind == "norm" else layer.module.weight.dtype


def _values(tensor: Tensor | None) -> Any:
    if tensor is not None and tensor.is_meta:
        raise ValueError("its weights are on the meta device")
    return None if tensor is None else tensor.detach().cpu()


def _statistics(norm: nn.Module) -> list[Any]:
    return [_values(t) for t in (norm.running_mean, norm.running_var, norm.weight, norm.bias)]


def _weights(module: nn.Module, norm: nn.Module | None) -> tuple[Any, Any]:
    """The weight and the bias, with `norm` folded in."""
    weight = _values(module.weight)
    bias = _values(module.bias)
    if norm is not None:
        weight = weight.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        bias = torch.zeros(len(weight)) if bias is None else bias.to(torch.float32, copy=True)
        _core.fold(_core.NormParameters(*_statistics(norm)), norm.eps, weight, bias)
    return weight, bias


def _quantized_table(module: nn.Module) -> qj.EmbeddingTable:
    """Rebuilds the packed rows, which PyTorch hides, from their codes, scales and zero points."""
    weight = module.weight()
    is_int4 = weight.dtype == torch.quint4x2
    scales = weight.q_per_channel_scales().float()
    terms = torch.stack([scales, -weight.q_per_channel_zero_points().float() * scales], dim=1)
    codes = weight.int_repr().view(len(weight), -1)
    rows = torch.cat([codes, (terms.half() if is_int4 else terms).view(torch.uint8)], dim=1)
    return qj.EmbeddingTable.from_packed(rows, "int4" if is_int4 else "int8").clone()


def bag(layer: Layer, options: dict[str, Any], isa: str | None) -> qj.EmbeddingBag:
    module = layer.module
    if is_quantized(module):
        table = _quantized_table(module)
    else:
        table = qj.EmbeddingTable.quantize(_values(module.weight), **options, isa=isa)
    if layer.kind == "embedding":  # Its padding_idx concerns gradients only.
        return qj.EmbeddingBag(table, mode="none", out_dtype=out_dtype(layer), isa=isa)
    return qj.EmbeddingBag(
        table,
        mode=module.mode,
        include_last_offset=module.include_last_offset,
        padding_idx=getattr(module, "padding_idx", None),
        out_dtype=out_dtype(layer),
        isa=isa,
    )


def _tbe_table(collection: nn.Module, position: int) -> qj.EmbeddingTable:
    config = _torchrec.table_configs(collection)[position]
    formats = {"FP32": "float32", "FP16": "float16"}
    format: Any = formats.get(config.data_type.name, config.data_type.name.lower())
    tables = [t for tbe in collection._emb_modules for t, _ in tbe.split_embedding_weights(False)]
    rows = _values(tables[position])
    dim = config.embedding_dim
    return qj.EmbeddingTable.from_packed(rows, format, dim=dim, layout="tbe").clone()


def collection_bag(
    layer: Layer, position: int, options: dict[str, Any], isa: str | None
) -> qj.EmbeddingBag:
    config = _torchrec.table_configs(layer.module)[position]
    if is_quantized(layer.module):
        table = _tbe_table(layer.module, position)
    else:
        weight = _values(layer.module.embedding_bags[config.name].weight)
        table = qj.EmbeddingTable.quantize(weight, **options, isa=isa)
    mode = config.pooling.name.lower()
    return qj.EmbeddingBag(table, mode=mode, use_lengths=True, out_dtype=out_dtype(layer), isa=isa)


def _quantized_linear(module: nn.Module, options: dict[str, Any], **common: Any) -> qj.Linear:
    weight, bias = module.weight(), _values(module.bias())
    if not weight.is_quantized:
        return qj.Linear(weight.detach(), bias, weight_type="float16", **common)
    if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        scales, points = torch.tensor([weight.q_scale()]), torch.tensor([weight.q_zero_point()])
    else:
        scales, points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    points = points if points.any() else None
    for_inputs = {key: options[key] for key in ("activation_group", "int8_mode") if key in options}
    return qj.Linear.from_quantized(weight.int_repr(), scales, points, bias, **for_inputs, **common)


def linear(
    layer: Layer, norm: nn.Module | None, relu: bool, options: dict[str, Any], isa: str | None
) -> qj.Linear:
    common: dict[str, Any] = {
        "activation": "relu" if relu or isinstance(layer.module, LinearReLU) else None,
        "out_dtype": out_dtype(layer),
        "isa": isa,
    }
    if is_quantized(layer.module):
        return _quantized_linear(layer.module, options, **common)
    weight, bias = _weights(layer.module, norm)
    return qj.Linear(weight, bias, **options, **common)


def conv(layer: Layer, norm: nn.Module | None, isa: str | None) -> qj.Conv2d:
    geometry = {k: getattr(layer.module, k) for k in ("stride", "padding", "dilation", "groups")}
    return qj.Conv2d(*_weights(layer.module, norm), layout="nhwc", **geometry, isa=isa)


def batch_norm(layer: Layer, channel_axis: Any, isa: str | None) -> qj.BatchNorm:
    statistics = _statistics(layer.module)
    eps, dtype = layer.module.eps, out_dtype(layer)
    return qj.BatchNorm(*statistics, eps=eps, channel_axis=channel_axis, dtype=dtype, isa=isa)
