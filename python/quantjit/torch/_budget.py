"""Chooses each layer's precision so that the model's error stays within a budget.

Each setting of each layer is tried alone in the float model, which gives the error that it adds to
the output. Such errors are nearly independent, so their squares add up. Starting from the fastest
settings, the step that removes the most error for its time is taken until the sum fits. The whole
model is then measured, and the search repeats with a tighter sum if need be.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch import _layers, _modules, _plans
from quantjit.torch._building import Conversion
from quantjit.torch._compare import call, compare, flat, relative_error
from quantjit.torch._copying import copy_model
from quantjit.torch._deferred import Deferred
from quantjit.torch._precision import LOOKUP_OPTIONS, Precision, Setting
from quantjit.torch._reference import parts_of
from quantjit.torch._survey import Layer, obstacle

_LARGE_ERROR = 0.1
# The times are those of AVX2, in nanoseconds. They are fixed, so that every host chooses alike.
_TIME_PER_PRODUCT: list[tuple[dict[str, Any], float]] = [
    ({"format": "int8", "int8_mode": "fast"}, 0.011),
    ({"format": "int8", "int8_mode": "balanced"}, 0.012),
    ({"format": "int8"}, 0.018),
    ({"format": "int8", "activation_group": 32}, 0.027),
    ({"format": "float16"}, 0.04),
    ({"format": "float32"}, 0.042),
]
_TIME_PER_BYTE = 7.5 / 64
# A row's bytes for each value, and beside them.
_ROW_BYTES = {
    "int4": (0.5, 4),
    "int8_inline": (1, 0),
    "int8": (1, 8),
    "float16": (2, 0),
    "float32": (4, 0),
}


@dataclass(frozen=True)
class _Option:
    setting: dict[str, Any]
    time: float
    squared_error: float = 0


@dataclass
class _Use:
    """What the example asks of a layer."""

    inputs: int = 0  # The number of values in the inputs of all its calls.
    reads_weight: bool = False


def _large_errors(model: nn.Module, converted: nn.Module, inputs: Any) -> list[str]:
    """Whoever asks for 4 or 2 bits expects a large error."""
    try:
        # A copy keeps the run from leaving traces in the model, such as counts or caches.
        layers = compare(model, copy_model(converted, {}, {}), inputs)
    except Exception as error:  # A model that cannot run on the example may still be of use.
        return [f"no layer's error was checked, since example_inputs gave {error!r}"]
    return [
        f"{layer.name or 'the model'} has an error of {layer.own:.0%} on the example, as happens "
        "where values differ widely in scale; give convert max_error, or "
        f"precision={{{layer.name!r}: 'float32'}}"
        for layer in layers
        if layer.own > _LARGE_ERROR and layer.format.startswith("int8")
    ]


def warn_of_large_errors(model: nn.Module, converted: nn.Module, inputs: Any) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        messages = _large_errors(model, converted, inputs)
    for message in messages:
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _open_layers(
    conversion: Conversion, precision: Precision
) -> Iterator[tuple[Layer, dict[str, Any]]]:
    """The float layers and tables whose format is still to be chosen, with their other options."""
    for layer in conversion.survey.layers:
        if layer.kind in ("conv", "norm") or _modules.is_quantized(layer.module) or obstacle(layer):
            continue
        parts = parts_of(layer)
        if any(precision.leaves_alone(part.names) for part in parts):
            continue
        for part in parts:
            if (given := precision.beside_format(part.names, part.kind == "linear")) is not None:
                yield part, given


def _options_for(layer: Layer, use: _Use) -> Iterator[_Option]:
    rows, columns = layer.module.weight.shape
    if layer.kind != "linear":
        for format, (each, beside) in _ROW_BYTES.items():
            row_time = (columns * each + beside) * _TIME_PER_BYTE
            yield _Option({"format": format}, (use.inputs + use.reads_weight * rows) * row_time)
        return
    products = use.inputs * (columns if layer.is_transposed else rows)
    for setting, time in _TIME_PER_PRODUCT:
        read_bytes = use.reads_weight * rows * columns * _ROW_BYTES[setting["format"]][0]
        yield _Option(setting, products * time + read_bytes * _TIME_PER_BYTE)


def _keeping(given: dict[str, Any], options: Iterator[_Option]) -> Iterator[_Option]:
    """Those that agree with what is given. The options of a quantizer say nothing about floats."""
    lookups = {key: given[key] for key in LOOKUP_OPTIONS if key in given}
    seen = []
    for option in options:
        kept = lookups if option.setting["format"].startswith("float") else given
        setting = option.setting | kept
        if setting == kept | option.setting and setting not in seen:
            seen.append(setting)
            yield replace(option, setting=setting)


def _converted_alone(layer: Layer, setting: dict[str, Any], isa: str | None) -> nn.Module:
    source, weight = layer.module, _plans.weight_of(layer.module)
    if layer.kind != "linear":
        lookups = {key: value for key, value in setting.items() if key in LOOKUP_OPTIONS}
        table = _plans.table(layer, 0, {k: v for k, v in setting.items() if k not in lookups}, isa)
        bag = _plans.bag(replace(layer, lookups={0: lookups}), 0, table, isa)
        return (_modules.EmbeddingBag if layer.kind == "bag" else _modules.Embedding)(source, bag)
    options = Precision({"*": setting}, ["layer"]).for_linear(["layer"])
    plan = _plans.linear(
        replace(layer, parents=[]),
        weight.T if layer.is_transposed else weight,
        _plans.bias_of(source),
        options,
        isa,
    )
    return (_layers.TransposedLinear if layer.is_transposed else _layers.Linear)(source, plan)


class _Trials:
    def __init__(self, conversion: Conversion, precision: Precision) -> None:
        self._conversion = conversion
        self._model = conversion.taking_any_ids(conversion.survey.float_copy(), precision)
        self._expected = self._output(self._model)
        if len(self._expected) == 0:
            raise ValueError("max_error needs a model that returns floats for example_inputs")

    def _output(self, model: nn.Module) -> Tensor:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the weight of .* is unpacked")
            return flat(call(model, self._conversion.example_inputs))

    def error(self, model: nn.Module) -> float:
        error = relative_error([self._output(model)], [self._expected])
        return math.inf if math.isnan(error) else error

    def _error_with(self, layer: Layer, forward: Callable[..., Any], weight: Tensor) -> float:
        """Replaces both, since a model may call a layer, call its `forward` or read its weight."""
        module = self._model.get_submodule(layer.name)
        own = dict(vars(module))
        vars(module).update(forward=forward, _parameters=module._parameters | {"weight": weight})
        try:
            # A hook keeps PyTorch's transformer layers off the fused path, which skips the calls.
            with module.register_forward_hook(lambda *_: None):
                return self.error(self._model)
        finally:
            module.__dict__ = own

    def _use_of(self, layer: Layer) -> _Use:
        use, source = _Use(), layer.module
        # The copy's own method would read the stand-in for the weight, and so count as a reader.
        run = vars(self._model.get_submodule(layer.name)).get("forward", source.forward)

        def forward(*given: Any, **named: Any) -> Any:
            use.inputs += sum(x.numel() for x in [*given, *named.values()][:1])
            return run(*given, **named)

        weight = Deferred.of(source.weight.shape, source.weight.dtype, source.weight.detach)
        self._error_with(layer, forward, weight)
        use.reads_weight = weight.is_computed
        return use

    def options(self, layer: Layer, given: dict[str, Any]) -> list[_Option]:
        """Empty for a layer that the example does not reach, about which it then says nothing."""
        use, found = self._use_of(layer), []
        usual = {} if layer.kind == "linear" else self._conversion.lookups
        for option in _keeping(given, _options_for(layer, use)) if use != _Use() else ():
            with suppress(ValueError):  # The format cannot hold these weights.
                new = _converted_alone(layer, usual | option.setting, self._conversion.isa)
                error = self._error_with(layer, new.forward, new.weight)
                found.append(replace(option, squared_error=min(error, 1e6) ** 2))
        return found


def _choose(options: Mapping[str, list[_Option]], budget: float) -> dict[str, _Option]:
    chosen = {name: min(found, key=lambda option: option.time) for name, found in options.items()}

    def changes() -> Iterator[tuple[float, float, str, _Option]]:
        """Each with the squared error and the time that it adds."""
        for name, now in chosen.items():
            yield from (
                (x.squared_error - now.squared_error, x.time - now.time, name, x)
                for x in options[name]
            )

    def room() -> float:
        return budget**2 - sum(option.squared_error for option in chosen.values())

    while room() < 0 and (steps := [change for change in changes() if change[0] < 0]):
        _, _, name, chosen[name] = min(steps, key=lambda step: step[0] / max(step[1], 1e-9))
    # A late and large step may have made room to take earlier ones back.
    while steps := [change for change in changes() if change[1] < 0 and change[0] <= room()]:
        _, _, name, chosen[name] = min(steps, key=lambda step: step[1])
    return chosen


def convert_within(
    conversion: Conversion, given: Mapping[str, Setting] | None, max_error: float
) -> nn.Module:
    if not 0 < max_error < math.inf:
        raise ValueError(f"max_error is {max_error}, but must be above 0")
    precision = conversion.precision(given)
    trials, layers = _Trials(conversion, precision), list(_open_layers(conversion, precision))
    names = {layer.name: layer.names for layer, _ in layers}
    options = {x.name: found for x, kept in layers if (found := trials.options(x, kept))}
    budget = max_error
    while True:
        settings = dict(given or {})
        for name, option in _choose(options, budget).items():
            # An entry under another name of a shared layer would compete with the new one.
            for own in (n for n in names[name] if n == name or n in settings):
                settings[own] = dict(option.setting)
        converted, _ = conversion.run(settings)
        if (error := trials.error(copy_model(converted, {}, {}))) <= max_error:
            converted._quantjit_precision = settings
            return converted
        if budget == 0:
            raise ValueError(
                f"the least error that any precision gives is {error:.3g}, above max_error"
            )
        budget = budget * min(0.9, max(0.5, max_error / error)) if budget > max_error / 30 else 0
