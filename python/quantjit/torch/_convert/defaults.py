"""The precision that a layer gets on the evidence of its weights alone."""

import math

import torch
from torch import Tensor

from quantjit.torch._convert.plans import weight_of
from quantjit.torch._convert.precision import Options
from quantjit.torch._convert.survey import Part

# A row's bytes for each value, and beside them.
_ROW_BYTES = {"int4": (0.5, 4), "int8_inline": (1, 0), "int8": (1, 8)}
_ROW_BYTES |= {"float16": (2, 0), "bfloat16": (2, 0), "float32": (4, 0)}
# The error of rounding to 256 levels, as a share of a row's range.
_INT8_ERROR = 1 / (255 * math.sqrt(12))
_MOST_ERROR_PER_SPREAD = 0.1
_LEAST_COLUMN_RATIO = 0.01
_PIECE_VALUES = 1 << 18
_SAMPLE_ROWS = 1024


def row_bytes(format: str, dim: int) -> float:
    each, beside = _ROW_BYTES[format]
    return dim * each + beside


def _int8_swamps(rows: Tensor) -> bool:
    """Whether int8's error is large beside the spread of a column that is not constant."""
    squared_ranges, origin = 0.0, rows[0].float()
    sums, squares = torch.zeros(2, rows.shape[1], dtype=torch.float64, device="cpu")
    for piece in rows.split(max(1, _PIECE_VALUES // rows.shape[1])):
        squared_ranges += float((piece.amax(1).double() - piece.amin(1)).square().sum())
        deviations = piece - origin
        sums += deviations.sum(0)
        squares += deviations.square_().sum(0)
    spreads = (squares / len(rows) - (sums / len(rows)).square()).clamp(min=0).sqrt()
    error = math.sqrt(squared_ranges / len(rows)) * _INT8_ERROR
    return bool((error > _MOST_ERROR_PER_SPREAD * spreads[squares > 0]).any())


def int8_swamps_a_column(weight: Tensor) -> bool:
    """All the values of a row share one scale, so large columns can drown out small ones."""
    if weight.numel() == 0:
        return False
    # A few outliers can make a column seem widely spread, so its typical values are tested too.
    sample = weight[:: max(1, len(weight) // _SAMPLE_ROWS)].float()
    tail, ordered = len(sample) // 10, sample.sort(0).values
    spreads = (ordered[-1 - tail] - ordered[tail]) / 2
    error = (sample.amax(1) - sample.amin(1)).median() * _INT8_ERROR
    return bool((error > _MOST_ERROR_PER_SPREAD * spreads[spreads > 0]).any()) or _int8_swamps(
        weight
    )


def columns_differ_in_scale(weight: Tensor) -> bool:
    """Whether a linear layer has learnt to undo inputs that differ by orders of magnitude."""
    rows = weight.double()
    norms = torch.nn.functional.normalize(rows, dim=1, eps=1e-300).norm(dim=0)
    norms = norms[norms > 0].sort().values
    if len(norms) == 0:
        return False
    # With n outputs, a share p of random columns is p ** (1 / n) times smaller than the rest by
    # chance. The exponent has a margin on top of that. With many outputs the factor is close to 1.
    shares = torch.arange(1, len(norms) + 1, device="cpu") / len(norms)
    by_chance = shares ** (1.5 / len(rows))
    return bool((norms < _LEAST_COLUMN_RATIO * by_chance * norms[-1]).any())


def default_format(part: Part, given: Options) -> str:
    """The format without an example. Any option of a linear layer's quantizer asks for int8."""
    if not part.layer.has_tables:
        return "int8" if given else part.own_format
    dim = part.config.embedding_dim
    would_grow = row_bytes("int8", dim) > row_bytes(part.own_format, dim)
    return part.own_format if would_grow or int8_swamps_a_column(weight_of(part.source)) else "int8"
