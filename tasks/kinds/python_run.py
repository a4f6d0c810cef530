"""Calls a user's own function."""

from __future__ import annotations

import importlib.util
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchloom._core.guard.search_path import first_on_path
from benchloom._core.rows import Flag, Iteration, Metric, Rerun, Row
from benchloom._core.trial import Trial

if TYPE_CHECKING:
    from benchloom.tasks.kinds.python import Python

_CLOCKS_DIFFER = 1.01  # A function may time itself by another clock, such as a GPU's.


def python(trial: Trial, config: Python) -> Iterator[Row]:
    start = time.perf_counter()
    function = _load(config)
    if config.profile:
        yield Rerun(partial(_rows, function, config))  # The file is imported once.
    yield from _checked_for_overlap(_rows(function, config, trial), start)


def _rows(function: Callable[..., Any], config: Python, trial: Trial) -> Iterable[Row]:
    rows = function(trial, **deepcopy(config.args))  # It may change them, and be called again for a profile.
    if isinstance(rows, Iteration | Metric):
        rows = [rows]
    if not isinstance(rows, Iterable | None):
        raise TypeError(f"{config.function} returned {rows!r}. It must yield Iteration and Metric rows")
    return rows or ()


def _checked_for_overlap(rows: Iterable[Row], start: float) -> Iterator[Row]:
    """A rate is work over added-up seconds, which is wrong for iterations that ran side by side."""
    seconds: dict[str, float] = defaultdict(float)
    for row in rows:
        yield row
        if isinstance(row, Iteration):
            seconds[row.series] += row.seconds
    if max(seconds.values(), default=0) > _CLOCKS_DIFFER * (time.perf_counter() - start):
        yield Flag("overlapping-iterations")


def _load(config: Python) -> Callable[..., Any]:
    """Import the file under its own name, so that it can import the modules of its project, and they it."""
    path, name = config.file, config.function.rpartition(":")[2]
    is_imported = path.stem in sys.modules
    first_on_path(list(map(str, config.roots)))
    if package := _package_of(path):
        return getattr(importlib.import_module(f"{package}.{path.stem}"), name)  # type: ignore[no-any-return]
    spec = importlib.util.spec_from_file_location(f"_{path.stem}" if is_imported else path.stem, path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)  # type: ignore[no-any-return]


def _package_of(file: Path) -> str:
    """The package as part of which the file must be imported, if it has relative imports."""
    if not re.search(rb"^\s*from\s*\.", file.read_bytes(), re.MULTILINE):
        return ""
    packages = takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents)
    return ".".join(reversed([folder.name for folder in packages]))
