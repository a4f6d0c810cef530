"""Tells a table's header from a first row in which a cell happens to be a column's name, like "text" or "answer"."""

import re
from collections.abc import Callable, Collection, Sequence

# No kind reads these, but they often stand beside the columns that one does.
_COMPANIONS = {
    *("id", "idx", "index", "label", "labels", "class", "category", "title", "name", "type", "lang", "language"),
    *("split", "score", "date", "url", "author", "note", "notes", "context", "response", "sentiment", "translation"),
}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_DIGIT = re.compile(r"[-+]?\d")
_SENTENCE = re.compile(r"(\S+\s+){2}\S|.*[.?!\u3002\uff01\uff1f]$", re.DOTALL)
_WORD = re.compile(r"[^\W\d][\w./:-]{0,29}")


def sign_of_a_row(cells: Sequence[str], under: Sequence[Sequence[str]], known: Collection[str]) -> str | None:
    """Say why the line may be a row, or return None if it is a header. `under` has the next rows, split alike."""
    familiar = [cell for cell in cells if cell.lower() in known or cell.lower() in _COMPANIONS]
    if not (others := [cell for cell in cells if cell and cell not in familiar]):
        return None
    rows = [row for row in under if len(row) == len(cells) and list(row) != list(cells)]
    columns = {cell: [row[place] for row in rows if row[place]] for place, cell in enumerate(cells) if cell}
    if number := next(filter(_NUMBER.fullmatch, others), None):
        return f"{number} is a number"
    if label := next((cell for cell in familiar if _mostly(lambda each: each.lower() in known, columns[cell])), None):
        return f"the cells under '{label}' are words of the same sort"
    stands_out = any(_mostly(_is_no_word, columns[cell]) for cell in familiar)
    if len(familiar) > 1 and stands_out:
        return None
    for cell in others:
        if _SENTENCE.match(cell) and (not rows or _mostly(_SENTENCE.match, columns[cell])):
            return f"{cell[:60]!r} is a text, and no name"
    if len(familiar) > 1:
        return None
    if again := next((cell for cell, column in columns.items() if cell in column), None):
        return f"{again[:60]!r} is also further down its column"
    heads_numbers = any(_mostly(_DIGIT.match, columns[cell]) for cell in others if not _DIGIT.match(cell))
    return None if stands_out or heads_numbers or not rows else "it looks like the rows under it"


def _is_no_word(cell: str) -> bool:
    return not _WORD.fullmatch(cell)


def _mostly(test: Callable[[str], object], column: Sequence[str]) -> bool:
    return 2 * sum(bool(test(cell)) for cell in column) >= len(column) > 0
