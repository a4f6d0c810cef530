"""Which of some files are read, by whatever process. The kernel's inotify notes it, at no cost to the reader."""

import ctypes
import errno
import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from benchloom._core.errors import InputError

_READ = 0x1 | 0x10  # IN_ACCESS, and IN_CLOSE_NOWRITE for a file that is mapped, run or empty.
_OPENED = 0x20
_ONCE = 0x80000000
_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")


class ReadWatch:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._modified: dict[str, int | None] = {}
        self._files: dict[int, set[str]] = defaultdict(set)
        self._watches: dict[int, tuple[Path, int]] = {}
        self._read: set[str] = set()
        self._queue = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._queue < 0:
            raise _beyond("max_user_instances")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._queue)

    def watch(self, files: Iterable[str], *, writing_too: bool = False) -> None:
        """Files that do not exist are left out. Reading a module's bytecode counts as reading its source."""
        events = _ONCE | (_OPENED if writing_too else _READ)
        for file in files:
            for path in (Path(file), *_bytecode(Path(file))):
                if self._add(path, events, {file}):
                    self._modified[file] = _modified(file)

    @contextmanager
    def ignoring(self) -> Iterator[None]:
        """What is read in the block does not count, as other trials have their turns."""
        self.so_far()
        yield
        for number in self._fired():
            self._add(*self._watches[number], self._files[number])

    def were_rewritten(self, files: Iterable[str]) -> set[str]:
        """Those of the watched files that have changed since their watch began."""
        return {file for file in files if _modified(file) != self._modified[file]}

    def so_far(self) -> set[str]:
        self._read.update(*(self._files[number] for number in self._fired()))
        return set(self._read)

    def _add(self, path: Path, events: int, files: set[str]) -> bool:
        if (number := self._libc.inotify_add_watch(self._queue, os.fsencode(path), ctypes.c_uint32(events))) >= 0:
            self._files[number] |= files
            self._watches[number] = path, events
        elif ctypes.get_errno() == errno.ENOSPC:
            raise _beyond("max_user_watches")
        return bool(number >= 0)

    def _fired(self) -> set[int]:
        """The watches whose files were read since the last call. Each has ended with that."""
        found: set[int] = set()
        with suppress(BlockingIOError):
            while data := os.read(self._queue, 2**16):
                for number, events, *_ in _EVENT.iter_unpack(data):  # An event of a file has no name after it.
                    if events & _OVERFLOW:
                        raise _beyond("max_queued_events")
                    if events & (_READ | _OPENED):
                        found.add(number)
        return found


def _modified(file: str) -> int | None:
    with suppress(OSError):
        return Path(file).stat().st_mtime_ns
    return None


def _bytecode(file: Path) -> Iterable[Path]:
    return (
        (file.parent / "__pycache__").glob(f"{file.stem}.*.pyc")
        if file.suffix == ".py" and file.stem.isidentifier()
        else ()
    )


def _beyond(limit: str) -> InputError:
    return InputError(f"This node cannot watch which files a trial reads. Raise its sysctl fs.inotify.{limit}.")
