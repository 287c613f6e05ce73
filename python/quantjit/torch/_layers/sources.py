"""Facts about the original modules. TorchRec's are known by name, to spare its import."""

from typing import Any

import torch
from torch import nn

COLLECTION = "torchrec.modules.embedding_modules.EmbeddingBagCollection"
QUANTIZED_COLLECTION = "torchrec.quant.embedding_modules.EmbeddingBagCollection"
SEQUENCES = "torchrec.modules.embedding_modules.EmbeddingCollection"
QUANTIZED_SEQUENCES = "torchrec.quant.embedding_modules.EmbeddingCollection"
CROSS_NET = "torchrec.modules.crossnet.LowRankCrossNet"
SPARSE_ARCH = "torchrec.models.dlrm.SparseArch"
PERCEPTRON = "torchrec.modules.mlp.Perceptron"

# What every module has.
_MODULE_ATTRIBUTES = frozenset(vars(nn.Module())) | {"_compiled_call_impl"}


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def source_class(module: nn.Module) -> type:
    """The class that the module had before it was converted."""
    return next(c for c in module.__class__.__mro__ if not c.__module__.startswith("quantjit."))


def type_name(module: nn.Module) -> str:
    kind = source_class(module)
    return f"{kind.__module__}.{kind.__qualname__}"


def is_quantized(module: nn.Module) -> bool:
    """Whether PyTorch or TorchRec keeps the module's weights in a packed form of its own."""
    return any(hasattr(module, x) for x in ("_packed_params", "_emb_modules", "_all_weight_values"))


def applies_relu(module: Any) -> bool:
    """Whether this is a Perceptron whose linear layer can apply its activation."""
    return type_name(module) == PERCEPTRON and module._activation_fn is torch.relu


def extra_attributes(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in _MODULE_ATTRIBUTES}


def table_configs(collection: Any) -> list[Any]:
    """The tables in the order of the output, which a quantized collection groups by their kind."""
    if type_name(collection) == COLLECTION:
        return list(collection.embedding_bag_configs())
    return [config for group in collection._key_to_tables.values() for config in group]


def linear_of(weight: Any, bias: Any) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight, layer.bias = weight, bias
    return layer
