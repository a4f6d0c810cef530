"""Finds a table's header and delimiter among its first lines."""

import csv
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from benchloom._core.data_source import how_to_set
from benchloom._core.errors import InputError
from benchloom.tasks.data.first_row import sign_of_a_row

WITHIN_LINES = 20
DELIMITERS = ",;\t|"
NO_HEADER = f"If this is a table with no header, {how_to_set('header: [NAME, NAME]')}"
# Every kind looks for the columns of all kinds, so that they agree on where a file's header is.
_USUAL_NAMES = {
    *("messages", "conversations", "instruction", "input", "output", "prompt", "completion", "question", "answer"),
    *("text", "source", "src", "article", "document", "dialogue", "reference", "target", "tgt", "summary"),
}


class Header(NamedTuple):
    above: int  # The number of lines before it.
    delimiter: str
    cells: list[str]
    known: int  # The number of its cells that are known names.


def find_header(top: list[str], delimiters: str, names: Collection[str], file: str) -> Header:
    """Return the first line that has a known name, or else the first that has two filled cells.

    Lines above it are left out as titles. If one of them looks like a row, it would be lost, so the file is refused.
    So it is if the line itself looks like a row.
    """
    lines = list(_readings(top, delimiters, names))
    named = [line for line in lines if line.known]
    if credible := [line for line in named if _is_set_off(line, top) or _row_above(line, top) is None]:
        # A title may hold a known name too, as in "Source". It has a blank line after it, or fewer such names.
        header = max(credible, key=lambda line: (_has_line_under(line, top) * line.known, -line.above, *_merit(line)))
        _refuse_a_row(header, top, names, file)
        return header
    if named:
        raise InputError(
            f"{file}:{(_row_above(named[0], top) or 0) + 1}: this line names no known column, so the file seems to "
            f"have no header. {NO_HEADER}. If line {named[0].above + 1} is the header, set header: "
            f"{named[0].above + 1}. If the first line is, name its columns with `columns`."
        )
    blank = Header(0, delimiters[0], [], 0)
    return max(lines, key=lambda line: (_filled(line.cells) > 1, -line.above, len(line.cells)), default=blank)


def _refuse_a_row(header: Header, top: list[str], names: Collection[str], file: str) -> None:
    lines = (line.replace("\r", "") + "\n" for line in top[header.above :])
    is_plain = header.delimiter == "\t" and '"' not in top[header.above]  # Its quotes may be text.
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, quotechar=None if is_plain else '"')
    rows: list[list[str]] = []
    with suppress(csv.Error):  # It is reported when the reading reaches it.
        for row in reader:
            rows.append([cell.strip() for cell in row])
    if rows and (sign := sign_of_a_row(rows[0], rows[1:], _known(names))):
        raise InputError(
            f"{file}:{header.above + 1}: this line has a column's name, but may be a row: {sign}. {NO_HEADER}. "
            f"If this line is the header, set header: {header.above + 1}."
        )


def delimiter_of(line: str, delimiters: str, width: int | None) -> str:
    """Return the delimiter that gives the line `width` cells, or else the most. Of equals, the first is taken."""
    return max(delimiters, key=lambda each: ((count := len(_cells(line, each))) == width, count))


def starts_a_table(top: list[str], names: Collection[str]) -> bool:
    """Whether a file that is not named like a table starts with a header of several columns."""
    for header in _readings(top, DELIMITERS, names):
        if not header.known or len(header.cells) < 2:
            continue
        is_first, is_all_known = not _filled(top[: header.above]), header.known == _filled(header.cells) > 1
        under = {len(_cells(line, header.delimiter)) for line in top[header.above + 1 :] if line.strip()}
        if header.delimiter == "\t" and (is_first or is_all_known or _is_set_off(header, top)):
            return True
        # Prose has commas and the word "text" too, so a header of commas needs more to show for it.
        if (is_first and under == {len(header.cells)}) or (is_all_known and (is_first or _is_set_off(header, top))):
            return True
    return False


def _readings(top: list[str], delimiters: str, names: Collection[str]) -> Iterator[Header]:
    """Yield each line as each delimiter splits it, except for blank lines and those inside a quoted cell."""
    known = _known(names)
    quotes_above = accumulate((line.count('"') for line in top), initial=0)
    for index, (line, quotes) in enumerate(zip(top, quotes_above, strict=False)):
        for delimiter in delimiters if quotes % 2 == 0 else ():
            if _filled(cells := _cells(line, delimiter)):
                yield Header(index, delimiter, cells, len(known.intersection(cell.lower() for cell in cells)))


def _known(names: Collection[str]) -> set[str]:
    return _USUAL_NAMES.union(name.strip().lower() for name in names)


def _row_above(header: Header, top: list[str]) -> int | None:
    """Return the index of a line above the header that has its shape, with most cells filled. A comment is none."""
    for index, line in enumerate(top[: header.above]):
        cells = _cells(line, header.delimiter)
        fits = len(header.cells) in (1, len(cells))  # Any line fits a table of one column.
        if ((fits and 2 * _filled(cells) > _filled(header.cells)) or line.count('"') % 2) and not line.startswith(
            ("#", "sep=")
        ):
            return index
    return None


def _is_set_off(header: Header, top: list[str]) -> bool:
    """Whether the line above the header is blank, and the one below it is not."""
    return header.above > 0 and _is_blank(top[header.above - 1]) and _has_line_under(header, top)


def _has_line_under(header: Header, top: list[str]) -> bool:
    return not all(map(_is_blank, top[header.above + 1 : header.above + 2]))


def _is_blank(line: str) -> bool:
    return not line.strip(f' \r"{DELIMITERS}')


def _merit(header: Header) -> tuple[int, int]:
    return header.known, len(header.cells)


def _cells(line: str, delimiter: str) -> list[str]:
    text = line[:10_000].replace("\r", "")
    return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
