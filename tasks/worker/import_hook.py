"""Acts when a benchmark imports a module, so that a rank need not import what the benchmark does not use."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_Around = Callable[[], AbstractContextManager[object]]


@contextmanager
def around_import(name: str, around: _Around) -> Iterator[None]:
    """If the module is first imported during the block, that happens inside `around()`.

    For a module that has been imported already, `around()` is entered and left at once.
    """
    if name in sys.modules:
        with around():
            pass
    sys.meta_path.insert(0, finder := _Finder(name, around))
    try:
        yield
    finally:
        with suppress(ValueError):  # The benchmark may have replaced the list.
            sys.meta_path.remove(finder)


class _Finder:
    """Leaves the finding to the other finders, and wraps the loader that they give."""

    def __init__(self, name: str, around: _Around) -> None:
        self._name, self._around, self._is_asking = name, around, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            spec.loader = _Loader(spec, self._around)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec, around: _Around) -> None:
        self._spec, self._around = spec, around
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        with self._around():
            self._loader.exec_module(module)
