"""Reads sources and their references."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from benchloom._core.data_source import DOCSTRINGS, Hub, describe, split_dialect
from benchloom._core.errors import InputError, suggestion
from benchloom.tasks.data.docstrings import docstrings
from benchloom.tasks.data.header import NO_HEADER
from benchloom.tasks.data.lines import is_text
from benchloom.tasks.data.reader import read_rows
from benchloom.tasks.data.rows import BrokenRowError, DataRow, refuse_python_chat
from benchloom.tasks.kinds.seq2seq.config import Seq2seq

_USUAL_COLUMNS = {
    "source": ("source", "src", "article", "document", "dialogue", "input", "text"),
    "reference": ("reference", "target", "tgt", "highlights", "summary", "output"),
}


@dataclass(frozen=True)
class Corpus:
    sources: list[str]
    references: list[str] | None
    columns: dict[str, str] | None = None


def read_corpus(config: Seq2seq) -> Corpus:
    data, dialect = split_dialect(config.data)
    if data == DOCSTRINGS:
        pairs = list(islice(docstrings(), config.limit))
        return Corpus([body for body, _ in pairs], [summary for _, summary in pairs])
    if isinstance(data, str) and os.path.isfile(f"{data}.source"):
        return _from_pair(f"{data}.source", f"{data}.target", dialect.encoding, config.limit)
    return _from_table(config)


def split_name(data: Any) -> str | None:
    """Return a hub set's split, or a file's name, which by custom is that of its split."""
    data, _ = split_dialect(data)
    if isinstance(data, Hub):
        return data.split
    return None if isinstance(data, list) or data == DOCSTRINGS else Path(data).name.partition(".")[0]


def _from_pair(source: str, target: str, encoding: str | None, limit: int | None) -> Corpus:
    sources, count = _lines(source, encoding, limit)
    if not sources:
        raise InputError(f"{source} is empty.")
    if not os.path.isfile(target):
        return Corpus(sources, None)
    references, other_count = _lines(target, encoding, limit)
    if count != other_count:
        raise InputError(f"{source} has {count} lines and {target} has {other_count}. They must match.")
    return Corpus(sources, references)


def _lines(file: str, encoding: str | None, limit: int | None) -> tuple[list[str], int]:
    """Return the first lines, and the number of all. A blank line is a sample, so that a pair stays aligned."""
    rows = read_rows({"files": file, "format": "text", "encoding": encoding}, blank_lines=True)
    lines = [_text(row, "text") for row in islice(rows, limit)]
    return lines, len(lines) + sum(1 for _ in rows)


def _from_table(config: Seq2seq) -> Corpus:
    names = list(config.columns.values() or chain(*_USUAL_COLUMNS.values(), filter(None, _languages(config))))
    if not (rows := list(islice(read_rows(config.data, names, blank_lines=True), config.limit))):
        raise InputError(f"{describe(config.data)} has no rows.")
    columns = config.columns or _usual_columns(rows, config)
    texts = {role: [_text(row, name) for row in rows] for role, name in columns.items()}
    return Corpus(texts["source"], texts.get("reference"), columns)


def _usual_columns(rows: list[DataRow], config: Seq2seq) -> dict[str, str]:
    """Find the columns by their usual names. The reference may be absent only if the table has no other column."""
    names = {name.strip().lower(): name for row in rows for name, _ in _cells(row.fields)}
    columns: dict[str, str] = {}
    for (role, usual), language in zip(_USUAL_COLUMNS.items(), _languages(config), strict=True):
        found = [name for name in (f"translation.{language}", language, *usual) if name in names]
        if len(found) == 1:
            columns[role] = names.pop(found[0])
        elif names or not columns:
            choices = ", ".join(names[name] for name in found or names)
            raise InputError(
                f"{describe(config.data)}: which of {choices} is the {role}? "
                "Set columns: {source: COLUMN, reference: COLUMN}, without reference if there is none."
                + ("" if columns or found else f" {NO_HEADER}.")
            )
    return columns


def _languages(config: Seq2seq) -> tuple[str | None, ...]:
    """Return the two languages as WMT names them: `ro` for mBART's `ro_RO`."""
    if pair := re.fullmatch(r"translation_(\w+)_to_(\w+)", config.task or ""):
        return pair.groups()
    return tuple(code and code.partition("_")[0] for code in (config.source_language, config.target_language))


def _text(row: DataRow, column: str) -> str:
    """Return a cell's text. A column's name may be in another case in each row."""
    cells = dict(_cells(row.fields))
    alike = [column] if column in cells else [name for name in cells if name.strip().lower() == column.strip().lower()]
    if len(alike) != 1:
        raise InputError(f"{row.place}: there is no column '{column}'. {suggestion(column, cells)}")
    if not isinstance(text := cells[alike[0]], str) or not is_text(text):
        raise InputError(f"{row.place}: '{column}' must be text, not {text!r:.60}. Mend or remove this row.")
    try:
        refuse_python_chat(text, f"'{column}'")
    except BrokenRowError as error:
        raise InputError(f"{row.place}: {error}.") from None
    return text


def _cells(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field with its name. A nested one is named with dots: `translation.en`."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
