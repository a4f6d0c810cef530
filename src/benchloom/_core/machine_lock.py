"""Makes the commands that measure on this machine take turns, since no common Ray keeps their trials apart."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from benchloom._core.errors import InputError

_USUAL = "/tmp/benchloom.lock"  # Not under TMPDIR or a home, which differ between users and jobs.
_HELD = "BENCHLOOM_LOCK_HELD"
_log = logging.getLogger(__name__)


@contextmanager
def this_machine_alone(*, shared: bool = False) -> Iterator[None]:
    """Wait until no other command measures here. `shared` holders admit each other, as one Ray schedules them.

    The lock ends with this process, however that ends. A command that a trial has started does not wait for it.
    """
    path = os.environ.get("BENCHLOOM_LOCK") or _USUAL
    if os.environ.get(_HELD):
        yield
        return
    lock, mode = _opened(path), fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            _log.warning("Waiting for another Benchloom command to finish measuring on this machine (see %s)", path)
            fcntl.flock(lock, mode)
        os.environ[_HELD] = "1"
        yield
    finally:
        os.environ.pop(_HELD, None)
        os.close(lock)


def inside_the_lock() -> dict[str, str]:
    """The variables of a trial, whose own `benchloom` commands would otherwise wait for their caller for ever."""
    return {_HELD: "1"}


def _opened(path: str) -> int:
    """Linux refuses O_CREAT on another user's file in /tmp, so the file is created and opened in two steps."""
    try:
        with suppress(FileExistsError):
            os.fchmod(created := os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL), 0o444)
            return created
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Name another file in BENCHLOOM_LOCK.") from None
