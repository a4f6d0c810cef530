"""The keys of `asv` and `pytest`."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from benchloom._core.imports import project_root
from benchloom._core.kinds import Kind
from benchloom._core.suite import Suite, functions_in

_ASV_NAME = re.compile(r"(time|timeraw|mem|peakmem|track)_.+|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_].+")
_FIXTURE = re.compile(r"(\w+\.)?fixture\b")
_TEST_FILE = re.compile(r"(test_.*|.*_test|conftest)\.py")
_TEST_FOLDERS = ("test", "tests", "benchmarks", "benches")
_MAY_BE_OF_TESTS = re.compile(r"(.*[_-])?(tests?|(micro)?bench(es|marks?|marking)?|perf|performance|speed)([_-].*)?")
_INI_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(rf"{value!r} is not a regular expression: {error}. Write a bracket like \(") from None
    return value


class Asv(Suite):
    select: Annotated[str, AfterValidator(_pattern)] = ""

    @classmethod
    def owns(cls, suite: Path, file: Path) -> bool:
        """If the suite is the whole repository, then the code that it measures lies in it too."""
        if not os.path.lexists(suite / ".git"):
            return file.is_relative_to(suite)
        return any(_asv_benchmarks(_source(file)))

    def benchmarks_in(self, file: Path, source: str) -> set[str]:
        module = [part for part in file.relative_to(self.suite).with_suffix("").parts if part != "__init__"]
        found = (".".join([*module, *names]) for names in _asv_benchmarks(source))
        return {name for name in found if re.search(self.select, name)}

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
    def owns(cls, suite: Path, file: Path) -> bool:
        """The suite may be the project's own package, with its tests inside. It may also be one part of the tests."""
        if file.name in ("conftest.py", *_INI_FILES) and suite.is_relative_to(file.parent):
            return True
        if file == suite or (file.is_relative_to(suite) and _is_test_file(file)):
            return True
        root = project_root(suite) or suite
        related = (each for each in file.parents if suite.is_relative_to(each) or each.is_relative_to(suite))
        inside = (each for each in related if each.is_relative_to(root) and not os.path.lexists(each / ".git"))
        return any(map(_is_test_folder, inside))

    def benchmarks_in(self, file: Path, source: str) -> set[str]:
        return {"::".join([os.path.relpath(file, self.rootdir), *names]) for names in _pytest_benchmarks(source)}

    @property
    def rootdir(self) -> Path:
        """Where the tests' names start. Left to itself, pytest could settle on a folder above a revision's export."""
        inside = (
            folder for folder in (Path(self.suite), *Path(self.suite).parents) if folder.is_relative_to(self.root)
        )
        return next((each for each in inside if any(os.path.isfile(each / name) for name in _INI_FILES)), self.root)


def _asv_benchmarks(source: str) -> Iterator[list[str]]:
    return (names for names, _ in functions_in(source) if _ASV_NAME.fullmatch(names[-1]) and names[0][0] != "_")


def _pytest_benchmarks(source: str) -> Iterator[list[str]]:
    for names, function in functions_in(source):
        is_fixture = any(_FIXTURE.match(ast.unparse(each)) for each in function.decorator_list)
        takes_benchmark = any(each.arg == "benchmark" for each in function.args.args)
        if names[-1].startswith(("test", "bench")) and takes_benchmark and not is_fixture:
            yield names


def _source(file: Path) -> str:
    return file.read_text(errors="replace") if file.suffix == ".py" and os.path.isfile(file) else ""


def _is_test_file(file: Path) -> bool:
    """A name such as performance.py may be the project's own. It decides only for a file that has been removed."""
    if not os.path.exists(file) and _MAY_BE_OF_TESTS.fullmatch(file.stem):
        return True
    return bool(_TEST_FILE.fullmatch(file.name)) or any(_pytest_benchmarks(_source(file)))


def _is_test_folder(folder: Path) -> bool:
    """A name such as perf_tools may be the project's own. It counts if the folder has tests, and no folder for them."""
    if folder.name in _TEST_FOLDERS:
        return True
    return bool(_MAY_BE_OF_TESTS.fullmatch(folder.name)) and any(
        _is_test_file(file) and not any(map(_MAY_BE_OF_TESTS.fullmatch, file.parent.relative_to(folder).parts))
        for file in folder.rglob("*.py")
        if file.name != "conftest.py"
    )


ASV = Kind(Asv, "benchloom.tasks.kinds.suites.asv_run:asv", needs_torch=False, packages=("asv-runner",))
PYTEST = Kind(
    Pytest, "benchloom.tasks.kinds.suites.pytest_run:pytest", needs_torch=False, packages=("pytest", "pytest-benchmark")
)
