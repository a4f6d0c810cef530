"""A copy of Prefect's database as it is before the first flow. Migrating a new one is most of a server's start-up."""

import os
import shutil
import sqlite3
from contextlib import closing
from importlib import metadata
from pathlib import Path

from benchloom._services.home import home


def restore(prefect_home: Path) -> None:
    if _copy().exists():
        shutil.copyfile(_copy(), prefect_home / "prefect.db")


def remember(prefect_home: Path) -> None:
    if not _copy().exists():
        draft = _copy().with_suffix(f".{os.getpid()}.tmp")
        with closing(sqlite3.connect(prefect_home / "prefect.db")) as live, closing(sqlite3.connect(draft)) as copy:
            live.backup(copy)
        draft.replace(_copy())


def _copy() -> Path:
    return home() / f"blank-prefect-{metadata.version('prefect')}.db"
