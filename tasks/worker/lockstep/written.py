"""Notes the files that a benchmark writes while it sets up. If two cases write one file, both read the same data."""

import builtins
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_MOST_FILES = 25  # So that they fit in one message.


class _Opener:
    """Stands in for `open`. Like that, and unlike a function, it does not become a method when a class holds it."""

    def __init__(self, real: Callable[..., Any], files: list[str]) -> None:
        self.__wrapped__, self.__name__, self._files = real, real.__name__, files

    def __call__(self, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        opened = self.__wrapped__(file, mode, *rest, **options)
        is_named = "w" in mode and not isinstance(file, int) and len(self._files) < _MOST_FILES
        if is_named and not (path := os.path.realpath(os.fsdecode(file))).startswith(("/dev/", "/proc/")):
            self._files += [] if path in self._files else [path]
        return opened


@contextmanager
def noting_writes(files: list[str]) -> Iterator[None]:
    """An audit hook would see more, but it cannot be removed, and would slow the timed code."""
    real = builtins.open
    builtins.open = io.open = opener = _Opener(real, files)
    try:
        yield
    finally:
        for module in (builtins, io):
            if module.open is opener:
                module.open = real  # type: ignore[attr-defined]
