"""The error of a converted model, layer by layer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, is_dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch import _folded, _layers, _modules, _torchrec
from quantjit.torch._assembly import unconverted
from quantjit.torch._reference import options_in, taking_any_ids
from quantjit.torch._survey import Survey, join

OUTPUT = "(output)"


@dataclass(frozen=True)
class LayerComparison:
    """Relative errors, as the norm of the difference over the norm of the original's result.

    `own` is what the layer adds, given the original model's input to it. `total` includes what
    came before it. A layer with a large `own` is the one that needs more precision.
    """

    name: str
    format: str
    own: float
    total: float


class Comparison(tuple[LayerComparison, ...]):
    """The layers in the order in which they ran, and then "(output)". It prints as a table."""

    def __str__(self) -> str:
        width = max((len(row.name) for row in self), default=0)
        format_width = max([8, *(len(row.format) for row in self)])
        lines = [f"{'layer':{width}}  {'format':{format_width}}  own error  total error"]
        lines += [
            f"{r.name:{width}}  {r.format:{format_width}}  {r.own:9.2e}  {r.total:11.2e}"
            for r in self
        ]
        return "\n".join(lines)


def call(model: nn.Module, inputs: Any) -> Any:
    """Calls the model on copies of the input tensors, since it may change them in place."""

    def own(value: Any) -> Any:
        return value.clone() if isinstance(value, Tensor) else value

    if isinstance(inputs, Mapping):
        return model(**{name: own(value) for name, value in inputs.items()})
    return model(*map(own, inputs if isinstance(inputs, tuple | list) else [inputs]))


def _floats_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, _folded.Unnormalized) and value.normalized is not None:
        yield from _floats_in(value.normalized)
    elif _modules.is_nested(value):
        yield from _floats_in(value.unbind())
    elif isinstance(value, Tensor):
        if value.is_floating_point():
            yield value.detach().flatten().double().clone()
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _floats_in(item)
    elif is_dataclass(value):
        yield from _floats_in(list(vars(value).values()))
    elif hasattr(value, "values"):  # A dict or a KeyedTensor.
        values = value.values()
        yield from _floats_in(values if isinstance(values, Tensor) else list(values))


def flat(value: Any) -> Tensor:
    return torch.cat(
        [*(part.cpu() for part in _floats_in(value)), torch.empty(0, dtype=torch.float64)]
    )


def _format_of(plan: Any) -> str:
    table = getattr(plan, "table", None)
    return str(table.format if table is not None else getattr(plan, "weight_type", "float"))


def _parts(name: str, module: nn.Module, output: Any) -> Iterator[tuple[str, str, Tensor]]:
    """The name, format and flat output of a layer, or of each table of a collection."""
    if not isinstance(module, _torchrec.EmbeddingBagCollection):
        yield name, _format_of(module.plan), flat(output)
        return
    columns = list(zip(module.column_tables, output.values().split(module.dims, 1), strict=True))
    for table in module.tables:
        values = flat([column for owner, column in columns if owner == table])
        yield join(name, f"embedding_bags.{table}"), _format_of(module.bags.get(table)), values


def relative_error(results: list[Tensor], expected: list[Tensor]) -> float:
    got, right = torch.cat(results), torch.cat(expected)
    # The two models took different branches, or there are no floats to compare.
    if got.shape != right.shape or len(got) == 0:
        return math.nan
    difference = float((got - right)[got != right].norm())
    size = float(right[right.isfinite()].norm())
    return 0.0 if difference == 0 else difference / (size or math.ulp(0))


class _Recorder:
    """Keeps, for each layer, the outputs of all its calls."""

    def __init__(self) -> None:
        self.formats: dict[str, str] = {}
        self.expected: dict[str, list[Tensor]] = defaultdict(list)
        self.own: dict[str, list[Tensor]] = defaultdict(list)
        self.total: dict[str, list[Tensor]] = defaultdict(list)
        self._recent: list[tuple[Any, str]] = []

    def original(self, name: str, new: nn.Module, _: Any, args: Any, kwargs: Any, y: Any) -> None:
        if isinstance(new, _folded.FoldedBatchNorm):
            x = args[0] if args else kwargs["input"]
            for layer in [layer for output, layer in self._recent if output is x][-1:]:
                self.expected[layer][-1] = flat(y)
            return
        self._recent.append((y, name))
        for part, format, values in _parts(name, new, y):
            self.formats[part] = format
            self.expected[part].append(values.clamp(*_layers.clamp_of(new)))
        for part, _, values in _parts(name, new, _folded.within_call(new, *args, **kwargs)):
            self.own[part].append(values)

    def converted(self, name: str, new: nn.Module, _: Any, __: Any, y: Any) -> None:
        for part, _, values in _parts(name, new, y):
            self.total[part].append(values)

    def errors(self) -> Iterator[LayerComparison]:
        for name, expected in self.expected.items():
            own = relative_error(self.own[name], expected)
            total = relative_error(self.total[name] or [flat(None)], expected)
            yield LayerComparison(name, self.formats[name], own, total)


def _run_hooked(model: nn.Module, inputs: Any, hooks: Mapping[str, Callable[..., None]]) -> Tensor:
    with ExitStack() as stack, torch.no_grad():
        for name, hook in hooks.items():
            module = model.get_submodule(name)
            stack.enter_context(module.register_forward_hook(hook, with_kwargs=True))
        return flat(call(model, inputs))


def compare(model: nn.Module, converted: nn.Module, inputs: Any) -> Comparison:
    """Runs both models on `inputs`: a tensor, a tuple of arguments or a dict of them.

    `model` runs in eval mode, and is not changed. A layer into which a batch norm was folded is
    compared with the output of that batch norm. Where `converted` takes raw ids or skips bad ones,
    `model` is made to do the same.
    """
    unconverted(converted)
    layers = {n: m for n, m in converted.named_modules() if isinstance(m, _modules.Converted)}
    record = _Recorder()
    hooks = {name: partial(record.original, name, new) for name, new in layers.items()}
    survey = Survey(model)
    original = taking_any_ids(survey.float_copy(), survey.layers, partial(options_in, layers))
    expected = _run_hooked(original, inputs, hooks)
    hooks = {name: partial(record.converted, name) for name in layers}
    error = relative_error([_run_hooked(converted, inputs, hooks)], [expected])
    return Comparison([*record.errors(), LayerComparison(OUTPUT, "", 0.0, error)])
