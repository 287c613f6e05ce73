"""The precision that a layer gets on the evidence of its weights alone."""

import torch
from torch import Tensor

from quantjit._core import int8_swamps_a_column
from quantjit.torch._convert.plans import weight_of
from quantjit.torch._convert.precision import Options
from quantjit.torch._convert.survey import Part

# A row's bytes for each value, and beside them.
_ROW_BYTES = {"int4": (0.5, 4), "int8_inline": (1, 0), "int8": (1, 8)}
_ROW_BYTES |= {"float16": (2, 0), "bfloat16": (2, 0), "float32": (4, 0)}
_LEAST_COLUMN_RATIO = 0.01


def row_bytes(format: str, dim: int) -> float:
    each, beside = _ROW_BYTES[format]
    return dim * each + beside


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
