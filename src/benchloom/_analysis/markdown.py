"""Draws a document as Markdown, for summary.md, Prefect's artifacts and a pull request's comment."""

import re
from collections.abc import Iterable

from benchloom._analysis.document import Block, Paragraph, Section
from benchloom._core import tables
from benchloom._core.tables import Table, escaped

_FORMS = {"headline": "**{}**\n", "caveat": "- **Caveat:** {}\n", "note": "- {}\n"}
_MARKUP = re.compile(r"\\(.)|<br>|\*\*")


def markdown(blocks: Iterable[Block], table_characters: int | None = None) -> str:
    """A table that is longer than `table_characters` loses its last rows, and says so."""
    return "\n".join(filter(None, (_block(block, table_characters) for block in blocks)))


def sentences(text: str) -> list[str]:
    """The paragraphs of what `markdown` wrote, as plain text, without its notes.

    If it has several titles, the first paragraph below each one starts with that title.
    """
    found, title, has_titles = [], "", f"\n{text}".count("\n### ") > 1
    for line in text.split("\n"):
        if line.startswith("### "):
            title = f"{line[4:]}: " * has_titles
        elif line and (line.startswith("- **") or not line.startswith(("|", "<", "- "))):
            found.append(
                _MARKUP.sub(lambda mark: mark[1] or "\n" * (mark[0] == "<br>"), title + line.removeprefix("- "))
            )
            title = ""
    return found


def _block(block: Block, table_characters: int | None) -> str:
    match block:
        case Paragraph():
            return _FORMS.get(block.role, "{}\n").format(escaped(block.text))
        case Table():
            return _cut(tables.markdown(block), table_characters)
        case Section():
            title, body = escaped(block.title), markdown(block.blocks, table_characters)
            if block.is_folded:
                return f"<details><summary>{title}</summary>\n\n{body}\n</details>\n"
            return f"### {title}\n\n{body}"
    return ""


def _cut(text: str, most: int | None) -> str:
    if most is None or len(text) <= most:
        return text
    kept = text[: text.rindex("\n", 0, most) + 1]
    more = text.count("\n", len(kept))
    return f"{kept}\nAnd {more} more, which the command prints in its other formats.\n"
