"""Finds a file that one case's set-up uses and another's overwrites. Both would then measure with the same data."""

import builtins
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchloom._core.records import Setback, SetbackError


class _Opener:
    """Stands in for `open`. Like that, and unlike a function, it does not become a method when a class holds it."""

    def __init__(self, real: Callable[..., Any], files: set[str]) -> None:
        self.__wrapped__, self.__name__ = real, real.__name__
        self.files: set[str] | None = files

    def __call__(self, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        opened = self.__wrapped__(file, mode, *rest, **options)
        if self.files is not None and "a" not in mode and not isinstance(file, int):
            self.files.add(os.path.realpath(os.fsdecode(file)))
        return opened


@contextmanager
def noting_opened(files: set[str]) -> Iterator[None]:
    """An audit hook would see more, but it cannot be removed, and would slow the timed code."""
    real = builtins.open
    builtins.open = io.open = opener = _Opener(real, files)
    try:
        yield
    finally:
        opener.files = None  # A module that was imported meanwhile may have kept it.
        for module in (builtins, io):
            if module.open is opener:
                module.open = real  # type: ignore[attr-defined]


@contextmanager
def unchanged(files: set[str]) -> Iterator[None]:
    """Around the others' turns. It empties `files`, so that only their set-up is checked."""
    before = {file: _version(file) for file in files if not file.startswith(("/dev/", "/proc/", "/sys/"))}
    files.clear()
    yield
    if changed := [file for file, version in before.items() if version and _version(file) != version]:
        raise SetbackError(Setback("lockstep", f"one case writes {min(changed)}, which another uses"))


def _version(file: str) -> tuple[int, int, int] | None:
    with suppress(OSError):
        found = Path(file).stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None
