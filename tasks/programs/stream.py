"""STREAM's table, also inside HPCC's output: the series `copy`, `scale`, `add` and `triad`."""

import re
from collections.abc import Iterator

from benchloom._core.errors import ProgramError, UnreadableError, WrongResultError
from benchloom._core.rows import Details, Flag, Row
from benchloom.tasks.programs.hpcc import check_hpcc
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.reading import amount, cut_short, rate, refuse_any, refuse_several, unreadable

_KERNELS = ["copy", "scale", "add", "triad"]
_BYTES = {"MB": 1e6, "GB": 1e9, "MiB": 2**20, "GiB": 2**30}
_HEADER = r"^\s*Function\s.*Rate \(?([MG]B)/s"
_LEAST_BYTES = 4e9  # Of all arrays together. A server can have a gigabyte of cache.


@gives("bytes_per_second", "slowest_bytes_per_second")
def parse(text: str) -> Iterator[Row]:
    """Read STREAM's table.

    Of HPCC's two tables, the first is read, which all processes made at once. The second is from one process on an idle
    node.
    """
    own = _checked(text)
    units = re.findall(_HEADER, own, re.MULTILINE)
    lines = re.findall(r"^\s*((?:Copy|Scale|Add|Triad) ?:.*)", own, re.MULTILINE)
    if not units or [line.partition(":")[0].strip().lower() for line in lines] != _KERNELS:
        raise UnreadableError("The output has no table of STREAM with Copy, Scale, Add and Triad.")
    if "Solution Validates" not in own:
        raise cut_short("STREAM", "the line 'Solution Validates'")
    for kernel, line in zip(_KERNELS, lines, strict=True):
        if len(cells := line.partition(":")[2].split()) != 4:
            raise unreadable(line)
        yield rate("bytes_per_second", amount(cells[0], line) * _BYTES[units[0]], kernel)
    for line, kernel, value in re.findall(r"(Minimum (\w+) GB/s (\S+))", own):
        yield rate("slowest_bytes_per_second", amount(value, line) * 1e9, kernel.lower(), role="score")
    yield from _size(own, text)


def _checked(text: str) -> str:
    """The part of the output that has the table, if the whole shows no failure."""
    sections = dict(re.findall(r"Begin of (\w+)STREAM section(.*?)(?:End of|\Z)", text, re.DOTALL))
    _check_values("".join(sections.values()) or text)
    check_hpcc(text)
    own = sections.get("Star", "") if sections else text
    refuse_any(r"(?i)failed to allocate|allocation .*failed|cannot allocate", own, "STREAM")
    refuse_several(own, "STREAM", "STREAM version", _HEADER, "Solution Validates")
    threads = dict(re.findall(r"Number of Threads (requested|counted) = (\d+)\s", own))
    if len(set(threads.values())) > 1:
        raise ProgramError("STREAM asked for {requested} threads, but {counted} ran.".format(**threads))
    return own


def _size(own: str, text: str) -> Iterator[Row]:
    """Store how large the arrays are, and flag them if the cache may hold them. HPCC prints the size of one process."""
    if size := re.search(r"Total (?:[Aa]ggregate )?memory required =\s*([\d.]+) ([MG]i?B)", own):
        processes = re.search(r"^\s*CommWorldProcs=(\d+)", text, re.MULTILINE)
        total = round(amount(size[1], size[0]) * _BYTES[size[2]]) * (int(processes[1]) if processes else 1)
        yield Details({"array_bytes": total})
        if total < _LEAST_BYTES:
            yield Flag("small-arrays")


def _check_values(text: str) -> None:
    if failed := re.search(r"Failed Validation.*|Node\(s\) with error [1-9].*", text):
        raise WrongResultError(f"Wrong result: STREAM says: {failed[0].strip()}")
