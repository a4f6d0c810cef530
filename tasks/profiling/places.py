"""Names the places where time is spent, in a way that is the same for two copies of a project."""

import os
import re
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from benchloom._core.rows import Category

Function = tuple[str, str, int]  # Its qualified name, the path of its file, and its first line.

MODULE, STEP = "nn.Module: ", "ProfilerStep#"  # How such names start in a trace.

_BENCHLOOM = f"{Path(__file__).parents[2]}/"
_LIBRARY = re.compile(r".*/(?:site-packages|dist-packages|lib(?:64)?/python3\.\d+t?)/(.*)")
_INLINE = re.compile(r"(.*?)\.?(?:<locals>\.)?<(?:listcomp|setcomp|dictcomp|genexpr)>")
_HARNESS = (
    *("benchloom/_core/", "benchloom/tasks/worker/", "benchloom/tasks/profiling/", "benchloom/tasks/kinds/python_"),
    *("benchloom/tasks/kinds/suites/", "asv_runner/", "timeit.py", "<timeit-src>"),
    *("_pytest/", "pluggy/", "pytest_benchmark/"),
)


class Place(NamedTuple):
    category: Category
    name: str
    file: str | None = None
    line: int | None = None
    in_project: bool = False


Stack = tuple[Place, ...]  # Outermost first.


def stack_of(functions: Iterable[Function]) -> Stack:
    """The places of a sample's frames, without those that only time the benchmark.

    A comprehension counts as the function that it is written in, as it does from Python 3.12 on.
    """
    places: list[Place] = []
    for function in functions:
        place, inline = place_of(function), _INLINE.fullmatch(function[0])
        if place.file and place.file.startswith("benchloom/tasks/profiling/") and "hook" in place.name:
            break
        is_inline = inline and places and places[-1].file == place.file and places[-1].name.startswith(_name(inline[1]))
        if not (is_inline or is_harness(place)):
            places.append(place)
    return tuple(places)


def is_comprehension(function: Function) -> bool:
    return bool(_INLINE.fullmatch(function[0]))


def is_harness(place: Place) -> bool:
    return not place.in_project and (place.file or "").startswith(_HARNESS)


@cache
def place_of(function: Function) -> Place:
    name, path, line = function
    file, in_project = _relative(path)
    return Place("function", _name(name), file, line, in_project)


def _name(qualified: str) -> str:
    return qualified.replace(".<locals>", "")


@cache
def _relative(path: str) -> tuple[str, bool]:
    """A file's path from the folder that holds its package, and whether it is the project's."""
    if path.startswith(_BENCHLOOM):
        return f"benchloom/{path.removeprefix(_BENCHLOOM)}", False
    if library := _LIBRARY.fullmatch(path):
        return library[1], False
    if not os.path.isfile(path):  # Such as <string>, or a name with a number that differs in each process.
        return re.sub(r"\d+", "N", path), False
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), Path(path).parents))
    return "/".join(Path(path).parts[-1 - len(packages) :]), True
