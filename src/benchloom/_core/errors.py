"""The errors that a user sees as a plain message, with no traceback."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Literal

from benchloom._core.masking import masked_text

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LINE_CHARACTERS, _MESSAGE_CHARACTERS = 1000, 8000


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return masked_text(super().__str__())  # Many messages quote the input.


class StorageError(InputError):
    """The results cannot be written, so the run must stop."""


class ServiceError(RuntimeError):
    """An embedded service did not start."""


class TrialsFailedError(RuntimeError):
    """A run has ended, and not all of its trials passed, or it is worse than its baseline."""


class ProgramError(RuntimeError):
    """A program failed, by its exit code or by what it printed."""


class UnreadableError(ProgramError):
    """A program's output lacks its results, or has one that cannot be read."""


class UnsupportedError(RuntimeError):
    """This hardware cannot run the trial. `lacks` is stored in its details, for the views that must know why."""

    def __init__(self, message: str = "", lacks: Literal["memory", "program"] | None = None) -> None:
        super().__init__(message)
        self.lacks = lacks


class WrongResultError(RuntimeError):
    """A device computed something other than the reference."""


@contextmanager
def interruptible() -> Iterator[None]:
    """DuckDB turns a Ctrl-C during a query into an ordinary error. Turn it back."""
    try:
        yield
    except RuntimeError as error:
        if error.args != ("Query interrupted",):
            raise
        raise KeyboardInterrupt from None


@contextmanager
def writing_to(place: object, remedy: str = "Free some space") -> Iterator[None]:
    """Turn a full disk, or a quota that is used up, into a message of one line."""
    try:
        yield
    except OSError as error:
        if error.errno not in FULL_DISK:
            raise
        raise InputError(f"Cannot write to {place}: {os.strerror(error.errno)}. {remedy}.") from None


def shortened(message: str) -> str:
    """Cut the middle out of each very long line, and then out of the whole, and say how much is missing.

    Secrets are masked first, because what a cut leaves of one would no longer be recognised.
    """
    lines = (_without_middle(line, _LINE_CHARACTERS) for line in masked_text(message).split("\n"))
    return _without_middle("\n".join(lines), _MESSAGE_CHARACTERS)


def _without_middle(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    kept = most // 2 - 25  # The rest is room for the mark.
    return f"{text[:kept]} [{len(text) - 2 * kept:,} characters cut] {text[-kept:]}"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The remedy for a name that is not among the choices."""
    choices = sorted(choices)
    if close := get_close_matches(name, choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."
