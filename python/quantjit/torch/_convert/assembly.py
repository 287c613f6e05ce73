"""Puts a converted model together from plans, whether they are new or come from a file."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

import quantjit as qj
from quantjit.torch._convert.leaks import require_apart
from quantjit.torch._convert.plans import out_dtype
from quantjit.torch._convert.precision import Options
from quantjit.torch._convert.survey import Layer, Part, Survey, unregistered_modules
from quantjit.torch._layers import collections, dense, sequential, sources, tables, transformer
from quantjit.torch._layers.attention import Attention
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.folded import FoldedLayer
from quantjit.torch._layers.summary import Notes, notes_of
from quantjit.torch._sharding import tables as sharded

_TABLE_MODULES: dict[str, tuple[Any, Any]] = {
    "embedding": (tables.Embedding, sharded.ShardedEmbedding),
    "bag": (tables.EmbeddingBag, sharded.ShardedEmbeddingBag),
    "collection": (collections.EmbeddingBagCollection, sharded.ShardedEmbeddingBagCollection),
    "sequences": (collections.EmbeddingCollection, None),
}


def table_module(
    layer: Layer, placement: sharded.Placement, make_bag: Callable[[Part], qj.EmbeddingBag]
) -> Converted:
    """`make_bag` is called for each table that this process holds."""
    bags = {part: make_bag(part) for part in layer.parts if placement.is_local(part.name)}
    if layer.kind in ("embedding", "bag"):
        arguments: list[Any] = [bags.get(layer.parts[0])]
    else:
        arguments = [{part.config.name: bag for part, bag in bags.items()}]
    whole, divided = _TABLE_MODULES[layer.kind]
    if placement.lockstep is not None and divided is not None:
        owners = tuple(placement.owners[part.name] for part in layer.parts)
        where = layer.name, placement.group, placement.lockstep, owners, out_dtype(layer)
        whole, arguments = divided, [*arguments, sharded.Sharding(*where)]
    module: Converted = whole(layer.module, *arguments)
    return module


def product_module(layer: Layer, plan: Any) -> Converted:
    if layer.kind == "conv":
        return dense.Conv2d(layer.module, plan)
    return (dense.TransposedLinear if layer.is_transposed else dense.Linear)(layer.module, plan)


def _adapt_parent(module: Any, wants_gradients: bool, isa: str | None) -> None:
    sequential.fuse(module)
    transformer.adapt(module, wants_gradients)
    kinds = {sources.type_name(part) for part in (module, *module.children())}
    if not kinds.isdisjoint([sources.SPARSE_ARCH, sources.PERCEPTRON]):
        from quantjit.torch._layers import torchrec_models

        torchrec_models.speed_up(module, isa)


def _spare_autograd(module: nn.Module) -> None:
    """Keeps layers such as LayerNorm from making every later result require a gradient.

    Other parameters keep their flag, since PyTorch's matmul chooses its method by it.
    """
    is_container = isinstance(module, nn.ParameterList | nn.ParameterDict)
    if type(module).__module__.startswith("torch.nn.") and not is_container:
        for weight in module.parameters(recurse=False):
            weight.requires_grad = weight.requires_grad and weight.dim() > 1


def adapt(model: nn.Module, survey: Survey, isa: str | None, left: dict[str, str]) -> nn.Module:
    """Makes a copy whose layers are replaced ready to run. `left` says why other layers stay."""
    wants_gradients = any(weight.requires_grad for weight in survey.model.parameters())
    for name, module in model.named_modules():
        if isinstance(module, Converted):
            module.finish(name)
            continue
        _spare_autograd(module)
        if any(isinstance(part, Converted) for part in module.modules()):
            _adapt_parent(module, wants_gradients, isa)
    vars(model)["_quantjit_notes"] = Notes(left)
    return model


def _note_ties(model: nn.Module, survey: Survey) -> None:
    first: dict[int, Converted] = {}
    for layer in survey.layers:
        module, weight = model.get_submodule(layer.name), layer.module._parameters.get("weight")
        is_folded = isinstance(module, FoldedLayer)
        if weight is not None and isinstance(module, Converted) and not is_folded:
            module.recent_weight = first.setdefault(id(weight), module).recent_weight
        if isinstance(module, tables.Lookup):
            for table, part in zip(module.suffixes(), layer.parts, strict=True):
                module.sharers[table] = sorted(
                    {*module.sharers.get(table, ()), *survey.sharers(part)}
                )


def _why_left(module: nn.Module) -> str:
    if isinstance(module, Attention):
        return f"PyTorch keeps only its {' and '.join(module._parameters)}"
    return f"quantjit has no {sources.type_name(module)}"


def finish(
    model: nn.Module, survey: Survey, isa: str | None, left: dict[str, str], given: Options
) -> nn.Module:
    """`adapt`, for the model that the user gets. `given` has the settings that it was made with."""
    require_apart(model, survey.model)
    others = {name: _why_left(module) for name, module in survey.others.items()}
    others |= dict.fromkeys(unregistered_modules(model), "it is not a registered submodule")
    _note_ties(model, survey)
    adapt(model, survey, isa, dict(sorted((others | left).items())))
    notes_of(model).precision = given | dict.fromkeys(left)
    return model


def warn_of_other_tables(model: nn.Module, layers: list[Layer], lookups: Mapping[str, str]) -> None:
    """Names the tables that a request for raw ids or for skipping has not reached."""
    asked = [f"{key}={value!r}" for key, value in lookups.items() if value not in ("rows", "fail")]
    fresh = {layer.name for layer in layers}
    for name, module in model.named_modules() if asked else ():
        is_converted = isinstance(module, tables.Lookup)
        is_table = is_converted or isinstance(module, nn.Embedding | nn.EmbeddingBag)
        if is_table and not (is_converted and name in fresh):
            message = f"{name or 'the model'} is not converted by this call, so it lacks {asked[0]}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
