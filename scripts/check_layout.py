"""Checks that src/ and quantjit.torch keep to their layers, and that CMake names every source file.

usage: check_layout.py FILE...    all files of the checkout, relative to its root
"""

import ast
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. A folder may include its own files and those of the layers before it.
LAYERS = [
    ["base"],
    ["ref", "threads"],
    ["jit", "cuda"],
    ["gemm", "rows"],
    ["embedding", "top_k", "linear", "conv", "batch_norm", "interaction"],
    ["c_api", "compat", "model"],
    ["rewrite"],
]
LAYER_OF = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
# Beside the public API, the Python package, the tool and the integrations may include only these.
FACES = {"python", "tools", "integrations"}
FOR_FACES = {"base/checks.h", "base/cpu_facts.h", "base/pages.h", "jit/isa_choice.h"}
FOR_FACES |= {"ref/floats.h", "ref/row_geometry.h", "threads/parallel.h", "rewrite/rewrite.h"}
FOR_FACES |= {f"{folder}/access.h" for folder in ("cuda", "model", "rows")}
FOR_FACES |= {f"{folder}/stored.h" for folder in ("batch_norm", "conv", "linear")}
MOST_SOURCES_IN_A_FOLDER = 20
TORCH_PACKAGE = Path("python/quantjit/torch")
TORCH_LAYERS = [["_runtime"], ["_graph"], ["_layers"], ["_sharding"], ["_convert"]]
TORCH_LAYERS += [["_files", "_onnx"], ["__init__.py"]]
TORCH_LAYER_OF = {folder: level for level, folders in enumerate(TORCH_LAYERS) for folder in folders}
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


def face_errors(file: Path) -> Iterator[str]:
    for number, line in enumerate(file.read_text().splitlines(), start=1):
        name = match[2] if (match := INCLUDE.match(line)) else ""
        if name.split("/")[0] in LAYER_OF and name not in FOR_FACES:
            yield f"{file}:{number}: {name} is not in FOR_FACES in scripts/check_layout.py"


def crowded_folders(files: list[Path]) -> Iterator[str]:
    sources = (f for f in files if f.suffix in (".cc", ".py") and f.parts[0] in {"src", *FACES})
    for folder, count in Counter(file.parent for file in sources).items():
        if count > MOST_SOURCES_IN_A_FOLDER:
            yield f"{folder}: it has {count} source files; divide it"


def imports_in(file: Path) -> Iterator[tuple[int, str]]:
    """The line and the dotted name of each import, also of those inside functions."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((node.lineno, prefix + alias.name) for alias in node.names)


def torch_layer_errors(file: Path) -> Iterator[str]:
    own = file.relative_to(TORCH_PACKAGE).parts[0]
    if own not in TORCH_LAYER_OF:
        yield f"{file}: it is in none of the folders of TORCH_LAYERS in scripts/check_layout.py"
        return
    level = TORCH_LAYER_OF[own]
    for number, name in imports_in(file):
        folder = name.removeprefix("quantjit.torch.").partition(".")[0]
        is_below = folder == own or TORCH_LAYER_OF.get(folder, level) < level
        if name.startswith(("quantjit.torch", ".")) and not is_below:
            yield f"{file}:{number}: {name} is not in a folder below {own}"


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
    yield from crowded_folders(files)
    for file in files:
        if file.suffix in SOURCE_SUFFIXES and file not in named:
            yield f"{file}: no CMakeLists.txt names it"
        if file.suffix in CODE_SUFFIXES and file.parts[0] == "src":
            yield from layer_errors(file)
        if file.suffix in CODE_SUFFIXES and file.parts[0] in FACES:
            yield from face_errors(file)
        if file.suffix == ".py" and file.is_relative_to(TORCH_PACKAGE):
            yield from torch_layer_errors(file)


def main() -> None:
    # Git still lists a deleted file until the deletion is staged.
    files = [file for file in map(Path, sys.argv[1:]) if file.is_file()]
    if errors := list(all_errors(files)):
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
