"""Decodes a text file, and decides whether it holds JSON, a table or plain lines."""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from benchloom._core.data_source import Dialect, how_to_set
from benchloom._core.documents import encoding_of
from benchloom._core.errors import InputError
from benchloom.tasks.data.csv_rows import csv_rows
from benchloom.tasks.data.header import WITHIN_LINES, starts_a_table
from benchloom.tasks.data.json_rows import json_rows, text_rows
from benchloom.tasks.data.rows import DataRow

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_START = 2**16  # The characters from which a file's format and line ends are told.


@dataclass(frozen=True)
class TextReader:
    dialect: Dialect
    names: Collection[str]
    blank_lines: bool

    def rows(self, file: BinaryIO, name: str, suffix: str) -> Iterator[tuple[DataRow, int]]:
        """Yield each row with its size. Bytes that do not decode are kept, so that their row can be named."""
        encoding = self.dialect.encoding or encoding_of(file.read(2))
        file.seek(0)
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="")
        start = text.read(_START)
        text.seek(0)
        format = self.dialect.format or self._format(start, name, suffix)
        text.reconfigure(newline=None if _cr_ends_a_line(start, format) else "\n")
        if format == "csv":
            yield from csv_rows(text, name, _DELIMITERS.get(suffix, "\t"), self.names, self.dialect)
        else:
            yield from (
                json_rows(text, name) if format == "json" else text_rows(text, name, blank_lines=self.blank_lines)
            )
        text.detach()  # Or it would close the file, which is still asked for its position.

    def _format(self, start: str, name: str, suffix: str) -> str:
        if self.dialect.delimiter or self.dialect.header or self.dialect.quotes is not None:
            return "csv"
        if re.match(r'\s*(\[\s*)?\{\s*"', start):
            return "json"
        top = re.split(r"\r?\n|\r(?![,;\t|])", start)[:WITHIN_LINES]
        if suffix in _DELIMITERS or starts_a_table(top, self.names):
            return "csv"
        if suffix != ".txt":
            return "json"
        tabs = [line.strip().count("\t") for line in (top[:-1] if len(start) == _START else top) if line.strip()]
        if len(tabs) > 1 and min(tabs) == max(tabs) > 0:
            raise InputError(
                f"{name}: its lines have {tabs[0] + 1} parts each, with tabs between, so it may be a table. "
                f"To read each line as one text, {how_to_set('format: text')}. To read a table, set format: csv, "
                "or name its columns with header: [NAME, NAME] if it has no header."
            )
        return "text"


def _cr_ends_a_line(start: str, format: str) -> bool:
    """A bare CR ends the lines of a file that has no LF, and the rows of a table. Elsewhere it is part of a line.

    The exception is a table that `paste` made from files with CRLF, which has a CR before each delimiter.
    """
    if "\n" not in start:
        return "\r" in start
    return format == "csv" and not re.search(r"\r[,;\t|]", start)
