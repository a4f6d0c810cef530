"""Tells code from data, and the project's folders from those of environments and tools."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from benchloom._core.bundle import is_generated

SCRIPTS = (".py", ".sh")
TO_COMPILE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".f90", ".go", ".zig")
_BUILT = re.compile(r"\.(so(\.\d+)*|o|a|rlib|jar|class|wasm|whl|pyz|pyc|node|js|mjs|ptx|cubin|fatbin)$")
_PROGRAM_STARTS = (b"\x7fELF", b"#!")
_OF_TOOLS = re.compile(r"node_modules|site-packages|dist-packages|\.git|\.hypothesis|\.\w+_cache|.*\.(egg|dist)-info")


def is_code(file: Path) -> bool:
    """The Python files of a model's folder belong to the model, which is data."""
    if file.suffix in SCRIPTS:
        return not os.path.isfile(file.parent / "config.json")
    return bool(_BUILT.search(file.name)) or (os.access(file, os.X_OK) and starts_with(file, _PROGRAM_STARTS))


def starts_with(file: Path, starts: tuple[bytes, ...]) -> bool:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as opened:
        return opened.read(max(map(len, starts))).startswith(starts)


def is_foreign(folder: Path) -> bool:
    """Whether a folder is an environment, another repository, a run's results, or a tool's own."""
    marks = (folder / mark for mark in ("conda-meta", ".git"))
    return bool(_OF_TOOLS.fullmatch(folder.name)) or any(map(os.path.lexists, marks)) or is_generated(folder)


def files_under(path: Path) -> Iterator[Path]:
    """The files and links at or below `path`, outside foreign folders. Links are not followed."""
    if path.is_symlink() or not os.path.isdir(path):
        yield path
    elif os.access(path, os.R_OK | os.X_OK):
        for entry in sorted(path.iterdir()):
            if entry.is_symlink() or not (os.path.isdir(entry) and is_foreign(entry)):
                yield from files_under(entry)
