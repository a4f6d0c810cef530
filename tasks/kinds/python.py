"""The `python` kind: a user's own function."""

import importlib.util
import os
import symtable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, JsonValue, ValidationInfo, model_validator

from benchloom._core.data_source import CodeFiles
from benchloom._core.errors import suggestion
from benchloom._core.imports import import_roots
from benchloom._core.inputs import Input, Reads
from benchloom._core.kinds import Kind
from benchloom._core.paths import paths
from benchloom._core.references import TakesOutputs
from benchloom._core.step import TimedStep

_MOST_BYTES = 16 * 2**20


def _function(value: str, info: ValidationInfo) -> str:
    """Check that the file defines the name, without running the file."""
    file, _, name = value.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(f"{value!r} does not name a function. Write it like my_benchmarks.py:attention")
    path = paths(info).file(value, file)
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path}: a Python file may have up to {_MOST_BYTES >> 20} MiB. Move its data to `files`")
    try:
        source = importlib.util.decode_source(path.read_bytes())
        symbols = symtable.symtable(source, str(path), "exec").get_symbols()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise ValueError(f"{path} cannot be read as Python: {error}. Mend that file") from None
    except (RecursionError, MemoryError):
        raise ValueError(f"{path} is nested past the limit of Python's parser. Flatten it") from None
    names = [symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()]
    if name not in names and "import *" not in source:
        raise ValueError(f"{path} does not define '{name}'. {suggestion(name, names)}")
    return f"{path}:{name}"


def _module(key: str, function: str, config: "Python") -> list[Input]:
    return [Input(key, (function,), "module", (str(config.file),), tuple(config.files), "files", config.roots)]


class Python(TimedStep):
    plain_in_rank = True
    _traits: ClassVar[dict[str, Any]] = {"code_keys": ["function"], "own_metrics": True}

    function: Annotated[str, AfterValidator(_function), Reads(_module)]
    args: Annotated[dict[str, JsonValue], TakesOutputs()] = Field(default_factory=dict)
    files: CodeFiles = Field(default_factory=list)

    _roots: tuple[str, ...] = (".",)  # Relative to the file's folder, so that they hold for a node's copy too.

    @property
    def file(self) -> Path:
        return Path(self.function.rpartition(":")[0])

    @property
    def roots(self) -> tuple[Path, ...]:
        """The folders that the file imports from."""
        return tuple(Path(os.path.normpath(self.file.parent / root)) for root in self._roots)

    @model_validator(mode="after")
    def _find_roots(self) -> Self:
        self._roots = tuple(os.path.relpath(root, self.file.parent) for root in import_roots(self.file))
        return self


KIND = Kind(Python, "benchloom.tasks.kinds.python_run:python")
