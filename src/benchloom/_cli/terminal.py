"""Draws a document in a terminal."""

from collections.abc import Iterable
from typing import TextIO

from benchloom._analysis.document import Block, Paragraph, Section
from benchloom._cli.output import WIDTH, draw, draw_figures, paragraph
from benchloom._core.tables import Table

_BULLETS = {"caveat": "! ", "note": "- "}


def draw_blocks(blocks: Iterable[Block], stream: TextIO) -> None:
    """A blank line follows each block."""
    for block in blocks:
        _draw(block, stream, "")
        print(file=stream)
    stream.flush()  # Where both streams go to one file, this comes before what follows it.


def _draw(block: Block, stream: TextIO, indent: str) -> None:
    match block:
        case Paragraph():
            print(paragraph(block.text, stream, indent + _BULLETS.get(block.role, "")), file=stream)
        case Table() if indent:
            draw_figures(block, stream)
        case Table():
            draw(block, stream, max(WIDTH, block.width))
        case Section():
            print(paragraph(block.title, stream, indent), file=stream)
            for each in block.blocks:
                _draw(each, stream, indent + "  ")
