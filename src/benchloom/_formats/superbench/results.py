"""Reads and writes SuperBench's result files."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from benchloom._analysis.superbench.results import Results, is_number
from benchloom._core.documents import unique_keys
from benchloom._core.errors import InputError
from benchloom._formats.foreign import from_text
from benchloom._store.files import write_text
from benchloom.tasks.data.reader import read_rows

NODE_SUMMARY, SUMMARY = "results-summary.json", "results-summary.jsonl"
_MOST_BYTES = 2**30
_LONGEST_NAME = 255


def is_node_summary(document: object) -> bool:
    """Whether this is one node's results, which are a flat object of keys like BENCHMARK/METRIC."""
    entries = document.items() if isinstance(document, dict) else ()
    return bool(entries) and all("/" in key and not isinstance(value, dict | list) for key, value in entries)


def node_of(path: Path) -> str:
    """Name the node of a summary that does not name it: `NODE/results-summary.json`, or `results-summary-NODE.json`."""
    if path.name == NODE_SUMMARY:
        return unquote(path.absolute().parent.name)
    return re.sub(r"^results[-_]summary[-_.]?", "", path.stem, flags=re.IGNORECASE) or "unknown"


def read_results(path: Path) -> Results:
    """Read a summary with a row for each node, or the summary of one node."""
    results: Results = {}
    for place, values in _rows(path):
        if (node := values.pop("node", None)) is None and is_node_summary(values) and not results:
            node = node_of(path) if len(list(islice(_rows(path), 2))) == 1 else None
        if not isinstance(node, str | int):
            raise InputError(f"{place}: this row names no node. Give SuperBench's results-summary.jsonl.")
        if str(node) in results:
            raise InputError(f"{place}: the node '{node!s:.200}' stands twice. Keep one of its rows.")
        results[str(node)] = values
    if not _has_numbers(results := with_numbers(results)):
        raise InputError(f"{path} has no results: no key in it has a number.")
    return dict(sorted(results.items()))


def with_numbers(results: Results) -> Results:
    """Read the figures of a file that has them all as text, as CSV does. Beside numbers, a text is a failure."""
    if _has_numbers(results):
        return results
    return {
        node: {key: from_text(value) for key, value in values.items() if value != ""}
        for node, values in results.items()
    }


def _has_numbers(results: Results) -> bool:
    return any(is_number(value) for values in results.values() for value in values.values())


def _rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path}: a summary may have up to {_MOST_BYTES >> 30} GiB. Split it by nodes.")
    for row in read_rows(str(path), ["node"]):
        values = row.fields
        try:
            if isinstance(row.raw, str):
                json.loads(row.raw, object_pairs_hook=unique_keys)
        except InputError as error:
            raise InputError(f"{row.place}: this row {error}.") from None
        yield row.place, values


def _folder_names(nodes: Iterable[str]) -> Iterator[str]:
    """Yield a name for each node that stays inside its parent, fits a file system, and differs in more than case."""
    seen = set()
    for node in nodes:
        name = re.sub(r"^\.", "%2E", quote(node, safe="", errors="backslashreplace"))
        if not 0 < len(name) <= _LONGEST_NAME or name.lower() in seen:
            name = f"{name[: _LONGEST_NAME - 17]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        seen.add(name.lower())
        yield name


def write_results(results: Results, folder: Path) -> None:
    for name, values in zip(_folder_names(results), results.values(), strict=True):
        write_text(folder / "nodes" / name / NODE_SUMMARY, json.dumps(values, indent=2) + "\n")
    lines = (json.dumps({**values, "node": node}) + "\n" for node, values in results.items())
    write_text(folder / SUMMARY, "".join(lines))
