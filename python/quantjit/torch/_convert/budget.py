"""Chooses each layer's precision so that the model's error on an example stays within a budget.

All layers start at their fastest settings. If that is too coarse, the error that each adds is
measured with all others exact. Such errors are nearly independent, so their squares add up. The
step that removes the most error for its time is taken until the sum promises to fit, and the whole
model is measured again. A model with many layers is searched in groups of layers, so that the
number of runs does not grow with the model.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from quantjit.torch._convert.building import Choices, Conversion
from quantjit.torch._convert.ladders import Rung, exact_setting, ladder_of
from quantjit.torch._convert.measure import LEAST_SAMPLES, Yardstick
from quantjit.torch._convert.precision import Options
from quantjit.torch._convert.survey import Part
from quantjit.torch._convert.trials import Usage, reference, run
from quantjit.torch._layers.summary import unconverted
from quantjit.torch._runtime.memory import view_of

DEFAULT_BUDGET = 0.02
_MOST_GROUPS = 24  # Of tables, and of linear layers.
_HUGE_ERROR = 1e6


class UnusableExampleError(ValueError):
    """The example tells nothing about the model's error."""


@dataclass(eq=False)
class _Group:
    """Layers that change their level together. The layers of a unit share their weight."""

    units: list[list[Part]]
    level: int = 0

    def parts(self) -> Iterator[Part]:
        return (part for unit in self.units for part in unit)


class _Search:
    def __init__(self, conversion: Conversion, inputs: Any, may_go_below: bool) -> None:
        self._conversion, self._inputs = conversion, inputs
        parts = [part for part in conversion.given if conversion.is_open(part)]
        self._exact = {part: exact_setting(part, conversion.given[part]) for part in parts}
        exact_model = conversion.build(self._exact, is_trial=True)
        self._left = unconverted(exact_model).keys()
        given = {
            p: options for p, options in conversion.given.items() if p.layer.name not in self._left
        }
        try:
            self.original = Yardstick(run(reference(conversion.survey, given), inputs), inputs)
        except Exception as error:  # The model's own code may raise anything.
            raise UnusableExampleError(
                f"the model cannot run on example_inputs: {error!r}"
            ) from error
        if not self.original.has_enough_samples:
            raise UnusableExampleError(
                f"example_inputs gives fewer than {LEAST_SAMPLES} different results"
            )
        usage = Usage(exact_model, inputs)
        # This error remains when all open layers are exact.
        self.floor, self.best = self.original.error(usage.result), Yardstick(usage.result, inputs)
        self._ladders = {
            p: ladder_of(p, conversion, usage, may_go_below) for p in parts if p in given
        }
        self._errors: dict[str, float] = {}

    def require_right_folds(self, budget: float) -> None:
        """A hook makes a named pair run unfolded. That must not remove most of the error."""
        named = [fold.norm.name for fold in self._conversion.folds.values() if fold.is_named]
        if self.floor <= budget or not named:
            return
        model = self._conversion.build(self._exact, is_trial=True)
        for name in named:
            model.get_submodule(name).register_forward_hook(lambda *_: None)
        if self.original.error(run(model, self._inputs)) < self.floor / 2:
            raise ValueError(
                f"a pair in fold_batch_norms is wrong: the output changes by {self.floor:.0%}"
            )

    def _error(self, choices: Choices, yardstick: Yardstick) -> float:
        model = self._conversion.build({**self._exact, **choices}, is_trial=True)
        if unconverted(model).keys() != self._left:  # A format cannot hold some weights.
            return _HUGE_ERROR
        try:
            return min(yardstick.error(run(model, self._inputs)), _HUGE_ERROR)
        except Exception:  # It has run with exact layers, so these settings are to blame.
            return _HUGE_ERROR

    def _rungs(self, group: _Group, level: int) -> dict[Part, Rung]:
        return {part: self._ladders[part][level] for part in group.parts()}

    def _key(self, group: _Group, level: int) -> str:
        rungs = self._rungs(group, level).items()
        return repr([(p.name, r.setting) for p, r in rungs if r.setting != self._exact[p]])

    def _squared_error(self, group: _Group, level: int) -> float:
        """What the group adds at this level, while all else is exact."""
        if (key := self._key(group, level)) not in self._errors:
            choices = {part: rung.setting for part, rung in self._rungs(group, level).items()}
            self._errors[key] = 0 if key == "[]" else self._error(choices, self.best) ** 2
        return self._errors[key]

    def _groups_of(self, units: list[list[Part]]) -> list[_Group]:
        """Halves the group with the largest error, until there are as many groups as allowed."""
        if len(units) <= _MOST_GROUPS:
            return [_Group([unit]) for unit in units]
        groups = [_Group(units)]
        while len(groups) < _MOST_GROUPS:
            divisible = (group for group in groups if len(group.units) > 1)
            worst = max(divisible, key=lambda group: self._squared_error(group, 0))
            half = len(worst.units) // 2
            groups.append(_Group(worst.units[half:]))
            worst.units = worst.units[:half]
        return groups

    def _groups(self) -> list[_Group]:
        units: dict[bool, dict[object, list[Part]]] = defaultdict(lambda: defaultdict(list))
        for part in self._ladders:
            units[part.layer.has_tables][view_of(part.source.weight)].append(part)
        return [group for kind in units.values() for group in self._groups_of(list(kind.values()))]

    def _gain(self, group: _Group, level: int) -> float:
        """The squared error that a step removes for its time. Until measured, it removes all."""
        now, then = (self._rungs(group, x).values() for x in (group.level, level))
        time = sum(rung.time for rung in then) - sum(rung.time for rung in now)
        removed = self._squared_error(group, group.level) - self._errors.get(
            self._key(group, level), 0
        )
        return removed / max(time, 1e-9)

    def _raise_one(self, groups: list[_Group]) -> None:
        steps = {
            (group, level): self._gain(group, level)
            for group in groups
            for level in range(group.level + 1, len(self._ladders[group.units[0][0]]))
        }
        while True:
            group, level = step = max(steps, key=steps.__getitem__)
            self._squared_error(group, level)
            promised, steps[step] = steps[step], self._gain(group, level)
            if steps[step] == promised:
                group.level = level
                return

    def choose(self, yardstick: Yardstick, budget: float, floor: float) -> Choices:
        """`floor` is the error by this yardstick when all open layers are exact."""
        choices = {part: ladder[0].setting for part, ladder in self._ladders.items()}
        groups: list[_Group] = []

        def predicted() -> float:
            return sum(self._squared_error(group, group.level) for group in groups)

        while (error := self._error(choices, yardstick)) > budget:
            groups = groups or self._groups()
            if predicted() == 0:  # No group has an error alone, so nothing tells which to raise.
                return self._exact
            # The prediction is trusted only for the share by which the error must fall.
            share = (budget**2 - floor**2) / (error**2 - floor**2)
            target = predicted() * min(0.8, max(share, 0.01))
            while predicted() > target:
                self._raise_one(groups)
            rungs = (self._rungs(group, group.level).items() for group in groups)
            choices = {part: rung.setting for items in rungs for part, rung in items}
        return choices


def _stays_float32(part: Part, given: Options) -> bool:
    if part.layer.is_quantized or given.get("format", "float32") != "float32":
        return False
    weights = part.source.parameters()
    return all(type(weight) is nn.Parameter and weight.dtype == torch.float32 for weight in weights)


def _report_floor(conversion: Conversion, floor: float) -> None:
    """Formats that the user chose, and 16-bit floats, may cost more than the default budget."""
    message = f"the output has an error of {floor:.1%} on example_inputs"
    if not all(_stays_float32(part, given) for part, given in conversion.given.items()):
        message += ", from formats that convert may not change; compare shows the layers"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return
    raise ValueError(
        f"{message} even in float32. Either the model tests the exact types of its layers, or its "
        "results differ from run to run"
    )


def choose_precision(conversion: Conversion, inputs: Any, max_error: float | None) -> Choices:
    if max_error is not None and not 0 < max_error < math.inf:
        raise ValueError(f"max_error is {max_error}, but must be above 0")
    search = _Search(conversion, inputs, may_go_below=max_error is not None)
    search.require_right_folds(max_error or DEFAULT_BUDGET)
    if max_error is None and search.floor > DEFAULT_BUDGET:
        _report_floor(conversion, search.floor)
        return search.choose(search.best, DEFAULT_BUDGET, 0)
    if max_error is not None and search.floor > max_error:
        raise ValueError(
            f"the least error that any precision gives is {search.floor:.3g}, above max_error"
        )
    return search.choose(search.original, max_error or DEFAULT_BUDGET, search.floor)
