"""A model file as `load` sees it: its entries, its manifest, and what has been taken from it."""

import json
from collections.abc import Iterable
from typing import Any

from torch import Tensor

import quantjit as qj
from quantjit.torch._saving import MANIFEST_KEY
from quantjit.torch._tensors import read_tensor

_MANIFEST_PARTS = ("layers", "aliases", "attributes", "structure", "tables", "unconverted")


def _parse_manifest(text: str | None) -> dict[str, Any]:
    try:
        manifest = json.loads(text or "{}")
    except ValueError as error:
        raise ValueError(f"the file's {MANIFEST_KEY} is damaged: {error}") from None
    if not isinstance(manifest, dict) or not all(
        isinstance(part, dict) for part in manifest.values()
    ):
        raise ValueError(f"the file's {MANIFEST_KEY} is damaged")
    if unknown := manifest.keys() - _MANIFEST_PARTS:
        raise ValueError(
            f"the file's {MANIFEST_KEY} has the unknown key {unknown.pop()!r}; upgrade quantjit"
        )
    return {part: manifest.get(part, {}) for part in _MANIFEST_PARTS}


class Archive:
    """Files of release 0.1 and of the command-line tool have no manifest, which reads as empty."""

    def __init__(self, file: qj.ModelFile) -> None:
        self.file = file
        text = file._file.note(MANIFEST_KEY)
        self.has_manifest = text is not None
        self.manifest = _parse_manifest(text)
        self.used: set[str] = set()
        self._tensors: dict[str, Tensor] = {}

    def kind(self, name: str) -> str | None:
        return self.file[name].kind if name in self.file else None

    def layer(self, name: str) -> dict[str, Any]:
        return dict(self.manifest["layers"].get(name, {}))

    def take(self, name: str, *shapes: tuple[int, ...]) -> str:
        """Checks that the entry is there, with one of these shapes if any are given."""
        if name not in self.file:
            raise ValueError(f"the file lacks {name}; is it another model's, or another rank's?")
        if shapes and self.file[name].shape not in shapes:
            raise ValueError(f"{name} has the shape {self.file[name].shape}, not {shapes[0]}")
        self.used.add(name)
        return name

    def excuse(self, attribute: str) -> None:
        """The tensors inside this attribute need no place in the model."""
        self.used.update(n for n in self.file if n.startswith((f"{attribute}.", f"{attribute}[")))

    def entries_for(self, names: Iterable[str]) -> list[str]:
        """The different entries that hold values under any of these names."""
        stored = (self.manifest["aliases"].get(name, name) for name in names)
        return [name for name in dict.fromkeys(stored) if self.kind(name) in ("tensor", "table")]

    def tensor(self, name: str) -> Tensor:
        """The same object each time, so that what was tied stays tied."""
        if name not in self._tensors:
            self._tensors[name] = read_tensor(self.file, self.take(name))
        return self._tensors[name]

    def replace_tensor(self, name: str, tensor: Tensor) -> None:
        self._tensors[name] = tensor
