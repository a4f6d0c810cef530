"""The tables of perftest's ib_write_bw, ib_read_lat and the like: a series per message size."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from benchloom._core.errors import ProgramError, UnreadableError
from benchloom._core.rows import Flag, Metric, Row
from benchloom.tasks.programs.parsers import gives
from benchloom.tasks.programs.reading import (
    amount,
    check_ending,
    cut_short,
    rate,
    refuse_any,
    seconds,
    several,
    unreadable,
)

_COLUMN = r"#\w+|tps average|[^\s#][^\[]*\[[^\]]+\]"
_BYTES_PER_SECOND = {"MB/sec": 2**20, "MiB/sec": 2**20, "Gb/sec": 1e9 / 8}  # Its MB were always mebibytes.
_TIMES = {"t_typical": "median_seconds", "t_avg": "mean_seconds", "99% percentile": "p99_seconds"}
_FAILURE = r"^\s*(Couldn't|Unable to|Failed|Completion with error|Did not detect|Error)|No IB devices|not found"
_OPENING = r"^.*\b(BW|Latency) Test\s*$"
_HEADER, _ROW, _RULE = r"^[ \t]*#bytes", r"^[ \t]*\d+\s+\d", r"^[ \t]*-{10}"
# With --report-both, a table for each direction follows that of their total.
_ONE_DIRECTION = re.compile(
    r"^[ \t]*(Local|Remote) results:.*\n(?:[ \t]*-+\s*\n)?[ \t]*#bytes.*\n[ \t]*\d.*", re.MULTILINE
)


@gives("bytes_per_second", "messages_per_second", *_TIMES.values())
def parse(text: str) -> Iterator[Row]:
    """Read perftest's tables. A size may appear several times, because the server prints the client's figures too."""
    refuse_any(_FAILURE, text, "perftest")
    text, directions = _ONE_DIRECTION.subn("", text)
    if directions % 2 or re.search("(Local|Remote) results:", text):
        raise cut_short("perftest", "the table of one direction")
    found = defaultdict(list)
    for metric in (metric for cells in _rows(text) for metric in _metrics(cells)):
        found[metric.series, metric.name].append(metric)
    if not found:
        raise UnreadableError("The output has no table of perftest, or an empty one.")
    _check_single(text)
    yield from _check_whole(text)
    for first, *others in found.values():
        first.value = fmean(each.value for each in (first, *others))
        yield first


def _check_single(text: str) -> None:
    """Fail unless the output is of one end of a connection, or of its two ends."""
    ends = max(len(re.findall(mark, text, re.MULTILINE)) for mark in (_OPENING, _HEADER))
    local, remote = (set(re.findall(rf"{side} address:.*?(QPN \S+ PSN \S+)", text)) for side in ("local", "remote"))
    servers = text.count("Waiting for client")
    if ends > 2 or servers > 1 or (ends == 2 and not (local == remote if local else servers)):
        raise several("perftest")


def _check_whole(text: str) -> list[Flag]:
    if len(re.findall(_OPENING, text, re.MULTILINE)) > len(re.findall(_HEADER, text, re.MULTILINE)):
        raise cut_short("perftest", "a table")
    *_, last = re.split(f"{_ROW}|{_HEADER}", text, flags=re.MULTILINE)
    if "\n" not in last:
        raise cut_short("perftest", "the end of its last row")
    is_opened = bool(re.search(f"{_OPENING}|{_RULE}", text, re.MULTILINE))
    is_ended = bool(re.search(_RULE, last, re.MULTILINE))
    return check_ending("perftest", "the line of dashes under its table", is_opened=is_opened, is_ended=is_ended)


def _rows(text: str) -> Iterator[dict[str, float]]:
    columns: list[str] = []
    for line in text.splitlines():
        if line.lstrip().startswith("#bytes"):
            columns = re.findall(_COLUMN, line)
        elif columns and re.match(r"\s*\d", line):
            if len(cells := line.split()) != len(columns):
                raise unreadable(line)
            yield {column: amount(cell, line) for column, cell in zip(columns, cells, strict=True)}


def _metrics(cells: dict[str, float]) -> Iterator[Metric]:
    size, has_median = f"{cells['#bytes']:.0f}", "t_typical[usec]" in cells
    for column, value in cells.items():
        match column.rstrip("]").split("["):
            case ["BW average", _] if not value:
                raise ProgramError(f"perftest moved no data at {size} bytes.")
            case ["BW average", unit]:
                yield rate("bytes_per_second", value * _BYTES_PER_SECOND[unit], size)
            case ["MsgRate", "Mpps"]:
                yield rate("messages_per_second", value * 1e6, size, role="by-product")
            case [name, "usec"] if name in _TIMES:
                yield seconds(_TIMES[name], value / 1e6, size, role=None if has_median else "speed")
