"""Finds what a rank has started, and whether any of that still works when an iteration has ended."""

import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType

from benchloom.tasks.worker import proc

# A thread whose innermost frame is in one of these waits for work. The last reads a program's output.
_WAITING = ("threading", "queue", "selectors", "concurrent.futures.", "multiprocessing.", "benchloom.tasks.processes.")
_POLLING_SECONDS = 1  # A thread that waits for less is taken to be doing something at intervals.
# Where the kernel waits for the network or for a timer. The last three are of a sleep that goes on after a freeze.
_ON_ITS_WAY = ("sk_wait_data", "wait_woken", "nanosleep", "restart_syscall", "do_syscall_64", "invoke_syscall")
_SETTLING_SECONDS = 0.002


def process_tree() -> list[int]:
    """This process, and then all others under its supervisor, which adopts the orphans."""
    return [os.getpid(), *(pid for pid in proc.descendants(os.getppid()) if pid != os.getpid())]


def busy_helper(children: list[int]) -> str | None:
    """Name a thread or a process that is at work. One that has just delivered a result gets a moment to settle."""
    threads = [task for pid in children for task in proc.threads(pid)]
    running = {task: _run_seconds(task) for task in threads if proc.stat(task)[:1] in (["R"], ["D"])}
    if not (running or _busy_thread() or any(map(_is_on_its_way, threads))):
        return None
    time.sleep(_SETTLING_SECONDS)
    working = [task for task, before in running.items() if _run_seconds(task) - before > _SETTLING_SECONDS / 4]
    names = (f"the process {proc.text(task / 'comm').strip()}" for task in [*working, *filter(_is_on_its_way, threads)])
    return _busy_thread() or next(names, None)


def _busy_thread() -> str | None:
    frames = sys._current_frames()
    for thread in threading.enumerate():
        frame = frames.get(thread.ident or 0)
        if thread is not threading.current_thread() and frame and not _waits(frame):
            return f"the thread {thread.name}"
    return None


def _waits(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    if frame.f_code.co_name == "run":  # A thread's or a pool's task is a function in C, which has no frame.
        return False
    if module == "threading" and frame.f_code.co_name == "wait":
        return not 0 < (frame.f_locals.get("timeout") or 0) < _POLLING_SECONDS
    return any(module.startswith(name) if name.endswith(".") else module == name for name in _WAITING)


def _run_seconds(task: Path) -> float:
    return proc.scheduled_seconds(task)[0]


def _is_on_its_way(task: Path) -> bool:
    return proc.text(task / "wchan").endswith(_ON_ITS_WAY)
