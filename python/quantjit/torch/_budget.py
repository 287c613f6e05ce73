"""Chooses each layer's precision so that the model's error stays within a budget.

Each setting of each layer is tried alone in the float model, which gives the error that it adds to
the output. Such errors are nearly independent, so their squares add up. Starting from the fastest
settings, the step that removes the most error for its time is taken until the sum fits. The whole
model is then measured, and the search repeats with a tighter sum if need be.
"""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch import _layers, _modules, _plans
from quantjit.torch._building import Conversion
from quantjit.torch._compare import call, compare, flat, relative_error
from quantjit.torch._copying import copy_model
from quantjit.torch._precision import LOOKUP_OPTIONS, Precision, Setting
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


def warn_of_large_errors(model: nn.Module, converted: nn.Module, inputs: Any) -> None:
    """Whoever asks for 4 or 2 bits expects a large error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            # A copy keeps the run from leaving traces in the model, such as counts or caches.
            layers = compare(model, copy_model(converted, {}, {}), inputs)
        except Exception:  # A model that cannot run on the example may still be of use.
            return
    for layer in (x for x in layers if x.own > _LARGE_ERROR and x.format.startswith("int8")):
        warnings.warn(
            f"{layer.name} has an error of {layer.own:.0%} on the example, as happens where values "
            "differ widely in scale; give convert max_error, or "
            f"precision={{{layer.name!r}: 'float32'}}",
            RuntimeWarning,
            stacklevel=3,
        )


def _open_layers(conversion: Conversion, precision: Precision) -> Iterator[Layer]:
    """The float layers and tables whose format is still to be chosen."""
    for layer in conversion.survey.layers:
        if layer.kind in ("conv", "norm") or _modules.is_quantized(layer.module) or obstacle(layer):
            continue
        parts = [layer]
        if layer.kind == "collection":
            parts = [
                Layer(_plans.table_source(layer, i), "bag", [name])
                for i, name in enumerate(layer.tables)
            ]
        settings = [precision.setting_of(part.names) for part in parts]
        if None not in settings:
            yield from (
                p
                for p, s in zip(parts, settings, strict=True)
                if set(s or ()) <= set(LOOKUP_OPTIONS)
            )


def _options_for(layer: Layer, work: int) -> list[_Option]:
    """`work` is the number of values that the layer's inputs hold."""
    if layer.kind == "linear":
        outputs = layer.module.weight.shape[int(layer.is_transposed)]
        return [_Option(setting, work * outputs * time) for setting, time in _TIME_PER_PRODUCT]
    dim = layer.module.embedding_dim
    return [
        _Option({"format": format}, work * (dim * each + beside) * _TIME_PER_BYTE)
        for format, (each, beside) in _ROW_BYTES.items()
    ]


def _converted_alone(layer: Layer, setting: dict[str, Any], isa: str | None) -> nn.Module:
    source, weight = layer.module, _plans.weight_of(layer.module)
    if layer.kind != "linear":
        bag = _plans.bag(layer, 0, _plans.table(layer, 0, setting, isa), isa)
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
    def __init__(self, conversion: Conversion) -> None:
        self._conversion, self._model = conversion, conversion.survey.float_copy()
        self._expected = self._output(self._model)
        if len(self._expected) == 0:
            raise ValueError("max_error needs a model that returns floats for example_inputs")

    def _output(self, model: nn.Module) -> Tensor:
        with torch.no_grad():
            return flat(call(model, self._conversion.example_inputs))

    def error(self, model: nn.Module) -> float:
        error = relative_error([self._output(model)], [self._expected])
        return math.inf if math.isnan(error) else error

    def _error_with(self, layer: Layer, hook: Any) -> float:
        with self._model.get_submodule(layer.name).register_forward_hook(hook, with_kwargs=True):
            return self.error(self._model)

    def options(self, layer: Layer) -> list[_Option]:
        """Empty for a layer that the example does not reach, about which it then says nothing."""
        sizes: list[int] = []
        self._error_with(
            layer, lambda _, given, named, __: sizes.append([*given, *named.values()][0].numel())
        )
        found = []
        for option in _options_for(layer, sum(sizes)) if sum(sizes) else ():
            with suppress(ValueError):  # The format cannot hold these weights.
                new = _converted_alone(layer, option.setting, self._conversion.isa)
                error = self._error_with(
                    layer, lambda _, given, named, __, new=new: new(*given, **named)
                )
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
    precision, trials = conversion.precision(given), _Trials(conversion)
    layers = {layer.name: layer for layer in _open_layers(conversion, precision)}
    options = {name: found for name, layer in layers.items() if (found := trials.options(layer))}
    budget = max_error
    while True:
        settings = dict(given or {})
        for name, option in _choose(options, budget).items():
            kept = (
                precision.for_lookups(layers[name].names) if layers[name].kind != "linear" else {}
            )
            settings[name] = option.setting | kept
        converted, _ = conversion.run(settings)
        if (error := trials.error(copy_model(converted, {}, {}))) <= max_error:
            converted._quantjit_precision = settings
            return converted
        if budget == 0:
            raise ValueError(
                f"the least error that any precision gives is {error:.3g}, above max_error"
            )
        budget = budget * min(0.9, max(0.5, max_error / error)) if budget > max_error / 30 else 0
