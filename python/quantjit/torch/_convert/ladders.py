"""For each layer, the settings that the search may give it: from the fastest to the exact one."""

from typing import NamedTuple

from quantjit.torch._convert import plans
from quantjit.torch._convert.building import Conversion
from quantjit.torch._convert.defaults import columns_differ_in_scale, row_bytes
from quantjit.torch._convert.measure import LEAST_SAMPLES
from quantjit.torch._convert.precision import LEAST_INLINE_DIM, Options, lookups_in
from quantjit.torch._convert.survey import Part
from quantjit.torch._convert.trials import Usage

_LINEAR: list[Options] = [
    {"format": "int8", "int8_mode": "fast"},
    {"format": "int8", "int8_mode": "balanced"},
    {"format": "int8"},
    {"format": "int8", "activation_group": 32},
    {"format": "float16"},
]
_TABLE: list[Options] = [{"format": f} for f in ("int4", "int8_inline", "int8", "float16")]
_INT8_LEVEL = 2  # In both ladders.
# The times are those of AVX2, in nanoseconds. They are fixed, so that every host chooses alike.
_TIME_PER_PRODUCT = {"fast": 0.011, "balanced": 0.012, "accurate": 0.018, "grouped": 0.027}
_TIME_PER_PRODUCT |= {"float16": 0.04, "bfloat16": 0.04, "float32": 0.042}
_TIME_PER_BYTE = 7.5 / 64


class Rung(NamedTuple):
    setting: Options
    time: float  # What the example is estimated to take in this layer.


def exact_setting(part: Part, given: Options) -> Options:
    return {"format": part.own_format} | lookups_in(given)


def _time(part: Part, setting: Options, usage: Usage) -> float:
    rows, columns = part.source.weight.shape
    size, reads = row_bytes(setting["format"], columns), usage.reads[part.name] * rows
    if part.layer.has_tables:
        return (usage.rows[part.name] + reads) * size * _TIME_PER_BYTE
    mode = "grouped" if setting.get("activation_group") else setting.get("int8_mode", "accurate")
    each = _TIME_PER_PRODUCT[mode if setting["format"] == "int8" else setting["format"]]
    return float(usage.rows[part.name] * rows * columns * each + reads * size * _TIME_PER_BYTE)


def _is_useful(part: Part, format: str) -> bool:
    """Whether the part can take this format, and is smaller in it than in its own type."""
    dim = part.source.weight.shape[1]
    if format == "int8_inline" and dim < LEAST_INLINE_DIM:
        return False
    is_quantized_product = format == "int8" and not part.layer.has_tables
    return is_quantized_product or row_bytes(format, dim) < row_bytes(part.own_format, dim)


def _lowest_level(part: Part, conversion: Conversion, usage: Usage, may_go_below: bool) -> int:
    """An example may be made up, so it cannot overrule what the weights say against int8."""
    default, exact = conversion.default(part), len(_LINEAR)
    is_seen = usage.rows[part.name] >= LEAST_SAMPLES or usage.reads[part.name] > 0
    if default["format"] != "int8":
        if part.layer.has_tables or not is_seen:
            return exact
        weight = plans.weight_of(part.source)
        if columns_differ_in_scale(weight.T if part.layer.is_transposed else weight):
            return exact
    return 0 if is_seen and may_go_below else _INT8_LEVEL


def ladder_of(part: Part, conversion: Conversion, usage: Usage, may_go_below: bool) -> list[Rung]:
    """All tables have equally many rungs, and so do all linear layers. A rung that does not suit
    the part repeats the one above it."""
    given, lowest = conversion.given[part], _lowest_level(part, conversion, usage, may_go_below)
    settings = [exact_setting(part, given)]
    for level, setting in reversed(list(enumerate(_TABLE if part.layer.has_tables else _LINEAR))):
        # The options of a quantizer say nothing about floats.
        kept = lookups_in(given) if setting["format"] == "float16" else given
        suits = level >= lowest and _is_useful(part, setting["format"])
        settings.insert(0, setting | kept if suits else settings[0])
    return [Rung(setting, _time(part, setting, usage)) for setting in settings]
