"""Convolution, with shared or local filters."""

from collections.abc import Sequence
from typing import Any, Literal

from quantjit import _arrays, _core, _options
from quantjit._arrays import Array, Data
from quantjit._handle import Layer
from quantjit._options import Activation, Pair

Padding = Literal["valid", "same"] | int | Sequence[Pair]


def _sides(padding: Any, reach: Sequence[int], stride: Sequence[int]) -> list[tuple[int, int]]:
    """(top, bottom) and (left, right). `reach` is how far a filter extends past its first tap."""
    if isinstance(padding, str):
        if _options.choice(padding, ["valid", "same"], "padding") == 0:
            return [(0, 0), (0, 0)]
        if tuple(stride) != (1, 1):
            raise ValueError("padding='same' needs a stride of 1")
        return [(total // 2, total - total // 2) for total in reach]
    axes = padding if isinstance(padding, Sequence) else (padding, padding)
    if len(axes) != 2:
        raise ValueError(
            f"padding must be n, (height, width) or ((top, bottom), (left, right)), not {padding!r}"
        )
    return [_options.pair(axis, "padding") for axis in axes]


def _conv_options(
    filters: Array,
    layout: str,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
    activation: Activation,
    isa: str | None,
) -> _core.ConvOptions:
    _options.choice(layout, ["nhwc"], "layout")
    stride, dilation = _options.pair(stride, "stride"), _options.pair(dilation, "dilation")
    kernel = (1, 1, *filters.shape)[-2:]
    reach = [min(max(k - 1, 0) * d, 2**62) for k, d in zip(kernel, dilation, strict=True)]
    (top, bottom), (left, right) = _sides(padding, reach, stride)
    return _core.ConvOptions.create(
        stride,
        (top, left, bottom, right),
        dilation,
        _options.size(groups, "groups"),
        _options.activation(activation),
        _options.isa(isa),
    )


def _describe(layer: "Conv2d | LocalConv2d") -> str:
    inputs, outputs, height, width = layer._core.shape
    return f"{type(layer).__name__}({inputs} -> {outputs}, {height}x{width}, isa={layer.isa!r})"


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
    ) -> None:
        filters = _arrays.as_array(weight, "weight")
        options = _conv_options(filters, layout, stride, padding, dilation, groups, activation, isa)
        self._core = _core.Conv.create(filters, bias, options)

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
    ) -> None:
        filters = _arrays.as_array(weight, "weight")
        options = _conv_options(filters, layout, stride, padding, dilation, groups, activation, isa)
        image = _options.pair(image_size, "image_size")
        self._core = _core.LocalConv.create(filters, bias, image, options)

    __repr__ = _describe
