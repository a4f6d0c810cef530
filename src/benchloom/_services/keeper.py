"""Runs a command until standard input closes, then kills all that it started and removes its scratch folder.

The owner holds the other end of the pipe, so this also happens when the owner is killed with SIGKILL.
Usage: python -m benchloom._services.keeper SCRATCH COMMAND...
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def keep(scratch: str, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "linux":  # Orphans become our children, not init's, so none is missed.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    service = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    try:
        while service.pid not in _reap() and not select.select([sys.stdin], [], [], 1)[0]:
            pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)


def _reap() -> list[int]:
    """Collect the children that have ended. Adopted ones would stay as zombies for as long as the service runs."""
    ended = []
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended


def _kill_descendants() -> None:
    deadline = time.monotonic() + 20
    while (descendants := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=0.2)


if __name__ == "__main__":
    keep(sys.argv[1], sys.argv[2:])
