"""Lets a graph refer to a plan. It does so by a key: a tensor that holds one integer."""

import secrets
import weakref
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

import quantjit as qj
from quantjit._arrays import Array
from quantjit.torch._runtime.pickling import portable
from quantjit.torch._runtime.plans import Unfolding, out_type_of


@dataclass(eq=False)
class Target:
    """What a key stands for. `source` is a plan, an `Unfolding`, or None on a rank without it."""

    source: Any
    skipped: Array | None = None  # For each table, how many bad indices it has skipped.
    name: str = ""  # The layer's, for errors.
    label: str = ""  # For the profiler.
    features: Sequence[str] = ()  # For each lookup of a collection, the feature that it reads.
    parameters: dict[object, Tensor] = field(init=False, default_factory=dict)  # Read by graphs.
    chain: tuple[Any, Any] = field(init=False, default=(None, None))  # See run_chain.
    derived: dict[str, Any] = field(init=False, default_factory=dict)  # More plans on its table.

    @cached_property
    def plan(self) -> Any:
        return self.source() if isinstance(self.source, Unfolding) else self.source


class _KeyMemory(np.ndarray[Any, Any]):
    """The memory of a key. Through it, an exported program that holds the key holds the plan."""

    target: Target


_targets: "weakref.WeakValueDictionary[int, Target]" = weakref.WeakValueDictionary()


class Binding:
    """A target with its key, and the type of its plan's results."""

    def __init__(self, target: Target) -> None:
        number = secrets.randbits(63)  # So that another process's key finds nothing.
        memory = np.array([number], np.int64).view(_KeyMemory)
        self.target = memory.target = _targets[number] = target
        self.key = torch.from_numpy(memory)
        plan = getattr(target.source, "folded", target.source)
        self.dtype: torch.dtype = getattr(torch, "float32" if plan is None else out_type_of(plan))
        self.reads_table = isinstance(plan, qj.EmbeddingBag)
        self.has_row_map = self.reads_table and len(plan._core.row_map) != 0

    def replace_plan(self, plan: Any) -> None:
        """Graphs that hold the key run the new plan from now on."""
        self.target.source = self.target.plan = plan
        self.target.parameters.clear()
        self.target.derived.clear()

    def changed(self, change: Callable[[Any], Any]) -> "Binding":
        """A new key for a changed plan. Graphs that hold the old key keep the old plan."""
        source = self.target.source
        return Binding(replace(self.target, source=source and change(source)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Binding":
        source, skipped = deepcopy((self.target.source, self.target.skipped), memo)
        return Binding(replace(self.target, source=source, skipped=skipped))

    def __reduce__(self) -> tuple[Any, ...]:
        return Binding, (replace(self.target, source=portable(self.target.source)),)


def target_of(key: Tensor) -> Target:
    if (target := _targets.get(int(key.item()))) is None:
        raise RuntimeError(
            "this program's quantjit layers belong to another process; "
            "pickle the converted model, or use quantjit.torch.export_onnx"
        )
    return target
