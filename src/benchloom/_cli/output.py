"""Prints rows and messages."""

import sys
from enum import StrEnum, auto

from rich.console import Console

from benchloom import _tables


class Format(StrEnum):
    table = auto()
    json = auto()
    jsonl = auto()
    csv = auto()
    markdown = auto()


_AS_TEXT = {
    Format.json: _tables.as_json,
    Format.jsonl: _tables.as_jsonl,
    Format.csv: _tables.as_csv,
    Format.markdown: _tables.markdown,
}


def show(table: _tables.Table, format: Format) -> None:
    if format == Format.table:
        # A file or a pipe has no width to fold at.
        Console(width=None if sys.stdout.isatty() else 10_000).print(_tables.terminal(table))
    else:
        sys.stdout.write(_AS_TEXT[format](table))


def say(message: str) -> None:
    print(_tables.printable(message), file=sys.stderr, flush=True)
