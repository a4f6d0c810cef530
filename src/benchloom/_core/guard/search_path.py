"""Puts a project's folders first, with or without a revision."""

import os
import sys
from pathlib import Path

from benchloom._core.guard.startup.sitecustomize import FOLDER

_KEPT = {*sys.stdlib_module_names, "benchloom", "sitecustomize", "__main__"}


def first_on_path(folders: list[str]) -> None:
    """Make this process and its children import from these folders first, even what is already imported."""
    names = {name.partition(".")[0] for name in sys.modules} - _KEPT
    shadowed = {name for name in names if any(_has_module(folder, name) for folder in folders)}
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]
    sys.path[:0] = folders
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = [*(each for each in given if each == FOLDER), *filter(_spares_the_standard_library, folders), *given]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, paths)))


def _has_module(folder: str, name: str) -> bool:
    return os.path.isfile(f"{folder}/{name}.py") or os.path.isfile(f"{folder}/{name}/__init__.py")


def _spares_the_standard_library(folder: str) -> bool:
    """A child has imported less of it than a rank, so a benchmark named queue.py would break the child."""
    return sys.stdlib_module_names.isdisjoint(path.stem for path in Path(folder).glob("*.py"))
