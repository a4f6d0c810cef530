"""nvbandwidth's text or JSON: a series per test, with its worst link."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from benchloom._core.errors import ProgramError, UnreadableError
from benchloom._core.rows import Details, Flag, Row
from benchloom.tasks.programs.links import judge_links
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.reading import (
    amount,
    check_ending,
    cut_short,
    document,
    rate,
    refuse_any,
    refuse_several,
    seconds,
    several,
    unreadable,
)

_RUNNING = re.compile(r"^[ \t]*Running (\w+)\.[ \t]*$", re.MULTILINE)
# A title, the columns' numbers, and rows that start with a number or with a pair like 0->2.
_MATRIX = re.compile(r"^(?=.*[A-Za-z])(.*)\n([ \t]*\d[ \t\d]*)\n((?:[ \t]*\d.*\n)*)", re.MULTILINE)
_ENDING = "NOTE: The reported results"
_FAILURE = (
    r"^\s*(ERROR|Error:|Not Found:|Testcase .* not found)|CUDA_ERROR|Assertion| in expression "
    r"|Invalid value when checking|did not match any testcases|You cannot specify"
)


class _Test(NamedTuple):
    name: str
    description: str
    cells: list[list[str]]

    @property
    def has_diagonal(self) -> bool:
        """Whether its cells are the links between GPUs. A test of one GPU with all has that title, but one row."""
        return _is_between_gpus(self.description) and len(self.cells) > 1


@gives("bytes_per_second", "mean_seconds", "links", "missing_links")
def parse(text: str) -> Iterator[Row]:
    tests, flags = _of_json(text) if re.search(r'"nvbandwidth"\s*:', text) else _of_text(text)
    if not tests:
        raise UnreadableError("The output has no test of nvbandwidth that ran. A waived one proves nothing.")
    if len({test.name for test in tests}) < len(tests):
        raise several("nvbandwidth")
    worst_cells = {}
    for test in tests:
        figures, is_latency = _figures(test), "(ns)" in test.description
        worst = worst_cells[test.name] = (max if is_latency else min)(figures, key=figures.__getitem__)
        if is_latency:
            yield seconds("mean_seconds", figures[worst] / 1e9, test.name, role="speed")
        else:
            yield rate("bytes_per_second", figures[worst] * 1e9, test.name)
        if test.has_diagonal:
            yield from judge_links(test.name, len(test.cells), figures)
    yield Details({"worst_cells": {name: list(cell) for name, cell in worst_cells.items()}})
    yield from flags


def _figures(test: _Test) -> dict[tuple[int, int], float]:
    """The test's figures by row and column. A cell that was not measured has N/A, or in older versions 0."""
    if not re.search(r"\((GB/s|ns)\)|\bBW\b", test.description):
        raise unreadable(test.description)
    if len(widths := set(map(len, test.cells))) != 1 or (test.has_diagonal and widths != {len(test.cells)}):
        raise UnreadableError(f"The matrix of {test.name} is empty or cut short.")
    cells = {
        (row, column): 0 if cell == "N/A" else amount(cell, f"{test.name}: {' '.join(map(str, line))}")
        for row, line in enumerate(test.cells)
        for column, cell in enumerate(line)
        if not (test.has_diagonal and row == column)
    }
    empty = [cell for cell, value in cells.items() if not value]
    if len(empty) == len(cells) or (empty and not test.has_diagonal):
        raise ProgramError("nvbandwidth's {} measured nothing in row {}, column {}.".format(test.name, *empty[0]))
    return {cell: value for cell, value in cells.items() if value}


def _of_json(text: str) -> tuple[list[_Test], list[Flag]]:
    report = document(text, "Run nvbandwidth with -j.")["nvbandwidth"]
    if error := report.get("error"):
        raise ProgramError(f"nvbandwidth failed: {error}")
    if _RUNNING.search(text):
        raise several("nvbandwidth")
    tests, flags = [], []
    for test in report.get("testcases") or []:
        if test.get("error") or test["status"] not in ("Passed", "Waived"):
            raise ProgramError(f"nvbandwidth's {test['name']} failed: {test.get('error') or test['status']}")
        if test["status"] == "Waived":
            flags = [Flag("waived-tests")]
        else:
            description = test["bandwidth_description"]
            tests.append(_Test(test["name"], description, _total(description, test["bandwidth_matrix"])))
    return tests, flags


def _total(description: str, cells: list[list[str]]) -> list[list[str]]:
    """The JSON of a two-way test has three matrices under each other: one for each direction, and then their total."""
    height = len(cells[0]) if _is_between_gpus(description) else 1
    return cells[-height:] if "Total" in description and len(cells) == 3 * height else cells


def _of_text(text: str) -> tuple[list[_Test], list[Flag]]:
    refuse_any(_FAILURE, text, "nvbandwidth")
    refuse_several(text, "nvbandwidth", "nvbandwidth Version", "CUDA Runtime Version", _ENDING)
    opening, *parts = _RUNNING.split(text)
    if "nvbandwidth Version" in "".join(parts):
        raise several("nvbandwidth")
    if "nvbandwidth Version" not in opening and (_ENDING in text or "SUM " in opening):
        raise cut_short("nvbandwidth", "its start")
    has_sums = "nvbandwidth Version" in opening or "SUM " in text
    tests = [
        _last_matrix(name, body, has_sums=has_sums)
        for name, body in zip(parts[::2], parts[1::2], strict=True)
        if not re.match(r"\s*Waiv", body)
    ]
    will_end = "CUDA Runtime Version" in opening and not re.search(r"nvbandwidth Version: v0\.[0-4]\b", opening)
    ends_inside_a_line = not re.fullmatch(r"\s*(SUM \S+ \d+\.\d\d\s*)?", text.rpartition("\n")[2])
    is_opened = bool(tests) and (will_end or ends_inside_a_line)
    flags = check_ending("nvbandwidth", "its closing note", is_opened=is_opened, is_ended=_ENDING in text)
    return tests, flags + [Flag("waived-tests")] * bool(re.search(r"^\s*Waiv", text, re.MULTILINE))


def _last_matrix(name: str, body: str, *, has_sums: bool) -> _Test:
    """Read a test's matrix. A two-way test may first print one for each direction, and its last is their total."""
    if not (matrices := list(_MATRIX.finditer(body))):
        raise cut_short("nvbandwidth", f"the result of {name}")
    (description, columns, lines), after = matrices[-1].groups(), body[matrices[-1].end() :]
    test = _Test(name, description, [line.split()[1:] for line in lines.splitlines()])
    is_whole = bool(re.match(r"\s*SUM \S+ \S", after)) or (not has_sums and test.has_diagonal)
    if not is_whole or re.search(r"\b(Read|Write)[12]\b", description):
        raise cut_short("nvbandwidth", f"the end of {name}")
    if any(len(each) != len(columns.split()) for each in test.cells):
        raise UnreadableError(f"The matrix of {name} is cut short.")
    return test


def _is_between_gpus(description: str) -> bool:
    return "GPU(row)" in description and "GPU(column)" in description
