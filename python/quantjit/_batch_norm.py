"""Batch normalization."""

from typing import Literal, overload

from numpy.typing import DTypeLike

from quantjit import _core, _cuda, _options
from quantjit._arrays import Array, Data
from quantjit._cuda import Device
from quantjit._handle import Layer


def _parameters(device: Device, *vectors: Data | None) -> _core.NormParameters:
    return _core.NormParameters(*(_cuda.parameter(vector, device) for vector in vectors))


class BatchNorm(Layer[_core.BatchNorm]):
    """A plan for inference with stored statistics. Unlike `batch_norm`, it is set up only once.

    Args:
        channel_axis: 1 or -1.
        dtype: Of the input and the output: float32, float16 or bfloat16.
        activation: None, "relu" or (min, max).
    """

    __slots__ = ()

    def __init__(
        self,
        running_mean: Data,
        running_var: Data,
        weight: Data | None = None,
        bias: Data | None = None,
        *,
        eps: float = 1e-5,
        channel_axis: Literal[1, -1] = 1,
        dtype: DTypeLike = "float32",
        activation: _options.Activation = None,
        isa: str | None = None,
        device: Device = "cpu",
    ) -> None:
        if _options.integer(channel_axis, "channel_axis") not in (1, -1):
            raise ValueError(f"channel_axis is {channel_axis}, but a plan takes 1 or -1")
        self._core = _core.BatchNorm.create(
            _parameters(device, running_mean, running_var, weight, bias),
            layout="channels_last" if channel_axis == -1 else "channels_first",
            type=_options.float_type(dtype, "dtype"),
            eps=eps,
            isa=isa,
            **_cuda.fields(device),
            **_options.clamp(activation),
        )

    @property
    def num_features(self) -> int:
        """The number of channels."""
        return self._core.channels

    def __repr__(self) -> str:
        return f"BatchNorm({self.num_features}, {self._where()})"


@overload
def batch_norm(
    x: Data,
    running_mean: Data | None,
    running_var: Data | None,
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    channel_axis: int = 1,
    activation: _options.Activation = None,
    return_stats: Literal[False] = False,
    isa: str | None = None,
    device: Device | None = None,
) -> Array: ...
@overload
def batch_norm(
    x: Data,
    running_mean: Data | None,
    running_var: Data | None,
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    channel_axis: int = 1,
    activation: _options.Activation = None,
    return_stats: Literal[True],
    isa: str | None = None,
    device: Device | None = None,
) -> tuple[Array, Array, Array]: ...
def batch_norm(
    x: Data,
    running_mean: Data | None,
    running_var: Data | None,
    weight: Data | None = None,
    bias: Data | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    channel_axis: int = 1,
    activation: _options.Activation = None,
    return_stats: bool = False,
    isa: str | None = None,
    device: Device | None = None,
) -> Array | tuple[Array, Array, Array]:
    """Normalizes each channel of x, like `torch.nn.functional.batch_norm`.

    In training it uses the batch's own statistics, and updates `running_mean` and `running_var`
    in place; they must then be writable float32 arrays, or None. With `return_stats`, which needs
    training, it returns (y, mean, inverse deviation), the last two as float64.
    `activation` is None, "relu" or (min, max). It runs where x is, unless `device` is given.
    """
    axis = _options.integer(channel_axis, "channel_axis")
    device = _cuda.device_of(x) if device is None else device
    options = {"eps": eps, "isa": isa, **_cuda.fields(device), **_options.clamp(activation)}
    return_stats = _options.flag(return_stats, "return_stats")
    if _options.flag(training, "training"):
        momentum = _options.real(momentum, "momentum")
        results = _core.train(x, axis, running_mean, running_var, weight, bias, momentum, options)
        return results if return_stats else results[0]
    if return_stats:
        raise ValueError("return_stats needs training=True, as inference computes no statistics")
    parameters = _parameters(device, running_mean, running_var, weight, bias)
    return _core.infer(x, axis, parameters, options)
