"""Restores all of a model that is not a converted layer: its tensors, arrays and attributes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quantjit.torch._convert.objects import ObjectGraph
from quantjit.torch._convert.survey import Survey
from quantjit.torch._files import attributes
from quantjit.torch._files.architecture import check_architecture
from quantjit.torch._files.archive import Archive
from quantjit.torch._files.saving import state_in
from quantjit.torch._layers.base import Converted
from quantjit.torch._layers.sources import join


class _TensorLoader:
    def __init__(self, archive: Archive, skeleton: nn.Module) -> None:
        self._archive = archive
        modules = [m for m in skeleton.modules() if not isinstance(m, Converted)]
        parts = [(m, name, t) for m in modules for name, t in (m._parameters | m._buffers).items()]
        self._registered = {id(tensor) for _, _, tensor in parts}
        # Any checkpoint has these. The constructor may be trusted with the rest.
        self._essential = {
            id(t) for m, name, t in parts if name not in m._non_persistent_buffers_set
        }
        self.names: dict[int, str] = {}

    def _as_in_old_files(self, values: Tensor, like: Any) -> Tensor:
        """Release 0.1 kept the bits of float64 in int64, and widened integers and booleans."""
        dtype = like.dtype if isinstance(like, Tensor) else values.dtype
        is_bits = dtype == torch.float64 and values.dtype == torch.int64
        return values.view(dtype) if is_bits else values.to(dtype)

    def restored(self, like: Any, names: list[str], other_names: list[str]) -> Any:
        """What takes the place of a tensor or an array that the model has under these names."""
        archive = self._archive
        entries = archive.entries_for(names) or archive.entries_for(other_names)[:1]
        is_required = id(like) in (self._registered if archive.has_manifest else self._essential)
        if not entries:
            if is_required:
                archive.take(names[0])
            return like
        values = archive.tensor(entries[0])
        is_sized = id(like) in self._essential and not nn.parameter.is_lazy(like)
        if is_sized and (shape := tuple(values.shape)) != like.shape:
            raise ValueError(f"{entries[0]} has the shape {shape}, not {tuple(like.shape)}")
        for other in entries[1:]:
            if not torch.equal(archive.tensor(other), values):
                raise ValueError(
                    f"the model ties {entries[0]} to {other}, but in the file they differ"
                )
        if not archive.has_manifest:
            values = self._as_in_old_files(values, like)
        if isinstance(like, nn.Parameter):
            values = nn.Parameter(values, like.requires_grad and values.is_floating_point())
        result = values.numpy() if isinstance(like, np.ndarray) else values
        self.names[id(result)] = entries[0]
        return result

    def fill_empty_slots(self, graph: ObjectGraph) -> None:
        """A constructor may register a buffer as None, for a later call to fill."""
        for module in graph.of_type(nn.Module):
            for name, value in (module._parameters | module._buffers).items():
                entries = self._archive.entries_for([join(graph.name(module), name)])
                if value is None and entries and not isinstance(module, Converted):
                    tensor = self._archive.tensor(entries[0])
                    is_parameter = name in module._parameters
                    setattr(module, name, nn.Parameter(tensor, False) if is_parameter else tensor)


def _require_nothing_on_meta(model: nn.Module) -> None:
    graph = ObjectGraph(model, spells_keys=True)
    for tensor in graph.of_type(Tensor):
        if tensor.is_meta:
            raise ValueError(
                f"the file lacks {graph.name(tensor)}, which is on the meta device; "
                "build the model on the CPU"
            )


def restore(survey: Survey, layers: Mapping[int, nn.Module], archive: Archive) -> nn.Module:
    """Copies the model with these layers replaced, and with all other state from the file."""
    graph_of = partial(ObjectGraph, spells_keys=archive.is_before_0_3)
    original = graph_of(survey.model)
    # The file has the names of the converted model, so a first copy shows what those are.
    skeleton = survey.copy({id(value): value for value in state_in(original)} | dict(layers))
    graph, restorer = graph_of(skeleton), _TensorLoader(archive, skeleton)
    replacements: dict[int, object] = dict(layers)
    for value in state_in(graph):
        new = restorer.restored(value, graph.names(value), original.names(value))
        if new is not value:
            replacements[id(value)] = new
    devices = (device for device in original.of_type(torch.device) if device.type == "meta")
    replacements |= {id(device): torch.device("cpu") for device in devices}

    model = survey.copy(replacements)
    graph = graph_of(model)
    restorer.fill_empty_slots(graph)
    attributes.Restorer(archive, restorer.names).restore(graph)
    check_architecture(graph_of(model), archive)
    _require_nothing_on_meta(model)
    return model
