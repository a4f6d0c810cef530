"""Says whether a run's process lives, and keeps a second one from writing to the same run.

On the writer's machine a file lock tells at once. Locks may not reach other machines, which go by a heartbeat.
"""

import fcntl
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from benchloom._core.errors import InputError
from benchloom._store import run_paths

_BEAT_SECONDS = 10
_SILENT_SECONDS = 120


@contextmanager
def writing(run: Path) -> Iterator[None]:
    """Hold the run's lock during the block, so that this process is its only writer."""
    run.mkdir(parents=True, exist_ok=True)
    path = run / run_paths.LOCK
    with path.open("a+", encoding="utf-8") as file:
        if _beats_elsewhere(path) or not _taken(file):
            raise InputError(f"Run {run.name} is still running. Stop it, or wait until it has ended.")
        file.truncate(0)
        file.write(socket.gethostname())
        file.flush()
        ended = threading.Event()
        threading.Thread(target=_beat, args=[path, ended], daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            with suppress(OSError):
                file.truncate(0)


def abandoned(run: Path) -> bool:
    """Whether the run's writer is known to be gone.

    A writer stores the run's last status before it leaves, so read the status again after this call.
    """
    path = run / run_paths.LOCK
    try:
        with path.open(encoding="utf-8") as file:
            if _beats_elsewhere(path):
                return False
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError, PermissionError):
        return False
    except OSError:  # This file system has no locks.
        return _silent(path)
    return True


def _taken(file: IO[str]) -> bool:
    for _ in range(20):  # A reader holds the lock for a moment, to test it.
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
        except OSError:  # This file system has no locks.
            return _silent(Path(file.name))
        else:
            return True
    return False


def _beats_elsewhere(path: Path) -> bool:
    return path.read_text("utf-8", errors="replace") != socket.gethostname() and not _silent(path)


def _silent(path: Path) -> bool:
    facts = path.stat()
    return not facts.st_size or time.time() - facts.st_mtime > _SILENT_SECONDS


def _beat(path: Path, ended: threading.Event) -> None:
    while not ended.wait(_BEAT_SECONDS):
        with suppress(OSError):
            path.touch()
