"""Makes plans from the weights of PyTorch's modules."""

from typing import Any

import torch
from torch import Tensor, nn

import quantjit as qj
from quantjit import _core
from quantjit._arrays import as_array
from quantjit.torch._convert.precision import LOOKUP_OPTIONS, Options, lookups_in
from quantjit.torch._convert.survey import QUANTIZED_LINEAR_RELU, Layer, Part
from quantjit.torch._layers.sources import table_configs, type_name

# One scale for a whole row of weights is too coarse at 4 bits.
_INT4_GROUP = 32


def out_dtype(layer: Layer) -> Any:
    if layer.kind == "collection" or layer.is_quantized:
        return getattr(layer.module, "_output_dtype", torch.float32)
    dtype = (layer.module.running_mean if layer.kind == "norm" else layer.module.weight).dtype
    return torch.float32 if dtype == torch.float64 else dtype


def _values(tensor: Tensor | None) -> Any:
    if tensor is not None and tensor.is_meta:
        raise ValueError("its weights are on the meta device")
    return None if tensor is None else tensor.detach().cpu()


def _statistics(norm: Any) -> list[Any]:
    return [_values(t) for t in (norm.running_mean, norm.running_var, norm.weight, norm.bias)]


def weight_of(module: Any) -> Tensor:
    """The weight's values. Libraries such as torchao hide their codes in subclasses of Tensor."""
    weight: Tensor = _values(module.weight)
    if type(module.weight) in (Tensor, nn.Parameter):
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


def bias_of(module: Any) -> Any:
    return _values(module.bias)


def folded(weight: Tensor, bias: Tensor | None, norm: Any) -> tuple[Tensor, Tensor]:
    weight = weight.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    bias = torch.zeros(len(weight)) if bias is None else bias.to(torch.float32, copy=True)
    _core.fold(_core.NormParameters(*_statistics(norm)), norm.eps, weight, bias)
    return weight, bias


def _quantized_table(module: Any) -> qj.EmbeddingTable:
    """Rebuilds the packed rows, which PyTorch hides, from their codes, scales and zero points."""
    weight = module.weight()
    is_int4 = weight.dtype == torch.quint4x2
    scales = weight.q_per_channel_scales().float()
    terms = torch.stack([scales, -weight.q_per_channel_zero_points().float() * scales], dim=1)
    codes = weight.int_repr().view(len(weight), -1)
    rows = torch.cat([codes, (terms.half() if is_int4 else terms).view(torch.uint8)], dim=1)
    return qj.EmbeddingTable.from_packed(rows, "int4" if is_int4 else "int8").clone()


def _batched_tables(collection: Any) -> list[qj.EmbeddingTable]:
    formats: dict[str, Any] = {"FP32": "float32", "FP16": "float16"}
    batches = collection._emb_modules
    weights = [rows for batch in batches for rows, _ in batch.split_embedding_weights(False)]
    return [
        qj.EmbeddingTable.from_packed(
            as_array(_values(rows), "weight"),
            formats.get(config.data_type.name, config.data_type.name.lower()),
            dim=config.embedding_dim,
            layout="tbe",
        ).clone()
        for config, rows in zip(table_configs(collection), weights, strict=True)
    ]


def packed_tables(layer: Layer) -> list[qj.EmbeddingTable]:
    """The tables of a layer that is quantized already, with their bytes as they are."""
    is_single = layer.kind in ("embedding", "bag")
    return [_quantized_table(layer.module)] if is_single else _batched_tables(layer.module)


def table(weight: Any, options: Options, isa: str | None) -> qj.EmbeddingTable:
    return qj.EmbeddingTable.quantize(weight, **quantizer_options(options), isa=isa)


def borrowed_table(part: Part) -> qj.EmbeddingTable:
    """A float table that reads the original's memory, for a model that is only tried out."""
    format: Any = part.own_format
    rows = as_array(weight_of(part.source).contiguous(), "weight")
    return qj.EmbeddingTable.from_packed(rows, format)


def quantizer_options(options: Options) -> Options:
    return {key: value for key, value in options.items() if key not in LOOKUP_OPTIONS}


def bag(
    part: Part, rows: qj.EmbeddingTable, given: Options, isa: str | None, out_type: Any = None
) -> qj.EmbeddingBag:
    layer, module, options = part.layer, part.layer.module, lookups_in(given)
    if layer.kind == "bag":
        options["mode"] = "sum" if layer.is_quantized else module.mode  # PyTorch's always sums.
        options["include_last_offset"] = module.include_last_offset
        options["padding_idx"] = getattr(module, "padding_idx", None)
    elif layer.kind == "collection":
        options |= {"mode": part.config.pooling.name.lower(), "use_lengths": True}
    else:
        options["mode"] = "none"  # An Embedding's padding_idx concerns gradients only.
    is_batched = layer.is_quantized and layer.kind in ("collection", "sequences")
    if is_batched and options.get("ids", "rows") == "rows":
        options["pruning"] = "minus_one"
    return qj.EmbeddingBag(rows, **options, out_dtype=out_type or out_dtype(layer), isa=isa)


def quantized_linear(layer: Layer, given: Options, isa: str | None) -> qj.Linear:
    has_relu = type_name(layer.module) == QUANTIZED_LINEAR_RELU
    common: Options = {"activation": "relu" if has_relu else None, "isa": isa}
    weight, bias = layer.module.weight(), _values(layer.module.bias())
    if not weight.is_quantized:
        return qj.Linear(weight.detach(), bias, weight_type="float16", **common)
    if weight.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        scales, points = torch.tensor([weight.q_scale()]), torch.tensor([weight.q_zero_point()])
    else:
        scales, points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    zero_points = points if points.any() else None
    common |= {key: given[key] for key in ("activation_group", "int8_mode") if key in given}
    return qj.Linear.from_quantized(weight.int_repr(), scales, zero_points, bias, **common)


def linear_options(setting: Options) -> Options:
    """The arguments of `Linear` for a setting."""
    options = {"weight_type" if key == "format" else key: v for key, v in setting.items()}
    return ({"weight_group": _INT4_GROUP} if options["weight_type"] == "int4" else {}) | options


def product(
    layer: Layer, weight: Any, bias: Any, setting: Options, isa: str | None, out_type: Any = None
) -> Any:
    """The plan of a linear layer or a convolution with these weights."""
    if layer.kind == "linear":
        dtype = out_type or out_dtype(layer)
        return qj.Linear(weight, bias, **linear_options(setting), out_dtype=dtype, isa=isa)
    geometry = {k: getattr(layer.module, k) for k in ("stride", "padding", "dilation", "groups")}
    return qj.Conv2d(weight, bias, layout="nhwc", **geometry, isa=isa)


def batch_norms(layer: Layer, isa: str | None) -> list[qj.BatchNorm]:
    """The plans for channels first and for channels last."""
    statistics = _statistics(layer.module)
    common: Options = {"eps": layer.module.eps, "dtype": out_dtype(layer), "isa": isa}
    axes: tuple[Any, ...] = (1, -1)
    return [qj.BatchNorm(*statistics, channel_axis=axis, **common) for axis in axes]
