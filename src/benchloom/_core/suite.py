"""The keys of a step that runs another tool's benchmarks, each as a series."""

import ast
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from benchloom._core.bundle import listing
from benchloom._core.data_source import CodeFiles
from benchloom._core.imports import project_root
from benchloom._core.inputs import Input, Reads
from benchloom._core.paths import paths
from benchloom._core.step import Count, Natural, TimedStep
from benchloom._core.summary_table import SummaryTable

Function = ast.FunctionDef | ast.AsyncFunctionDef


def _suite(value: str, info: ValidationInfo) -> str:
    folders = [path for path in paths(info).candidates(value) if os.path.isdir(path)]
    path = Path(os.path.normpath(folders[0] if folders else paths(info).file(value)))
    if not any(file.suffix == ".py" for file in _files_of(path)):
        raise ValueError(f"{path} has no Python file. Name the folder of the benchmarks")
    return str(path)


def _files_of(suite: Path) -> list[Path]:
    return [suite / name for name in listing(suite, "code")] if suite.is_dir() else [suite]


def _input(key: str, suite: str, config: "Suite") -> list[Input]:
    own = sorted(_files_of(Path(suite)), key=lambda file: file.suffix != ".py")
    around = (folder / name for folder in Path(suite).parents for name in config.files_around)
    files = [*own, *(file for file in around if file.is_relative_to(config.root) and os.path.isfile(file))]
    roots = *config.roots, Path(suite).parent
    return [Input(key, (suite,), "module", tuple(map(str, files)), tuple(config.files), "files", roots, config.root)]


class Suite(TimedStep):
    """Every revision gets the working tree's suite, so that all do the same work."""

    files_around: ClassVar[tuple[str, ...]] = ()  # The files that its tool reads in the folders above the suite.
    multi_rank = False
    plain_in_rank = True
    times_by_trial = True
    summary_table = SummaryTable(columns={"median_seconds": "median"}, is_of_suite=True)
    _traits: ClassVar[dict[str, Any]] = {"code_keys": ["suite"], "own_metrics": True, "percentiles": False}

    suite: Annotated[str, Field(min_length=1), AfterValidator(_suite), Reads(_input)]
    files: CodeFiles = Field(default_factory=list)
    warmup: Natural = 1
    iterations: Count | None = None  # type: ignore[assignment]

    _root: str = ".."  # Relative to the suite, so that it holds for a node's copy too.

    @classmethod
    def takes_gpu(cls, settings: Mapping[str, Any]) -> bool:
        return True

    @classmethod
    def owns(cls, suite: Path, file: Path) -> bool:
        """Whether a file of the working tree belongs to the benchmarks, and not to the code that they measure."""
        raise NotImplementedError

    def benchmarks_in(self, file: Path, source: str) -> set[str]:
        """The names of the benchmarks that a file of the suite seems to define, without their parameters."""
        raise NotImplementedError

    @property
    def root(self) -> Path:
        """The project's folder."""
        return Path(os.path.normpath(Path(self.suite, self._root)))

    @property
    def roots(self) -> tuple[Path, ...]:
        """The folders that the project is imported from."""
        return tuple(folder for folder in (self.root, self.root / "src") if os.path.isdir(folder))

    @property
    def has_open_length(self) -> bool:
        """Each benchmark has a length of its own."""
        return False

    @model_validator(mode="after")
    def _find_root(self) -> Self:
        suite = Path(self.suite)
        self._root = os.path.relpath(project_root(suite) or suite.parent, suite)
        return self


def functions_in(source: str) -> Iterator[tuple[list[str], Function]]:
    """Each function of a module or of its classes, with the names that lead to it."""
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(source).body:
            outer, members = ([node.name], node.body) if isinstance(node, ast.ClassDef) else ([], [node])
            yield from (([*outer, each.name], each) for each in members if isinstance(each, Function))
