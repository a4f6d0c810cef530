"""Rows from CSV and TSV, as spreadsheets, scripts and `paste` write them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

from benchloom._core.data_source import Dialect, how_to_set
from benchloom._core.errors import InputError
from benchloom.tasks.data.csv_records import Lines, MalformedError, Record, records, uses_quotes
from benchloom.tasks.data.header import DELIMITERS, WITHIN_LINES, delimiter_of, find_header
from benchloom.tasks.data.lines import numbered_lines
from benchloom.tasks.data.rows import MAX_ROW_SIZE, BrokenRowError, DataRow, unreadable

_NO_DELIMITER = "\x1f"  # For a table of one column, whose texts may hold commas.
_SPACE_AND_QUOTED = re.compile(r' +"([^"]|"")*"?')  # With no closing quote, it was cut at a delimiter inside it.
_ODD_SPACE = "a space stands before this row's quoted cell, so the quotes may be text. Remove the space"


def csv_rows(
    file: TextIO, name: str, usual_delimiter: str, names: Collection[str], dialect: Dialect
) -> Iterator[tuple[DataRow, int]]:
    """Yield each row with its size. `names` are the caller's columns, which tell the header from a title."""

    def lines_after(count: int) -> Lines:
        file.seek(0)
        return islice(numbered_lines(file), count, None)

    above, delimiter = _start(lines_after, name, dialect.delimiter or usual_delimiter + DELIMITERS, names, dialect)
    options = _options(lambda: lines_after(above), name, delimiter, dialect)
    found = records(lines_after(above), name, strict=True, **options)
    header = dialect.header if isinstance(dialect.header, list) else _header(next(found, None), name)
    for column, count in Counter(cell.lower() for cell in header if cell).items():
        if count > 1:
            raise InputError(f"{name}:{above + 1}: the header names '{column:.80}' twice. Rename one.")
    may_mislead = delimiter != "\t" and options["quoting"] != csv.QUOTE_NONE and not options["skipinitialspace"]
    for record in found:
        line, text, cells = record
        fields = (
            BrokenRowError(_ODD_SPACE) if may_mislead and _has_space_before_quotes(record) else _fields(header, cells)
        )
        yield unreadable(text, name, line) or DataRow(f"{name}:{line}", fields), len(text)


def _start(
    lines_after: Callable[[int], Lines], name: str, delimiters: str, names: Collection[str], dialect: Dialect
) -> tuple[int, str]:
    """Return the number of lines above the table, and its delimiter."""
    above = dialect.header - 1 if isinstance(dialect.header, int) else 0
    top = []
    for _, line in islice(lines_after(above), WITHIN_LINES):
        top.append(line[:10_000])
        if len(line) > MAX_ROW_SIZE:  # It is refused, so there is no need to look for its end.
            break
    if dialect.header:
        width = len(dialect.header) if isinstance(dialect.header, list) else None
        first = next(filter(str.strip, top), "")
        delimiter = delimiter_of(first, delimiters, width)
        is_single = width == 1 or (width is None and delimiter not in first)
    else:
        above, delimiter, cells, _ = find_header(top, delimiters, names, name)
        is_single = len(cells) == 1
    return above, _NO_DELIMITER if is_single and delimiter != "\t" and not dialect.delimiter else delimiter


def _options(lines: Callable[[], Lines], name: str, delimiter: str, dialect: Dialect) -> dict[str, Any]:
    """Choose the options of `csv.reader`.

    A space after a delimiter belongs to its cell, unless the header has one there too, or a quoted cell follows one.
    """
    top: list[Record] = []
    with suppress(MalformedError):  # It is reported when the reading reaches it.
        top.extend(records(islice(lines(), WITHIN_LINES), name, delimiter=delimiter))
    header = top[0] if top and not isinstance(dialect.header, list) else Record(0, "", [])
    is_spaced = any(cell.startswith(" ") for cell in header.cells[1:]) or (
        delimiter != "\t" and any(map(_has_space_before_quotes, top))
    )
    options: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": is_spaced and delimiter != " "}
    if (quotes := dialect.quotes) is None:
        width = len(dialect.header if isinstance(dialect.header, list) else header.cells)
        quotes = delimiter != "\t" or '"' in header.text or uses_quotes(lines(), name, width, **options)
    return options | {"quoting": csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE}


def _has_space_before_quotes(record: Record) -> bool:
    return any(map(_SPACE_AND_QUOTED.fullmatch, record.bare_quotes))


def _header(record: Record | None, name: str) -> list[str]:
    if record and (broken := unreadable(record.text, name, record.line)):
        raise InputError(f"{broken.place}: {broken.raw}.")
    return [cell.strip() for cell in record.cells] if record else []


def _fields(header: list[str], cells: list[str]) -> dict[str, str] | BrokenRowError:
    named = max((index + 1 for index, column in enumerate(header) if column), default=0)
    if len(cells) < named or any(cell.strip() for cell in cells[named:]):
        return BrokenRowError(
            f"this row has {len(cells)} cells and the header names {named}. Put a cell that holds the delimiter in "
            f"quotes. If the file has another delimiter, {how_to_set('delimiter: CHARACTER')}"
        )
    if all(cell.strip() == column for cell, column in zip(cells, header, strict=False)):
        return BrokenRowError("this row repeats the header. Remove it")
    return {column: cell for column, cell in zip(header, cells, strict=False) if column}
