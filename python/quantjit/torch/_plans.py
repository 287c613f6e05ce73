"""Makes plans from the weights of PyTorch's modules."""

from typing import Any

import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit import _core
from quantjit.torch import _torchrec
from quantjit.torch._modules import is_quantized
from quantjit.torch._survey import QUANTIZED_LINEAR_RELU, Layer


def out_dtype(layer: Layer) -> torch.dtype:
    if layer.out_type is not None:
        return getattr(torch, layer.out_type)
    if layer.kind == "collection" or is_quantized(layer.module):
        return getattr(layer.module, "_output_dtype", torch.float32)
    return layer.module.running_mean.dtype if layer.kind == "norm" else layer.module.weight.dtype


def _values(tensor: Tensor | None) -> Any:
    if tensor is not None and tensor.is_meta:
        raise ValueError("its weights are on the meta device")
    return None if tensor is None else tensor.detach().cpu()


def _statistics(norm: nn.Module) -> list[Any]:
    return [_values(t) for t in (norm.running_mean, norm.running_var, norm.weight, norm.bias)]


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, nn.Parameter)


def weight_of(module: nn.Module) -> Tensor:
    """The weight's values. Libraries such as torchao hide their codes in subclasses of Tensor."""
    weight = _values(module.weight)
    if is_plain(module.weight):
        return weight
    try:
        if isinstance(module, nn.Linear):
            # This includes any scales that the subclass applies to the input.
            identity = torch.eye(module.in_features, dtype=weight.dtype)
            return nn.functional.linear(identity, weight).T.contiguous()
        return weight.dequantize()
    except Exception as error:  # The subclass's own code may raise anything.
        raise TypeError(
            f"its weight is a {type(weight).__name__} that cannot be read: {error}"
        ) from error


def bias_of(module: nn.Module) -> Tensor | None:
    return _values(module.bias)


def folded(weight: Tensor, bias: Tensor | None, norm: nn.Module) -> tuple[Tensor, Tensor]:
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


def _tbe_table(collection: nn.Module, position: int) -> qj.EmbeddingTable:
    config = _torchrec.table_configs(collection)[position]
    formats = {"FP32": "float32", "FP16": "float16"}
    format: Any = formats.get(config.data_type.name, config.data_type.name.lower())
    tables = [t for tbe in collection._emb_modules for t, _ in tbe.split_embedding_weights(False)]
    rows = _values(tables[position])
    dim = config.embedding_dim
    return qj.EmbeddingTable.from_packed(rows, format, dim=dim, layout="tbe").clone()


def table_source(layer: Layer, position: int) -> nn.Module:
    """The module that holds one of the float tables of a layer."""
    if layer.kind != "collection":
        return layer.module
    return layer.module.embedding_bags[_torchrec.table_configs(layer.module)[position].name]


def table(
    layer: Layer, position: int, options: dict[str, Any], isa: str | None
) -> qj.EmbeddingTable:
    if not is_quantized(layer.module):
        return qj.EmbeddingTable.quantize(
            weight_of(table_source(layer, position)), **options, isa=isa
        )
    if layer.kind in ("collection", "sequences"):
        return _tbe_table(layer.module, position)
    return _quantized_table(layer.module)


def bag(layer: Layer, position: int, rows: qj.EmbeddingTable, isa: str | None) -> qj.EmbeddingBag:
    module = layer.module
    options: dict[str, Any] = {
        "mode": "none"
    }  # An Embedding's padding_idx concerns gradients only.
    if layer.kind == "bag":
        options = {
            "mode": module.mode,
            "include_last_offset": module.include_last_offset,
            "padding_idx": getattr(module, "padding_idx", None),
        }
    elif layer.kind == "collection":
        mode = _torchrec.table_configs(module)[position].pooling.name.lower()
        options = {"mode": mode, "use_lengths": True}
    options |= layer.lookups.get(position, {})
    takes_raw_ids = options.get("ids") == "modulo"
    if layer.kind in ("collection", "sequences") and is_quantized(module) and not takes_raw_ids:
        options["pruning"] = "minus_one"
    return qj.EmbeddingBag(rows, **options, out_dtype=out_dtype(layer), isa=isa)


def _linear_settings(layer: Layer, isa: str | None) -> dict[str, Any]:
    has_relu = _torchrec.type_name(layer.module) == QUANTIZED_LINEAR_RELU or (
        len(layer.names) == 1 and bool(layer.parents) and _torchrec.applies_relu(layer.parents[-1])
    )
    return {"activation": "relu" if has_relu else None, "out_dtype": out_dtype(layer), "isa": isa}


def quantized_linear(layer: Layer, options: dict[str, Any], isa: str | None) -> qj.Linear:
    common = _linear_settings(layer, isa)
    weight, bias = layer.module.weight(), _values(layer.module.bias())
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
    layer: Layer, weight: Any, bias: Any, options: dict[str, Any], isa: str | None
) -> qj.Linear:
    return qj.Linear(weight, bias, **options, **_linear_settings(layer, isa))


def conv(module: nn.Module, weight: Any, bias: Any, isa: str | None) -> qj.Conv2d:
    geometry = {k: getattr(module, k) for k in ("stride", "padding", "dilation", "groups")}
    return qj.Conv2d(weight, bias, layout="nhwc", **geometry, isa=isa)


def batch_norms(layer: Layer, isa: str | None) -> list[qj.BatchNorm]:
    """The plans for channels first and for channels last."""
    statistics = _statistics(layer.module)
    common = {"eps": layer.module.eps, "dtype": out_dtype(layer), "isa": isa}
    axes: tuple[Any, ...] = (1, -1)
    return [qj.BatchNorm(*statistics, channel_axis=axis, **common) for axis in axes]
