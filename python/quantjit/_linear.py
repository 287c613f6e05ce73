"""The linear layer."""

from typing import Any, Literal, cast, get_args

import numpy as np
from numpy.typing import DTypeLike

from quantjit import _arrays, _core, _cuda, _options
from quantjit._arrays import Array, Buffer, Data
from quantjit._cuda import Device
from quantjit._handle import Layer

WeightType = Literal["int8", "int4", "float16", "bfloat16", "float32"]
WeightScales = Literal["per_channel", "per_tensor"]
WeightRange = Literal["symmetric", "with_zero_points"]
Int8Mode = Literal["accurate", "balanced", "fast"]
CodeType = Literal["int8", "int4"]


def _group(size: int | None, option: str) -> int:
    """For a whole row, Python says None where C++ says 0."""
    return 0 if size is None else _options.integer(size, option, low=1)


def _check_per_group(values: Array, name: str, codes: Array, group: int) -> None:
    """Requires one value for each group of codes, or a single value for all of them."""
    outputs, inputs = codes.shape
    groups = -(-inputs // group) if group else 1
    fits = values.shape == (outputs, groups) or (values.shape == (outputs,) and groups == 1)
    if not fits and values.size != 1:
        raise ValueError(f"{name} has the shape {values.shape}, not ({outputs}, {groups})")


class Linear(Layer[_core.Linear]):
    """A plan for `activation(x @ weight.T + bias)`, where x is (..., inputs).

    With integer weights, each row of x is quantized on its own, so a row's result does not
    depend on the rest of the batch. With float weights nothing is quantized.

    Args:
        weight: (outputs, inputs). It is packed, and no reference to it is kept.
        weight_group: How many weights of an output share a scale: 32, 64, 128, 256, or all.
        activation_group: The same for a row of x. A small group confines an outlier's harm.
        weight_scales: Whether each output has scales of its own.
        weight_range: Whether the weights get zero points.
        int8_mode: "balanced" quantizes the weights more coarsely, and "fast" also takes x to 7
            bits. That makes the product faster on CPUs that lack VNNI or `sdot`.
        activation: None, "relu" or (min, max).
        input_scale_log2: The `out_scale_log2` of the layer before, which this layer undoes.
        out_dtype, out_scale_log2, saturate, isa: As for `EmbeddingBag`.
        device: "cpu", or a GPU such as "cuda" or "cuda:1".
    """

    __slots__ = ()

    def __init__(
        self,
        weight: Data,
        bias: Data | None = None,
        *,
        weight_type: WeightType = "int8",
        weight_group: int | None = None,
        activation_group: int | None = None,
        weight_scales: WeightScales = "per_channel",
        weight_range: WeightRange = "symmetric",
        int8_mode: Int8Mode = "accurate",
        activation: _options.Activation = None,
        input_scale_log2: int = 0,
        out_dtype: DTypeLike = "float32",
        out_scale_log2: int = 0,
        saturate: bool = False,
        isa: str | None = None,
        device: Device = "cpu",
    ) -> None:
        self._core = _core.Linear.create(
            _cuda.parameter(weight, device),
            _cuda.parameter(bias, device),
            weight_type=weight_type,
            weight_group=_group(weight_group, "weight_group"),
            activation_group=_group(activation_group, "activation_group"),
            weight_scales=weight_scales,
            weight_range=weight_range,
            int8_mode=int8_mode,
            input_scale_log2=input_scale_log2,
            out_scale_log2=out_scale_log2,
            isa=isa,
            **_cuda.fields(device),
            **_options.clamp(activation),
            **_options.output(out_dtype, saturate),
        )

    @classmethod
    def from_quantized(
        cls,
        codes: Data,
        scales: Data,
        zero_points: Data | None = None,
        bias: Data | None = None,
        *,
        weight_type: CodeType = "int8",
        weight_group: int | None = None,
        activation_group: int | None = None,
        int8_mode: Int8Mode = "accurate",
        activation: _options.Activation = None,
        input_scale_log2: int = 0,
        out_dtype: DTypeLike = "float32",
        out_scale_log2: int = 0,
        saturate: bool = False,
        isa: str | None = None,
        device: Device = "cpu",
    ) -> "Linear":
        """Takes weights that are `scale * (code - zero_point)`.

        `codes` is (outputs, inputs) of signed integers: -8 to 7 for int4. `scales` and
        `zero_points` are each (outputs, groups), (outputs,) without groups, or a single value.
        The codes are kept as they are, so `int8_mode` affects only how x is quantized.
        """
        arrays = codes, scales, zero_points, bias
        codes, scales, zero_points, bias = (_cuda.parameter(array, device) for array in arrays)
        group = _group(weight_group, "weight_group")
        matrix = _arrays.integers(codes, "codes", np.int8)
        if matrix.ndim != 2:
            raise ValueError(f"codes has the shape {matrix.shape}, but must be (outputs, inputs)")
        factors = _arrays.floats(scales, "scales")
        _check_per_group(factors, "scales", matrix, group)
        points: Array = np.empty(0, np.int32)
        if zero_points is not None:
            points = _arrays.integers(zero_points, "zero_points", np.int32)
            _check_per_group(points, "zero_points", matrix, group)
        core = _core.Linear.from_quantized(
            matrix,
            factors,
            points,
            bias,
            weight_type=_options.choice(weight_type, get_args(CodeType), "weight_type"),
            weight_group=group,
            activation_group=_group(activation_group, "activation_group"),
            int8_mode=int8_mode,
            input_scale_log2=input_scale_log2,
            out_scale_log2=out_scale_log2,
            isa=isa,
            **_cuda.fields(device),
            **_options.clamp(activation),
            **_options.output(out_dtype, saturate),
        )
        return cls._of(core)

    def cross(self, input: Data, x0: Data, x: Data, *, out: Buffer | None = None) -> Any:
        """Returns `x0 * self(input) + x`, as a cross layer of DCN does.

        `x0` and `x` have the shape of the output, which must be float32.
        """
        return self._core.cross(input, x0, x, out)

    @property
    def in_features(self) -> int:
        """The last size of an input."""
        return self._core.inputs

    @property
    def out_features(self) -> int:
        """The last size of an output."""
        return self._core.outputs

    @property
    def weight_type(self) -> WeightType:
        """How the weights are stored."""
        return cast(WeightType, self._core.option("weight_type"))

    @property
    def int8_mode(self) -> Int8Mode:
        """Which quantizers the layer uses, if its weights are integers."""
        return cast(Int8Mode, self._core.option("int8_mode"))

    def __repr__(self) -> str:
        sizes = f"{self.in_features} -> {self.out_features}"
        mode = "" if self.int8_mode == "accurate" else f", int8_mode={self.int8_mode!r}"
        return f"Linear({sizes}, weight_type={self.weight_type!r}{mode}, {self._where()})"
