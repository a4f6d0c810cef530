"""What people are shown, as plain values. The terminal, Markdown and the page draw these, and decide nothing.

Text is worded and rows are in order by the time they get here. What a medium has no room for, such as a chart in a
terminal, it leaves out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from benchloom._core.tables import Table

Tone = Literal["plain", "good", "warn", "bad"]


class Link(NamedTuple):
    text: str
    target: str | None  # None where the file is gone.


class Mark(NamedTuple):
    """A part of the small drawing beside a figure. Its ends are shares of the drawing's width."""

    shape: Literal["bar", "pale", "whisker", "band", "span", "dot"]
    start: float
    end: float


@dataclass(frozen=True)
class Cell:
    """A table's text, with what only a page adds to it. A cell that needs none of that is a plain string."""

    text: str
    tone: Tone | None = None
    note: str = ""
    more: str = ""  # A long text that is folded away, such as a traceback.
    links: Sequence[Link] = ()
    marks: Sequence[Mark] = ()
    shade: float | None = None  # From -1, far worse than its peers, to 1.
    anchor: str = ""  # The name by which a link leads to it.

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        return bool(self.text or self.links)


@dataclass(frozen=True)
class Paragraph:
    """A `headline` is about a whole run or comparison, and a `caveat` changes how the `text` before it must be read."""

    text: str
    role: Literal["headline", "text", "caveat", "note", "aside"] = "text"
    tone: Tone = "plain"
    links: Sequence[Link] = ()


@dataclass(frozen=True)
class Chart:
    """Shows one of its views at a time. A view has a `name`, a `note`, and what `kind` in charts.js draws.

    A link to a view's `anchor`, if it has one, shows that view.
    """

    kind: str
    title: str
    views: Sequence[dict[str, Any]]
    shared: Mapping[str, Any] = field(default_factory=dict)  # What every view has, stored once.


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    is_folded: bool = False  # Whether it needs no attention, so that a reader must open it.


Block = Paragraph | Table | Chart | Section


@dataclass(frozen=True)
class Page:
    title: str
    status: Cell | None
    facts: Sequence[str]  # One line below the title.
    opening: Sequence[Block]
    tiles: Sequence[Cell]  # Each is a count, with a note that says of what.
    sections: Sequence[Section]


def left_out(shown: int, total: int, command: str) -> list[Paragraph]:
    """The note that follows a table which was cut short."""
    text = f"Shows the first {shown:,} of {total:,} rows. `benchloom {command}` has them all."
    return [Paragraph(text, "note")] if shown < total else []
