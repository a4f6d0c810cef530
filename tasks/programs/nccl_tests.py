"""The table of nccl-tests and rccl-tests: a series per message size, with the out-of-place figures."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean, harmonic_mean
from typing import NamedTuple

from benchloom._core.errors import UnreadableError, WrongResultError
from benchloom._core.rows import Flag, Row
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.ranks import listed_ranks
from benchloom.tasks.programs.reading import amount, cut_short, rate, refuse_any, refuse_several, seconds, unreadable

# A row is printed in parts, so one of NCCL's log lines can cut it in two. Taking out the line's end joins them again.
_LOG_LINE = re.compile(r"(?<!\S)(\S*?)(\[[-\d :.]+\] \S*)?:\d+:\d+ \[\d+\] (\S+ )?NCCL (INFO|WARN).*\n")
_LIKE_A_RESULT = re.compile(r"^\s*\d+(\s+\d+\b|\s*$)|(\s+(\d[\d.,e+-]*|N/A)){5}")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d\s*$")
_OPENING, _HEADER, _ENDING = r"# nThread \d", r"#\s+size\s+count\s", "Out of bounds values"
_ONCE = (_OPENING, _HEADER, _ENDING, "# nccl-tests version", "# Collective test starting", r"#\s+Rank\s+0\s")
_LEAST_EXACT = 0.5e9  # A bandwidth is printed to 0.01 GB/s, so below this the time says more.


class _Result(NamedTuple):
    variant: tuple[str, ...]  # Its type, reduction and root.
    size: int
    seconds: float
    algorithm_rate: float
    bus_rate: float
    is_checked: bool


@gives("bus_bytes_per_second", "algorithm_bytes_per_second", "mean_seconds")
def parse(text: str) -> Iterator[Row]:
    refuse_any(r"Test (NCCL |CUDA |HIP )?failure", text, "nccl-tests")
    refuse_several(text, "nccl-tests", *_ONCE)
    if not (results := list(_results(_without_log_lines(text)))):
        raise UnreadableError("The output has no table of nccl-tests, or an empty one.")
    _check_ending(text)
    if hosts := re.findall(r"#\s+Rank\s+\d+\s.*?\son\s+(\S+)\s+device", text):
        yield listed_ranks(dict(Counter(hosts)))
    for series, same in _by_series(results).items():
        bus_rate = harmonic_mean([each.bus_rate for each in same])
        time = fmean(each.seconds for each in same)
        yield rate("bus_bytes_per_second", bus_rate, series)
        yield rate("algorithm_bytes_per_second", harmonic_mean([each.algorithm_rate for each in same]), series)
        yield seconds("mean_seconds", time, series, role="speed" if bus_rate < _LEAST_EXACT else None)
    if not all(result.is_checked for result in results):
        yield Flag("unchecked")


def _without_log_lines(text: str) -> str:
    def kept(log_line: re.Match[str]) -> str:
        """The part of a log line's match that belongs to the table.

        A host's name can follow the root column with no space between.
        """
        root = re.match(r"-?\d+(?=[A-Za-z]|$)", log_line[1])
        return root[0] if root and text[log_line.start() - 1] == " " else ""

    return _LOG_LINE.sub(kept, text)


def _results(text: str) -> Iterator[_Result]:
    columns: list[str] = []
    for line in text.splitlines():
        if re.search(_HEADER, line):
            columns = [name for name in line.partition("#")[2].split() if name != "timestamp"]
            if "cputime" in columns:
                raise UnreadableError("The table has the CPU's time, and not the collective's. Run without -C 1.")
        elif _ENDING in line:
            columns = []
        elif columns and _LIKE_A_RESULT.search(line):
            yield _result(line, columns)


def _result(line: str, columns: list[str]) -> _Result:
    """Read one row of the table. Its cells are counted from the right, because `redop` may be blank."""
    names = columns[columns.index("algbw") - 1 :]
    cells = _TIMESTAMP.sub("", line).split()
    lead, figures = cells[: -len(names)], cells[-len(names) :]
    if not 3 <= len(lead) <= len(columns) - len(names):
        raise unreadable(line)
    size, count, *variant = lead
    if not (size + count).isdecimal() or ("root" in columns and not lead[-1].lstrip("-").isdecimal()):
        raise unreadable(line)
    values = [None if cell == "N/A" else amount(cell, line) for cell in figures]
    if wrong := sum(value or 0 for name, value in zip(names, values, strict=True) if name == "#wrong"):
        raise WrongResultError(f"Wrong result: nccl-tests counts {wrong:g} wrong value(s) at {size} bytes.")
    time, algorithm_rate, bus_rate = (amount(value, line) for value in values[:3])
    is_checked = values[3] is not None
    return _Result(tuple(variant), int(size), time / 1e6, algorithm_rate * 1e9, bus_rate * 1e9, is_checked)


def _check_ending(text: str) -> None:
    endings = re.findall(rf"{_ENDING}\s*:\s*(\S+)[ \t]*(\w*)", text)
    if wrong := [count for count, word in endings if count != "0" or word == "FAILED"]:
        raise WrongResultError(f"Wrong result: nccl-tests counts {wrong[0]} value(s) out of bounds.")
    refuse_any(r"Avg bus bandwidth.*FAILED", text, "nccl-tests")
    if not any(word for _, word in endings):
        raise cut_short("nccl-tests", f"the line '{_ENDING}'")
    if re.search(_OPENING, text) and not re.search(r"Avg bus bandwidth\s*:\s*\S+\s", text):
        raise cut_short("nccl-tests", "the line 'Avg bus bandwidth'")


def _by_series(results: list[_Result]) -> dict[str, list[_Result]]:
    """Group the rows by size, which may appear several times.

    If the type or the reduction varies too, it becomes part of the series' name.
    """
    variants = {result.variant for result in results}
    common = set.intersection(*map(set, variants))
    found = defaultdict(list)
    for result in results:
        found["/".join([*(part for part in result.variant if part not in common), str(result.size)])].append(result)
    return found
