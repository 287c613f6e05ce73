"""Checks that src/ keeps to its layers, and that the build names every source file.

usage: check_layout.py FILE...    all files of the checkout, relative to its root
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. A folder may include its own files and those of the layers before it.
LAYERS = [
    ["base"],
    ["ref", "threads"],
    ["jit", "cuda"],
    ["gemm"],
    ["embedding", "linear", "conv", "batch_norm", "interaction"],
    ["c_api", "compat", "model"],
]
LAYER_OF = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
ARCHITECTURE_FOLDERS = {"x86", "neon"}
ASMJIT_EMITTER = "jit/asmjit_emitter.h"
SOURCE_SUFFIXES = {".c", ".cc", ".cu"}
CODE_SUFFIXES = SOURCE_SUFFIXES | {".h", ".cuh", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def is_architecture_specific(name: str) -> bool:
    """`name` is a path as an #include writes it."""
    folders = Path(name).parent.parts
    return name == ASMJIT_EMITTER or not ARCHITECTURE_FOLDERS.isdisjoint(folders)


def include_error(includer: Path, name: str, is_quoted: bool) -> str | None:
    """`includer` is relative to src/."""
    own_folder, folder = includer.parts[0], name.split("/")[0]
    needs_architecture = folder == "asmjit" or is_architecture_specific(name)
    if needs_architecture and not is_architecture_specific(str(includer)):
        return "only files in a folder named x86 or neon may include it"
    if ".." in Path(name).parts or (is_quoted and folder not in LAYER_OF):
        return 'the path must start with a folder of src/, as "base/error.h" does'
    if folder != own_folder and LAYER_OF.get(folder, -1) >= LAYER_OF[own_folder]:
        return f"src/{folder} is not below src/{own_folder}"
    return None


def layer_errors(file: Path) -> Iterator[str]:
    includer = file.relative_to("src")
    if includer.parts[0] not in LAYER_OF:
        yield f"{file}: it is in none of the folders that LAYERS in scripts/check_layout.py lists"
        return
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        match = INCLUDE.match(line)
        if match and (error := include_error(includer, match[2], is_quoted=match[1] == '"')):
            yield f"{file}:{number}: {match[2]}: {error}"


def files_named_in(cmake_lists: Path) -> set[Path]:
    text = re.sub(r"#.*", "", cmake_lists.read_text())
    words = set(re.split(r'[\s()"]+', text))
    # A name may hold the back end's folder, or the variable of a loop over plain words.
    variables = [("QUANTJIT_BACKEND", " ".join(ARCHITECTURE_FOLDERS))]
    variables += re.findall(r"foreach\((\w+) ([\w\s]+)\)", text)
    for variable, values in variables:
        words |= {w.replace(f"${{{variable}}}", value) for w in words for value in values.split()}
    return {Path(os.path.normpath(cmake_lists.parent / word)) for word in words}


def all_errors(files: list[Path]) -> Iterator[str]:
    cmake_lists = [file for file in files if file.name == "CMakeLists.txt"]
    named = {name for file in cmake_lists for name in files_named_in(file)}
    for file in files:
        if file.suffix in SOURCE_SUFFIXES and file not in named:
            yield f"{file}: no CMakeLists.txt names it"
        if file.suffix in CODE_SUFFIXES and file.parts[0] == "src":
            yield from layer_errors(file)


def main() -> None:
    # Git still lists a deleted file until the deletion is staged.
    files = [file for file in map(Path, sys.argv[1:]) if file.is_file()]
    if errors := list(all_errors(files)):
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
