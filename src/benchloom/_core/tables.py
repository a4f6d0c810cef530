"""Rows as text. In every format, what a user wrote stays text: no markup, formula or terminal code comes alive."""

import json
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import rich.box
import rich.table
from rich.text import Text

from benchloom._core.units import number

_NUMBER = int | float | Decimal
# Some spreadsheets skip what cannot be seen before a sign, and some read the full-width signs as signs.
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\u200b\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    right: Collection[int] = ()  # Columns that hold numbers as text.
    grouped: bool = False  # Whether a terminal shows a run of equal values in the first two columns once.
    compact: bool = False  # Whether a terminal draws no rule, and may break any cell between words to make it fit.
    name_columns: int = 0  # How many columns, from the left, say what a row is about.
    width: int = 0  # What it needs of a terminal, if that may be more than a summary's usual width.

    def without_empty_columns(self) -> "Table":
        kept = [index for index in range(len(self.columns)) if any(row[index] for row in self.rows)]
        return replace(
            self,
            columns=[self.columns[index] for index in kept],
            rows=[tuple(row[index] for index in kept) for row in self.rows],
            right=[new for new, old in enumerate(kept) if old in self.right],
            name_columns=sum(index < self.name_columns for index in kept),
        )


def printable(text: str) -> str:
    """With control characters spelt out, but for line ends and tabs."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def terminal(table: Table) -> rich.table.Table:
    box = None if table.compact else rich.box.SIMPLE_HEAD
    drawn = rich.table.Table(box=box, pad_edge=False, collapse_padding=not table.compact)
    for index, name in enumerate(table.columns):
        numeric = index in table.right or any(_is_number(row[index]) for row in table.rows)
        heading, whole = Text(printable(name)), numeric and not table.compact
        drawn.add_column(heading, justify="right" if numeric else "left", overflow="fold", no_wrap=whole)
    previous: Sequence[Any] = ()
    for row in table.rows:
        cells = [_readable(value) for value in row]
        if table.grouped and previous:
            if row[0] != previous[0]:
                drawn.add_row()
            else:
                cells[:2] = "", "" if row[1] == previous[1] else cells[1]
        drawn.add_row(*(Text(printable(cell)) for cell in cells))
        previous = row
    return drawn


def escaped(text: str) -> str:
    """One line of Markdown that reads as this text."""
    plain = re.sub(r"[\\`*\[\]|<>&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return printable(plain).replace("\n", "<br>")


def markdown(table: Table) -> str:
    def line(cells: Sequence[Any]) -> str:
        return "| " + " | ".join(escaped(_readable(cell)) for cell in cells) + " |\n"

    rule = "|" + "|".join("---:" if index in table.right else "---" for index in range(len(table.columns))) + "|\n"
    return line(table.columns) + rule + "".join(map(line, table.rows))


def as_csv(table: Table) -> str:
    """A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    lines = (",".join(map(_csv_cell, row)) for row in (table.columns, *table.rows))
    return "".join((line or '""') + "\r\n" for line in lines)  # Readers skip a blank line.


def as_json(table: Table) -> str:
    return "[" + ",\n ".join(_json_rows(table)) + "]\n"


def as_jsonl(table: Table) -> str:
    return "".join(f"{row}\n" for row in _json_rows(table))


def _csv_cell(value: Any) -> str:
    text = _exact(value)
    if isinstance(value, str) and _FORMULA.match(text):
        text = f"'{text}"
    # Spreadsheets also split at a bare semicolon or tab, and what follows would start a cell of its own.
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",;\t\r\n]', text) else text


def _json_rows(table: Table) -> list[str]:
    names: list[str] = []
    for name in table.columns:  # A join can give two columns one name, and an object would lose the first.
        while name in names:
            name += "_1"
        names.append(name)
    return [json.dumps(_plain(dict(zip(names, row, strict=True)))) for row in table.rows]


def _plain(value: Any) -> Any:
    """A value that JSON can hold. It has no NaN or infinity, so those become text."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else json.dumps(float(value))
    if value is None or isinstance(value, int | str):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _exact(value: Any) -> str:
    if value is None or isinstance(value, Decimal):
        return "" if value is None else str(value)
    return plain if isinstance(plain := _plain(value), str) else json.dumps(plain, ensure_ascii=False)


def _readable(value: Any) -> str:
    return number(value, 6) if isinstance(value, float) and math.isfinite(value) else _exact(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBER) and not isinstance(value, bool)
