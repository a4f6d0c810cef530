"""The supervisor's own process. `supervisor.py` starts it, and says what it is for.

It runs by its path, without site-packages, so it may import only the standard library, and little of that.
Usage: python -I -S supervisor_process.py CHANNEL GRACE_SECONDS [SCRATCH]
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 20  # A process that waits on a dead disk or driver cannot be killed.
# A terminal or a scheduler sends these to every process. A supervisor must stay until its owner has gone.
_IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ)


def supervise(channel: int, grace_seconds: float, scratch: str | None) -> None:
    """Run as a pair of processes, so that if one is killed, the other ends the tree. Ray kills a worker's children."""
    os.set_inheritable(channel, False)
    for each in _IGNORED:
        signal.signal(each, signal.SIG_IGN)
    _adopt_orphans()
    try:
        if inner := os.fork():
            os.close(channel)
            os.waitpid(inner, 0)
        else:
            os.setpgid(0, 0)
            _adopt_orphans()
            _serve(channel)
    except ConnectionError:  # The owner has gone without reading.
        pass
    finally:
        _end_descendants(signal.SIGTERM, grace_seconds)
        _end_descendants(signal.SIGKILL, _KILL_SECONDS)
        if scratch:
            import shutil

            shutil.rmtree(scratch, ignore_errors=True)


def _adopt_orphans() -> None:
    """Make a process whose parent ends a child of this one, and not of init. A daemon then stays in the tree."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _serve(channel: int) -> None:
    """Start each command that arrives, and say how it ended, until the owner closes the channel."""
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    requests, pid, start = os.fdopen(channel, "rb", closefd=False), 0, 0.0
    while True:
        if woken in select.select([channel, woken], [], [])[0]:
            seconds = time.perf_counter() - start
            os.read(woken, 4096)
            if pid in (ended := _reap()[0]):
                os.write(channel, f"{ended[pid]} {seconds}\n".encode())
            continue
        try:
            words = marshal.load(requests)
        except EOFError:
            return
        environment, start = dict(os.environb), time.perf_counter()
        try:  # In a group of its own, a script's `kill 0` does not reach the supervisor.
            pid = os.posix_spawnp(words[0], words, environment, setpgroup=0, setsigdef=_IGNORED, setsigmask=())
        except OSError as error:
            pid = -(error.errno or 0)
        os.write(channel, f"{pid} {os.getpid()}\n".encode())


def _reap() -> tuple[dict[int, int], bool]:
    """Collect the children that have ended. Return their exit codes, and whether any other child is left."""
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, False
    return codes, True


def _end_descendants(ending: signal.Signals, seconds: float) -> None:
    """Send each descendant the signal once, also those that start meanwhile, until none is left or the time is up."""
    deadline, told = time.monotonic() + seconds, set[int]()
    while time.monotonic() < deadline and _reap()[1]:
        for pid in _descendants() - told:
            told.add(pid)
            try:
                os.kill(pid, ending)
                os.kill(pid, signal.SIGCONT)  # A frozen process would not act on SIGTERM.
            except OSError:
                pass
        time.sleep(0.005)


def _descendants() -> set[int]:
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                parents[int(name)] = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
    found, generation = set[int](), {os.getpid()}
    while generation := {pid for pid, parent in parents.items() if parent in generation} - found:
        found |= generation
    return found


if __name__ == "__main__":
    supervise(int(sys.argv[1]), float(sys.argv[2]), next(iter(sys.argv[3:]), None))
    os._exit(0)
