"""A model file as `load` sees it: its entries, its manifest, and what has been taken from it."""

import json
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor

import quantjit as qj
from quantjit.torch._runtime.tensors import read_tensor

MANIFEST_KEY = "quantjit.torch"
_MANIFEST_PARTS = ("layers", "aliases", "views", "attributes", "structure", "architecture")
_MANIFEST_PARTS += ("tables", "identity", "unconverted")  # type: ignore[assignment]
_MOST_DIFFERENCES_SHOWN = 10


def parse_manifest(text: str | None) -> dict[str, Any]:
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

    def __init__(self, file: qj.ModelFile, unchecked: Iterable[str]) -> None:
        self.file = file
        text = file._file.note(MANIFEST_KEY)
        self.has_manifest = text is not None
        self.manifest = parse_manifest(text)
        # Files from before release 0.3 have the text of attributes and of dicts' keys.
        self.is_before_0_3 = not self.manifest["architecture"]
        self.used: set[str] = set()
        self._excused: set[str] = set()
        self._tensors: dict[str, Tensor] = {}
        self._unchecked = [unchecked] if isinstance(unchecked, str) else list(unchecked)
        self._differences: list[str] = []

    def is_checked(self, path: str) -> bool:
        patterns = (p + end for p in self._unchecked for end in ("", ".*", "[[]*"))
        return path not in self._unchecked and not any(fnmatchcase(path, p) for p in patterns)

    def differs(self, path: str, how: str) -> None:
        if self.is_checked(path):
            self._differences.append(f"{path or 'the model'} {how}")

    def require_no_differences(self) -> None:
        if found := self._differences[:_MOST_DIFFERENCES_SHOWN]:
            raise ValueError(
                "the model is not the one that was saved. If a difference does not matter, pass "
                "its name in `unchecked`.\n  " + "\n  ".join(found)
            )

    def kind(self, name: str) -> str | None:
        if name in self.manifest["views"]:
            return "tensor"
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
        self._excused.add(attribute)

    def unused(self, layers: Iterable[str]) -> list[str]:
        """The entries that nothing has taken, apart from those that belong to these layers."""
        owners = self._excused.union(layers)

        def is_owned(entry: str) -> bool:
            return any(entry[:end] in owners for end, x in enumerate(f"{entry}.") if x in ".[")

        return [entry for entry in self.file if entry not in self.used and not is_owned(entry)]

    def entries_for(self, names: Iterable[str]) -> list[str]:
        """The different entries that hold values under any of these names."""
        stored = (self.manifest["aliases"].get(name, name) for name in names)
        return [name for name in dict.fromkeys(stored) if self.kind(name) in ("tensor", "table")]

    def tensor(self, name: str) -> Tensor:
        """The same memory each time, so that what was tied stays tied."""
        if view := self.manifest["views"].get(name):
            base = self.tensor(view["base"])
            try:
                return base.as_strided(view["shape"], view["strides"], view["offset"])
            except RuntimeError:
                raise ValueError(f"the file's {name} is not within {view['base']}") from None
        if name not in self._tensors:
            self._tensors[name] = read_tensor(self.file, self.take(name))
        return self._tensors[name]
