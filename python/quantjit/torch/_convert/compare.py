"""The error of a converted model, layer by layer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from quantjit.torch._convert.measure import Yardstick, tensors_in
from quantjit.torch._convert.survey import Survey
from quantjit.torch._convert.trials import reference, run
from quantjit.torch._layers import transformer
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.collections import EmbeddingBagCollection
from quantjit.torch._layers.folded import FoldedBatchNorm
from quantjit.torch._layers.keyed import RawIds
from quantjit.torch._layers.summary import converted_root, setting_of, tables_in

OUTPUT = "(output)"


@dataclass(frozen=True)
class LayerComparison:
    """Relative errors, as the norm of the difference over the norm of the original's result.

    `own` is what the layer adds, given the original model's input to it. `total` includes what
    came before it. A layer with a large `own` is the one that needs more precision. The `total` of
    "(output)" is the error that `max_error` limits: relative to each output's spread.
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


def _flat(value: Any) -> Tensor:
    floats = [part.flatten().double() for part in tensors_in(value) if part.is_floating_point()]
    return torch.cat([*floats, torch.empty(0, dtype=torch.float64)])


def _parts(module: Converted, output: Any) -> Iterator[tuple[str, Any, Tensor]]:
    """The name, plan and flat output of a layer, or of each table of a collection."""
    if not isinstance(module, EmbeddingBagCollection):
        yield module.source_name, module.plan, _flat(output)
        return
    columns = defaultdict(list)
    for table, values in zip(
        module.column_tables, output.values().split(module.dims, 1), strict=True
    ):
        columns[table].append(values)
    for table, values in columns.items():
        yield module.table_name(table), module.bag(table), _flat(values)


def _is_keyed(model: nn.Module) -> bool:
    bags = (module.bag(table) for module, table in tables_in(model))
    return any(bag is not None and bag.table._core.is_keyed for bag in bags)


def _relative_error(results: list[Tensor], expected: list[Tensor]) -> float:
    got, right = _flat(results), _flat(expected)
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

    def original(self, new: Converted, _: Any, args: Any, kwargs: Any, output: Any) -> None:
        for name, plan, values in _parts(new, output):
            self.formats[name] = setting_of(plan)["format"] if plan else ""
            self.expected[name].append(values)
        for name, _, values in () if _is_keyed(new) else _parts(new, new(*args, **kwargs)):
            self.own[name].append(values)

    def converted(self, new: Converted, _: Any, __: Any, output: Any) -> None:
        for name, _, values in _parts(new, output):
            self.total[name].append(values)
            if _is_keyed(new):  # The original's table got row numbers, which this one cannot take.
                self.own[name].append(values)

    def errors(self) -> Iterator[LayerComparison]:
        for name, expected in self.expected.items():
            own, total = (_relative_error(got[name], expected) for got in (self.own, self.total))
            yield LayerComparison(name, self.formats[name], own, total)


@contextmanager
def _hooked(model: nn.Module, hooks: Mapping[str, Callable[..., None]]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, hook in hooks.items():
            module = model.get_submodule(name)
            stack.enter_context(module.register_forward_hook(hook, with_kwargs=True))
        yield


def _reference(model: nn.Module, converted: nn.Module) -> nn.Module:
    bags = {module.table_name(table): module.bag(table) for module, table in tables_in(converted)}
    survey = Survey(model)
    parts = (part for layer in survey.layers for part in layer.parts if part.name in bags)
    copy = reference(survey, {part: setting_of(bags[part.name]) for part in parts})
    for module in copy.modules():  # So that the layers of both models see the padding.
        transformer.adapt(module, wants_gradients=False)
    gpus = [weight.device for weight in model.parameters() if weight.is_cuda]
    return copy.to(gpus[0]) if gpus else copy


def compare(model: nn.Module, converted: nn.Module, inputs: Any) -> Comparison:
    """Runs both models on `inputs`: a tensor, a tuple of arguments or a dict of them.

    `model` runs in eval mode, and is not changed. Where `converted` takes raw ids or skips bad
    ones, `model` is made to do the same.
    """
    converted = converted_root(converted)
    if _is_keyed(converted) and not any(isinstance(m, RawIds) for m in converted.modules()):
        raise ValueError("the original cannot take keys, so compare the two before make_keyed")
    layers = {
        name: module
        for name, module in converted.named_modules()
        if isinstance(module, Converted) and not isinstance(module, FoldedBatchNorm)
    }
    original, record = _reference(model, converted), _Recorder()
    # A layer with a hook gives its own result, without what would be folded or fused into it.
    with _hooked(converted, dict.fromkeys(layers, record.converted)):
        with _hooked(original, {name: partial(record.original, m) for name, m in layers.items()}):
            yardstick = Yardstick(run(original, inputs), inputs)
        record.total.clear()
        error = yardstick.error(run(converted, inputs))
    return Comparison([*record.errors(), LayerComparison(OUTPUT, "", 0.0, error)])
