"""Prints rows and messages."""

import os
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.padding import Padding

from benchloom._cli.fitting import fitted, in_parts, with_names_apart
from benchloom._core import tables
from benchloom._core.errors import writing_to

WIDTH = 100  # The most columns that a summary takes.


class Format(StrEnum):
    table = auto()
    json = auto()
    jsonl = auto()
    csv = auto()
    markdown = auto()

    @property
    def is_for_people(self) -> bool:
        """Whether figures are rounded and have units. The other formats are raw."""
        return self in (Format.table, Format.markdown)


_AS_TEXT = {
    Format.json: tables.as_json,
    Format.jsonl: tables.as_jsonl,
    Format.csv: tables.as_csv,
    Format.markdown: tables.markdown,
}


def show(table: tables.Table, format: Format) -> None:
    if format == Format.table:
        draw(table, sys.stdout)
    else:
        sys.stdout.write(_AS_TEXT[format](table))


def draw(table: tables.Table, stream: TextIO, most: int = 10_000, indent: int = 0) -> None:
    """Draw the table within the terminal's width, and within `most` columns."""
    print(*_lines(table, stream, _width(stream, most), indent), sep="\n", file=stream)


def draw_figures(table: tables.Table, stream: TextIO) -> None:
    """Draw a step's table. If its rows are too wide, each one's name gets a line of its own, above its figures."""
    width = _width(stream, WIDTH)
    if whole := fitted(table, width - 2):
        draw(whole, stream, WIDTH, indent=2)
        return
    names, figures = with_names_apart(table, width - 4)
    parts = in_parts(figures, width - 4) if table.right else []  # A table of mere text is wrapped.
    if not parts:
        draw(table, stream, WIDTH, indent=2)
    for part in parts:
        _draw_named(names, _lines(part, stream, width, indent=4), stream)


def _draw_named(names: list[str], lines: list[str], stream: TextIO) -> None:
    """The last lines are the rows, one for each name. Those before them are the headings."""
    print(*lines[: -len(names)], sep="\n", file=stream)
    for name, line in zip(names, lines[-len(names) :], strict=True):
        print(*filter(None, [paragraph(name, stream, "  "), line]), sep="\n", file=stream)


def paragraph(text: str, stream: TextIO, opening: str = "") -> str:
    """Wrap the text's first line, and align it after `opening`. Further lines, such as a path, stay whole."""
    first, *rest = tables.printable(text).split("\n")
    indent, width = " " * len(opening), _width(stream, WIDTH)
    wrapped = textwrap.fill(first, width, initial_indent=opening, subsequent_indent=indent, break_on_hyphens=False)
    return "\n".join([wrapped, *(indent + line for line in rest)])


def program() -> str:
    """Return the command as it can be typed here. `make demo` runs it from an environment that is not on the PATH."""
    if shutil.which("benchloom"):
        return "benchloom"
    script = Path(sys.executable).with_name("benchloom")
    return shlex.quote(short(script)) if script.is_file() else f"{shlex.quote(sys.executable)} -m benchloom"


def short(path: Path) -> str:
    """Give a path inside the current folder as a relative one."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _lines(table: tables.Table, stream: TextIO, width: int, indent: int) -> list[str]:
    console = Console(file=stream, width=width)
    with console.capture() as drawn:
        console.print(Padding(tables.terminal(table), (0, 0, 0, indent), expand=False))
    return [line.rstrip() for line in drawn.get().splitlines()]


def _width(stream: TextIO, most: int) -> int:
    return min(Console(file=stream).width, most) if stream.isatty() else most


@contextmanager
def flushed_output() -> Iterator[None]:
    """Flush the rows while a failure can still be reported. Python would try again at exit, and print a traceback."""
    try:
        yield
    finally:
        with suppress(BrokenPipeError), writing_to("the standard output"):
            try:
                sys.stdout.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise


def say(message: str) -> None:
    print(tables.printable(message), file=sys.stderr, flush=True)
