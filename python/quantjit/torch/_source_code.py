"""What a module's forward pass does, as far as its bytecode shows."""

import dis
import inspect
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from types import CodeType

from torch import nn

# Stands for a variable or a subscript, which may be any item of a list of modules.
ANY_ITEM = "[]"
_PARAMETERS = ("weight", "bias", "running_mean", "running_var")
_TYPE_TESTS = {"isinstance", "is_tensor", "type", "hasattr", "setattr"}


def _code_run_by(cls: type) -> Iterator[CodeType]:
    """The code of `forward`, and of every method that it names, directly or indirectly."""
    seen, pending = {"forward", "__init__"}, ["forward"]
    while pending:
        name = pending.pop()
        functions = (vars(base).get(name) for base in cls.__mro__ if base is not nn.Module)
        codes = [inspect.unwrap(f).__code__ for f in functions if inspect.isfunction(f)]
        while codes:
            yield (code := codes.pop())
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            pending += set(code.co_names) - seen
            seen.update(code.co_names)


def _is_local(instruction: dis.Instruction) -> bool:
    return "LOAD_FAST" in instruction.opname and instruction.argval != "self"


@cache
def children_read_by(cls: type) -> frozenset[str]:
    """The names of the children whose parameters the class may read, rather than call them."""
    names: set[str] = set()
    if cls in (nn.TransformerEncoder, nn.TransformerEncoderLayer):
        return frozenset()  # Only their fused paths read weights, and `assemble` turns those off.
    for code in _code_run_by(cls):
        for owner, read in pairwise(dis.get_instructions(code)):
            if read.opname != "LOAD_ATTR" or read.argval not in _PARAMETERS:
                continue
            if owner.opname == "LOAD_ATTR":
                names.add(owner.argval)
            elif owner.argval != "self":
                names.add(ANY_ITEM)
    return frozenset(names)


@cache
def escapes_tracing(cls: type) -> bool:
    """Whether `forward` does something that a trace does not record.

    That is testing a variable's type or identity, or assigning to an attribute or a global.
    """
    for code in _code_run_by(cls):
        steps = [step for step in dis.get_instructions(code) if step.opname != "LOAD_CONST"]
        if _TYPE_TESTS.intersection(code.co_names) or any(
            step.opname in ("STORE_ATTR", "STORE_GLOBAL")
            or (_is_local(before) and (step.opname == "IS_OP" or step.opname.endswith("NONE")))
            for before, step in pairwise(steps)
        ):
            return True
    return False
