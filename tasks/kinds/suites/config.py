"""The keys of `asv` and `pytest`."""

import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from benchloom._core.kinds import Kind
from benchloom._core.suite import Suite, functions_in

_ASV_NAME = re.compile(r"(time|timeraw|mem|peakmem|track)_.+|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_].+")
_OF_TESTS = re.compile(r"(.*[_-])?(tests?|bench(es|marks?|marking)?|perf|performance)([_-].*)?|conftest")
_INI_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(rf"{value!r} is not a regular expression: {error}. Write a bracket like \(") from None
    return value


class Asv(Suite):
    select: Annotated[str, AfterValidator(_pattern)] = ""

    def benchmarks_in(self, file: Path, source: str) -> set[str]:
        module = [part for part in file.relative_to(self.suite).with_suffix("").parts if part != "__init__"]
        found = (names for names, _ in functions_in(source) if _ASV_NAME.fullmatch(names[-1]) and names[0][0] != "_")
        return {name for names in found if re.search(self.select, name := ".".join([*module, *names]))}

    @model_validator(mode="after")
    def _check_folder(self) -> Self:
        if not os.path.isdir(self.suite):
            raise ValueError("an asv suite is a folder. Name asv's benchmark_dir, and choose a file with select")
        return self


class Pytest(Suite):
    files_around = (*_INI_FILES, "pyproject.toml", "tox.ini", "setup.cfg", "conftest.py", "__init__.py")

    select: str = ""
    options: list[str] = Field(default_factory=list)

    @classmethod
    def is_suites_own(cls, name: Path) -> bool:
        """The folder may be the project's own package, with its tests inside."""
        return any(_OF_TESTS.fullmatch(part) for part in name.with_suffix("").parts)

    def benchmarks_in(self, file: Path, source: str) -> set[str]:
        return {
            "::".join([os.path.relpath(file, self.rootdir), *names])
            for names, function in functions_in(source)
            if names[-1].startswith(("test", "bench")) and any(each.arg == "benchmark" for each in function.args.args)
        }

    @property
    def rootdir(self) -> Path:
        """Where the tests' names start. Left to itself, pytest could settle on a folder above a revision's export."""
        inside = (
            folder for folder in (Path(self.suite), *Path(self.suite).parents) if folder.is_relative_to(self.root)
        )
        return next((each for each in inside if any(os.path.isfile(each / name) for name in _INI_FILES)), self.root)


ASV = Kind(Asv, "benchloom.tasks.kinds.suites.asv_run:asv", needs_torch=False, packages=("asv-runner",))
PYTEST = Kind(
    Pytest, "benchloom.tasks.kinds.suites.pytest_run:pytest", needs_torch=False, packages=("pytest", "pytest-benchmark")
)
