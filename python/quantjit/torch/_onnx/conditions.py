"""The conditions on the sizes of a request under which a trace holds.

Each is a SymPy expression, in which a size is the symbol that `symbol_of` gives its axis.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import sympy

from quantjit.torch._onnx.inputs import Request
from quantjit.torch._onnx.variants import Axis, axes_of

Condition = Any

# What the operator Require knows, by the name of the class in SymPy or PyTorch. A truth value is
# 0 or 1 there. Operators with more than two operands are applied from the left.
_OPERATORS = {"Add": "+", "Mul": "*", "Min": "min", "Max": "max", "And": "min", "Or": "max"}
_OPERATORS |= {"FloorDiv": "//", "CleanDiv": "//", "IntTrueDiv": "/", "FloatTrueDiv": "/"}
_OPERATORS |= {"Mod": "%", "PythonMod": "%", "Pow": "**", "PowByNatural": "**", "FloatPow": "**"}
_OPERATORS |= {"Equality": "==", "Unequality": "!=", "StrictLessThan": "<", "LessThan": "<="}
_WITH_ONE_OPERAND = {"Not": "0 ==", "FloorToInt": "1 //", "CeilToInt": "-1 // -1 *", "ToFloat": ""}


def symbol_of(axis: Axis) -> Any:
    return sympy.Symbol(str(axis), integer=True, nonnegative=True)


def is_not_empty(axis: Axis) -> Condition:
    return symbol_of(axis) >= 1


def broken_by(request: Request, conditions: Iterable[Condition]) -> list[Condition]:
    sizes = {
        symbol_of(a): sympy.Integer(request[a.input].shape[a.number]) for a in axes_of(request)
    }

    def holds(condition: Condition) -> bool:
        try:
            return bool(condition.xreplace(sizes))
        except (ZeroDivisionError, AssertionError):  # PyTorch's functions assert their domains.
            return False

    return [condition for condition in conditions if not holds(condition)]


def rules_out_few_sizes(condition: Condition) -> bool:
    """Whether it only excludes one value, or only sizes of 0 and 1 can break it."""
    if isinstance(condition, sympy.Ne) and any(side.is_Number for side in condition.args):
        return True
    larger = {symbol: symbol + 2 for symbol in condition.free_symbols}
    sides = [side.xreplace(larger).expand() for side in condition.args]
    return condition.func(*sides) is sympy.true


def text_of(condition: Condition) -> str:
    if condition.is_Relational:
        plain = condition.canonical
        return f"{plain.lhs} {plain.rel_op} {plain.rhs}"
    return (
        " or ".join(map(text_of, condition.args))
        if isinstance(condition, sympy.Or)
        else str(condition)
    )


def program_of(condition: Condition, inputs: Sequence[str]) -> str:
    """The condition in postfix notation; see integrations/onnxruntime/size_condition.h."""

    def words(term: Any) -> str:
        kind = type(term).__name__
        if term.is_Symbol:
            name, _, number = term.name.removesuffix(")").rpartition(".size(")
            return f"{inputs.index(name)}:{number}"
        if term.is_Number:
            number = sympy.Rational(term)
            return str(number) if number.is_Integer else f"{number.p} {number.q} /"
        if kind in ("GreaterThan", "StrictGreaterThan"):
            return words(term.reversed)
        if kind in _WITH_ONE_OPERAND:
            return f"{words(term.args[0])} {_WITH_ONE_OPERAND[kind]}"
        if kind == "TruncToInt":  # A size is never negative.
            return f"{words(term.args[0])} 1 //"
        if kind not in _OPERATORS:
            raise ValueError(
                f"the trace holds only if {text_of(condition)}, which a graph cannot check; "
                "fix those sizes with dynamic_shapes"
            )
        return reduce(lambda a, b: f"{a} {b} {_OPERATORS[kind]}", map(words, term.args))

    return words(condition)
