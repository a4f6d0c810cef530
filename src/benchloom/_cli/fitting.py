"""Makes a summary's table narrow enough for a terminal without breaking any figure across lines."""

import textwrap
from dataclasses import replace

from rich.cells import cell_len

from benchloom._core.tables import Table, printable

_GAP = 2


def fitted(table: Table, width: int) -> Table | None:
    """Wrap the longest headings until the table fits. Return None if its cells alone are too wide."""
    least = [
        max(map(cell_len, [*heading.split(), *(printable(str(row[index] or "")) for row in table.rows)]), default=1)
        for index, heading in enumerate(table.columns)
    ]
    widths = [max(cell_len(heading), each) for heading, each in zip(table.columns, least, strict=True)]
    room = width - _GAP * (len(widths) - 1)
    if sum(least) > room:
        return None
    while sum(widths) > room:
        index = max(range(len(widths)), key=lambda index: widths[index] - least[index])
        widths[index] -= 1
    return replace(table, columns=list(map(textwrap.fill, table.columns, widths)))


def with_names_apart(table: Table, width: int) -> tuple[list[str], Table]:
    """Return a line that names each row, and a table of the rest. A last column of text moves up if it has no room."""
    start, stop = table.name_columns, len(table.columns)
    if stop - 1 not in (start, *table.right) and not fitted(_columns(table, start, stop), width):
        stop -= 1
    moved = [(index, heading) for index, heading in enumerate(table.columns) if not start <= index < stop]
    names = [", ".join(_named(heading, str(row[at])) for at, heading in moved if row[at]) for row in table.rows]
    return names, _columns(table, start, stop)


def in_parts(table: Table, width: int) -> list[Table]:
    """Split the columns into tables that each fit. Return none if a single column is too wide."""
    parts, start, count = [], 0, len(table.columns)
    while start < count:
        choices = (fitted(_columns(table, start, stop), width) for stop in range(count, start, -1))
        if not (part := next(filter(None, choices), None)):
            return []
        parts.append(part)
        start += len(part.columns)
    return parts


def _named(heading: str, cell: str) -> str:
    """A case's cell already names its axes, and a name needs no heading."""
    return cell if heading in ("case", "name") else f"{heading}={cell}"


def _columns(table: Table, start: int, stop: int) -> Table:
    right = [index - start for index in table.right]
    return Table(table.columns[start:stop], [row[start:stop] for row in table.rows], right, compact=True)
