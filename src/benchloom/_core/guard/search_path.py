"""Puts a project's folders first, with or without a revision."""

import os
import sys
from pathlib import Path

from benchloom._core.guard.startup.sitecustomize import FOLDER

_KEPT = {*sys.stdlib_module_names, "benchloom", "sitecustomize", "__main__"}


def first_on_path(folders: list[str]) -> None:
    """Make this process and its children import from these folders first, even what is already imported."""
    names = {name.partition(".")[0] for name in sys.modules} - _KEPT
    shadowed = {name for name in names if _is_shadowed(name, folders)}
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]
    sys.path[:0] = folders
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = [*(each for each in given if each == FOLDER), *filter(_spares_the_standard_library, folders), *given]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, paths)))


def _is_shadowed(name: str, folders: list[str]) -> bool:
    """Whether the folders have this module, and it was imported from elsewhere."""
    files = (f"{folder}/{name}{ending}" for folder in folders for ending in ("/__init__.py", ".py"))
    own, loaded = next(filter(os.path.isfile, files), None), getattr(sys.modules.get(name), "__file__", None)
    return own is not None and not (loaded and os.path.abspath(loaded) == os.path.abspath(own))  # noqa: PTH100


def _spares_the_standard_library(folder: str) -> bool:
    """A child has imported less of it than a rank, so a benchmark named queue.py would break the child."""
    return sys.stdlib_module_names.isdisjoint(path.stem for path in Path(folder).glob("*.py"))
