"""Draws a document as one HTML file, which holds its style, its script and plotly.js."""

import base64
import gzip
import hashlib
import json
import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup, escape

from benchloom._analysis.document import Block, Cell, Chart, Page, Paragraph, Section
from benchloom._analysis.words import moment
from benchloom._core.errors import InputError
from benchloom._core.tables import Table, printable
from benchloom._store.files import write_text


class _Library(NamedTuple):
    packed: Markup
    hash: str  # The page's policy lets it run by this.


def prepare() -> None:
    """Do the part of the work that is the same for every page."""
    _template()
    _library()


def page_file(output: Path) -> Path:
    """The absolute path of a page. Ask for it before the page is worked out, so that a mistake costs no time."""
    if os.path.isdir(output := Path(os.path.normpath(output.absolute()))):
        raise InputError(f"{output} is a folder. Give --output the name of a file, such as {output / 'report.html'}.")
    return output


def write_page(page: Page, output: Path) -> None:
    text = html(page)
    try:
        write_text(output, text)
    except OSError as error:
        raise InputError(f"Cannot write the report to {output}: {error.strerror}. Give another --output.") from None


def html(page: Page) -> str:
    library = _library() if _has_charts(page.sections) else None
    return _template().render(page=page, library=library, written=moment(datetime.now(UTC)))


def _has_charts(blocks: Iterable[Block]) -> bool:
    return any(_has_charts(each.blocks) if isinstance(each, Section) else isinstance(each, Chart) for each in blocks)


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shown, trim_blocks=True, lstrip_blocks=True
    )
    for kind in (Cell, Chart, Paragraph, Table):
        templates.tests[kind.__name__] = lambda value, kind=kind: isinstance(value, kind)
    templates.filters |= {
        "anchor": lambda title: re.sub(r"\W+", "-", title.lower()),
        "columns_with_marks": _columns_with_marks,
        "packed_json": lambda data: _packed(json.dumps(data, separators=(",", ":"), allow_nan=False)),
        "percent": lambda share: f"{share:.1%}",
        "with_commands": _with_commands,
    }
    folder = resources.files("benchloom._analysis.report.templates")
    page, style, script = ((folder / name).read_text("utf-8") for name in ("page.html", "page.css", "charts.js"))
    return templates.from_string(page, {"style": Markup(style), "script": Markup(script), "script_hash": _hash(script)})


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def _columns_with_marks(table: Table) -> set[int]:
    return {index for row in table.rows for index, cell in enumerate(row) if isinstance(cell, Cell) and cell.marks}


def _with_commands(text: str) -> Markup:
    return Markup(re.sub(r"`(benchloom [^`]*)`", r"<code>\1</code>", str(escape(printable(text)))))


@cache
def _library() -> _Library:
    """Packing takes plotly.js to 40% of its size."""
    script = (resources.files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return _Library(_packed(script), _hash(script))


def _hash(script: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _packed(text: str) -> Markup:
    """Base64 has no character that could end the element that holds it."""
    return Markup(base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode())
