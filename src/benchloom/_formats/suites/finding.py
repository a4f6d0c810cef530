"""Finds a project's suites by reading its files. None of its code is imported."""

import ast
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import json5

from benchloom._core.bundle import is_generated
from benchloom._core.documents import read_text
from benchloom._core.errors import InputError
from benchloom._formats.suites import asv, pytest_benchmark

_ASV_CONFIGS = ("asv.conf.json", "asv.conf.jsonc")
_NOT_THE_PROJECTS = ("build", "dist", "node_modules", "site-packages")
_MOST_DEPTH = 6
_FIXTURE = "benchmark"


class Suite(NamedTuple):
    kind: str
    path: Path
    results: Path  # Where its own tool saves results.


def find_suites(project: Path) -> list[Suite]:
    files = list(_files(project))
    configs = (file for file in files if file.name in _ASV_CONFIGS)
    of_asv = {suite.path: suite for suite in map(_asv_suite, configs) if os.path.isdir(suite.path)}
    of_pytest = _pytest_paths(project, [file for file in files if file.suffix == ".py"])
    return [*of_asv.values(), *(Suite(pytest_benchmark.STEP, path, project / ".benchmarks") for path in of_pytest)]


def _files(project: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(project):
        is_deep = len(Path(folder).relative_to(project).parts) >= _MOST_DEPTH
        folders[:] = [] if is_deep else sorted(name for name in folders if _is_own(Path(folder, name)))
        yield from (path for name in sorted(files) if os.path.isfile(path := Path(folder, name)))


def _is_own(folder: Path) -> bool:
    """Whether the folder is the project's own, and not hidden, built, an environment or another repository."""
    is_foreign = any(os.path.lexists(folder / name) for name in (".git", "conda-meta"))
    return not (folder.name.startswith(".") or folder.name in _NOT_THE_PROJECTS or is_foreign or is_generated(folder))


def _asv_suite(config: Path) -> Suite:
    remedy = "Mend it, or name a shipped campaign, as in `benchloom init quickstart`."
    try:
        settings = json5.loads(read_text(config, "asv's configuration"))
        suite = config.parent / settings.get("benchmark_dir", "benchmarks")
        results = config.parent / settings.get("results_dir", "results")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{config} is not JSON: {str(error).replace('<string>:', 'line ')}. {remedy}") from None
    except (AttributeError, TypeError):
        raise InputError(f"{config} must be an object, with texts as benchmark_dir and results_dir. {remedy}") from None
    return Suite(asv.STEP, Path(os.path.normpath(suite)), Path(os.path.normpath(results)))


def _pytest_paths(project: Path, files: list[Path]) -> list[Path]:
    """Within each of the project's top folders, the narrowest path that holds all its benchmarks."""
    tests = set(filter(_is_collected, files))
    groups = defaultdict(list)
    for file in filter(_has_benchmarks, files):
        # pytest collects a file of another name only if it is given that very file.
        groups[project / file.relative_to(project).parts[0] if file in tests else file].append(file)
    return [_narrowest(project, group, tests) for group in groups.values()]


def _narrowest(project: Path, group: list[Path], tests: set[Path]) -> Path:
    """A lone file stands for its folder if that has no other tests, so that files which are added later count."""
    if len(group) > 1:
        return Path(os.path.commonpath(group))
    [file] = group
    is_alone = [test for test in tests if test.is_relative_to(file.parent)] == [file]
    return file.parent if is_alone and file.parent != project else file


def _is_collected(file: Path) -> bool:
    return file.stem.startswith("test_") or file.stem.endswith("_test")


def _has_benchmarks(file: Path) -> bool:
    try:
        if _FIXTURE.encode() not in (source := file.read_bytes()):
            return False
        with warnings.catch_warnings(action="ignore"):
            return any(map(_is_benchmark, ast.walk(ast.parse(source))))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return False


def _is_benchmark(node: ast.AST) -> bool:
    """Whether it is a test that takes the fixture, and not a parameter of the same name."""
    if not (isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")):
        return False
    marks = [each for each in node.decorator_list if isinstance(each, ast.Call) and each.args]
    parameters = " ".join(ast.unparse(mark.args[0]) for mark in marks if ast.unparse(mark.func).endswith("parametrize"))
    arguments = [argument.arg for argument in (*node.args.args, *node.args.kwonlyargs)]
    return _FIXTURE in arguments and _FIXTURE not in re.findall(r"\w+", parameters)
