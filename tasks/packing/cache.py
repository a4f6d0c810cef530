"""Keeps tokenized data for the next pack of the same content, tokenizer and template."""

import shutil
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from benchloom._core.bundle import digest_of
from benchloom._core.cache import TOKENS, hold
from benchloom._core.paths import cache_root
from benchloom.tasks.packing.store import Store


def entry_for(inputs: list[object]) -> Path:
    """Name the folder for these inputs' tokens. The code is part of the key, so older rules' tokens are not reused."""
    tasks = Path(__file__).parent.parent
    code = [
        path.read_text(encoding="utf-8")
        for name in ("data", "packing")
        for path in sorted(tasks.glob(f"{name}/**/*.py"))
    ]
    versions = [metadata.version(name) for name in ("transformers", "tokenizers", "jinja2")]
    return cache_root() / f"{TOKENS}{digest_of([inputs, code, versions])}"


def load(entry: Path) -> Store | None:
    """Open an entry, or return None if it is missing or damaged. A damaged entry is removed."""
    try:
        store = Store(entry)
    except (OSError, ValueError, KeyError, TypeError):
        shutil.rmtree(entry, ignore_errors=True)
        return None
    with suppress(OSError):  # An open store stays readable if its files are removed, so the entry need not stay held.
        hold(entry).close()
    return store
