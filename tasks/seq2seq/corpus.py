"""Reads sources and their references."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchloom._errors import InputError
from benchloom.tasks.docstrings import DOCSTRINGS, docstrings
from benchloom.tasks.lines import read_lines


@dataclass(frozen=True)
class Corpus:
    sources: list[str]
    references: list[str] | None


def read_corpus(data: str, limit: int | None) -> Corpus:
    """An empty line is a sample, so that the two files stay aligned. Without a `.target` there are no references."""
    if data == DOCSTRINGS:
        pairs = list(islice(docstrings(), limit))
        return Corpus([body for body, _ in pairs], [summary for _, summary in pairs])
    source, target = Path(f"{data}.source"), Path(f"{data}.target")
    if not (sources := list(read_lines(source))):
        raise InputError(f"{source} is empty.")
    if not target.exists():
        return Corpus(sources[:limit], None)
    if len(references := list(read_lines(target))) != len(sources):
        raise InputError(f"{source} has {len(sources)} lines and {target} has {len(references)}. They must match.")
    return Corpus(sources[:limit], references[:limit])
