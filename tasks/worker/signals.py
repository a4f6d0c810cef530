"""Notes where Python was when a signal killed a job. Its supervisor knows which signal that was."""

import faulthandler
import os
import signal
from contextlib import suppress
from pathlib import Path

# Beside the crashes, which the fault handler covers by itself.
_DEADLY = ("SIGHUP", "SIGQUIT", "SIGTRAP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGTERM", "SIGXCPU", "SIGSYS")


def note_signals(path: Path) -> None:
    """Make each deadly signal write the Python stack to this file before it takes effect, even inside C code."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.enable(file, all_threads=False)
    for name in _DEADLY:
        faulthandler.register(signal.Signals[name], file, all_threads=False, chain=True)
    os.register_at_fork(after_in_child=_stop_noting)


def _stop_noting() -> None:
    """A child's death is not the job's."""
    with suppress(OSError):
        faulthandler.enable(2, all_threads=False)
    for name in _DEADLY:
        faulthandler.unregister(signal.Signals[name])
