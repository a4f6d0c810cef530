"""Reads Linux's /proc. A file reads as empty if its process has ended, or the system has none."""

from contextlib import suppress
from pathlib import Path

PROC = Path("/proc")


def text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text("latin-1")
    return ""


def threads(pid: int) -> list[Path]:
    """The folder of each of a process's threads, which is named for its id."""
    with suppress(OSError):
        return list((PROC / f"{pid}/task").iterdir())
    return []


def descendants(pid: int) -> list[int]:
    found, parents = list[int](), [pid]
    while parents := [int(child) for each in parents for t in threads(each) for child in text(t / "children").split()]:
        found += parents
    return found


def stat(folder: Path) -> list[str]:
    """The fields of a process or a thread, from its state on."""
    return text(folder / "stat").rpartition(")")[2].split()


def scheduled_seconds(thread: Path) -> tuple[float, float]:
    """How long a thread has run, and how long it has waited for a core."""
    ran, waited, *_ = text(thread / "schedstat").split() or ("0", "0")
    return int(ran) / 1e9, int(waited) / 1e9
