"""Convolution, with shared or local filters."""

from collections.abc import Sequence
from typing import Any, Literal

from quantjit import _arrays, _core, _cuda, _options
from quantjit._arrays import Array, Data
from quantjit._cuda import Device
from quantjit._handle import Layer
from quantjit._options import Activation, Pair

Padding = Literal["valid", "same"] | int | Sequence[Pair]


def _sides(padding: Any, same_total: Sequence[int], stride: Sequence[int]) -> list[tuple[int, int]]:
    """Returns the padding as (top, bottom) and (left, right).

    `same_total` is how much padding each axis needs for the output to have the input's size.
    """
    if isinstance(padding, str):
        if _options.choice(padding, ["valid", "same"], "padding") == "valid":
            return [(0, 0), (0, 0)]
        if tuple(stride) != (1, 1):
            raise ValueError("padding='same' needs a stride of 1")
        return [(total // 2, total - total // 2) for total in same_total]
    axes = padding if isinstance(padding, Sequence) else (padding, padding)
    if len(axes) != 2:
        raise ValueError(
            f"padding must be n, (height, width) or ((top, bottom), (left, right)), not {padding!r}"
        )
    return [_options.pair(axis, "padding") for axis in axes]


def _geometry(
    filters: Array, layout: str, stride: Pair, padding: Padding, dilation: Pair
) -> _options.Fields:
    """Expands the short forms into one field for each axis or side."""
    _options.choice(layout, ["nhwc"], "layout")
    stride, dilation = _options.pair(stride, "stride"), _options.pair(dilation, "dilation")
    # Filters with too few dimensions must get as far as the extension, which says what is wrong.
    kernel = (1, 1, *filters.shape)[-2:]
    same_total = [max(k - 1, 0) * d for k, d in zip(kernel, dilation, strict=True)]
    (top, bottom), (left, right) = _sides(padding, same_total, stride)
    return {
        "stride_height": stride[0],
        "stride_width": stride[1],
        "dilation_height": dilation[0],
        "dilation_width": dilation[1],
        "padding_top": top,
        "padding_left": left,
        "padding_bottom": bottom,
        "padding_right": right,
    }


def _describe(layer: "Conv2d | LocalConv2d") -> str:
    inputs, outputs, height, width = layer._core.shape
    return f"{type(layer).__name__}({inputs} -> {outputs}, {height}x{width}, {layer._where()})"


class Conv2d(Layer[_core.Conv]):
    """A plan for convolving float32 images of any size.

    Args:
        weight: OIHW, as in PyTorch. It is packed, and no reference to it is kept.
        layout: Must be "nhwc": x and the result are (batch, height, width, channels).
        stride, dilation: One integer, or (height, width).
        padding: The same, or ((top, bottom), (left, right)), "valid" or "same".
        activation: None, "relu" or (min, max).
    """

    __slots__ = ()

    def __init__(
        self,
        weight: Data,
        bias: Data | None = None,
        *,
        layout: Literal["nhwc"],
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
        activation: Activation = None,
        isa: str | None = None,
        device: Device = "cpu",
    ) -> None:
        filters = _arrays.as_array(_cuda.parameter(weight, device), "weight")
        self._core = _core.Conv.create(
            filters,
            _cuda.parameter(bias, device),
            groups=groups,
            isa=isa,
            **_cuda.fields(device),
            **_geometry(filters, layout, stride, padding, dilation),
            **_options.clamp(activation),
        )

    __repr__ = _describe


class LocalConv2d(Layer[_core.LocalConv]):
    """A locally connected layer: like `Conv2d`, with other filters at each output position.

    Args:
        weight: (output height, output width, O, I, H, W).
        bias: (O,) or (output height, output width, O).
        image_size: The (height, width) of every input.
    """

    __slots__ = ()

    def __init__(
        self,
        weight: Data,
        bias: Data | None = None,
        *,
        layout: Literal["nhwc"],
        image_size: Pair,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
        activation: Activation = None,
        isa: str | None = None,
        device: Device = "cpu",
    ) -> None:
        filters = _arrays.as_array(_cuda.parameter(weight, device), "weight")
        self._core = _core.LocalConv.create(
            filters,
            _cuda.parameter(bias, device),
            _options.pair(image_size, "image_size"),
            groups=groups,
            isa=isa,
            **_cuda.fields(device),
            **_geometry(filters, layout, stride, padding, dilation),
            **_options.clamp(activation),
        )

    __repr__ = _describe
