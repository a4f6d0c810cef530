"""One running program: its output goes to the trial's log as it comes, and is kept to be read."""

import select
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Self, cast

import psutil

from benchloom._core.errors import ProgramError, UnreadableError
from benchloom._core.masking import HIDDEN
from benchloom._core.supervisor import Supervisor
from benchloom.tasks.programs.parsers import MOST_BYTES

_DRAIN_SECONDS = 2
_LINES_QUOTED, _CHARACTERS_QUOTED = 3, 400


class _Stream(threading.Thread):
    def __init__(self, pipe: BufferedReader, secret: str, *, is_error: bool) -> None:
        super().__init__(daemon=True)
        self.kept, self.is_cut = bytearray(), False
        self._pipe, self._log = pipe, sys.stderr if is_error else sys.stdout
        self._secret = secret.encode()
        self._hang_up = select.poll()
        self._hang_up.register(pipe, select.POLLHUP)
        self.start()

    def run(self) -> None:
        with self._pipe:
            for chunk in _without(self._secret, iter(self._pipe.read1, b"")):
                self.kept += chunk
                if len(self.kept) > MOST_BYTES:
                    self.kept, self.is_cut = self.kept[-4096:], True
                with suppress(OSError, ValueError):  # A log that fails must not block the program.
                    print(chunk.decode(errors="replace"), end="", file=self._log, flush=True)

    def drain(self) -> None:
        """Wait until all is read. The wait is limited only if a process that cannot be killed holds the pipe open."""
        self.join(_DRAIN_SECONDS)
        if self._hang_up.poll(0):
            self.join()


def _without(secret: bytes, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A chunk's end waits for the next chunk if it could be the start of the secret."""
    held = b""
    for chunk in chunks:
        text = (held + chunk).replace(secret, HIDDEN.encode()) if secret else chunk
        held = next((secret[:size] for size in range(len(secret) - 1, 0, -1) if text.endswith(secret[:size])), b"")
        yield text.removesuffix(held)
    yield held


class Program:
    """Leaving the block ends it and all that it started. If it prints the `secret`, that is neither logged nor kept."""

    def __init__(
        self, words: list[str], folder: Path, env: Mapping[str, str], secret: str = "", *, at_once: bool = True
    ) -> None:
        self.name, self._words = words[0], words
        print(f"$ {shlex.join(words)}", flush=True)
        self._supervisor = Supervisor(env=env, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self._output = _Stream(cast(BufferedReader, self._supervisor.stdout), secret, is_error=False)
        self._errors = _Stream(cast(BufferedReader, self._supervisor.stderr), secret, is_error=True)
        if at_once:
            self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def start(self) -> None:
        """Run it, or once it has ended, run it again. A daemon that an earlier run has started is still there."""
        try:
            self._supervisor.start(self._words)
        except OSError as error:
            self._close()
            raise ProgramError(f"{self.name} cannot be started: {error.strerror}.") from None

    def wait(self) -> float:
        """Return the seconds that it ran."""
        return self._supervisor.wait().seconds

    def await_listening(self, seconds: float) -> None:
        """Connecting would use up a server that serves once. One that listens over RDMA alone takes the whole wait."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not any(map(_listens, self._family())):
            if self.ends_within(0.02):
                raise ProgramError(f"The server ended before it listened. {self.ending()}")

    def ends_within(self, seconds: float) -> bool:
        return self._supervisor.ends_within(seconds)

    @property
    def has_failed(self) -> bool:
        return self.ends_within(0) and self._supervisor.wait().code != 0

    def texts(self) -> tuple[str, str]:
        """Its standard output and standard error, after the block."""
        if self._output.is_cut or self._errors.is_cut:
            raise UnreadableError(f"{self.name} printed over {MOST_BYTES >> 20} MiB, which is more than is read.")
        return self._output.kept.decode(errors="replace"), self._errors.kept.decode(errors="replace")

    def ending(self) -> str:
        """How it ended, and its last words."""
        self._close()
        last = self._errors.kept[-2000:].strip() or self._output.kept[-2000:]
        lines = [line.strip() for line in last.decode(errors="replace").splitlines() if any(map(str.isalpha, line))]
        said = f", and said: {_last_words(' '.join(lines[-_LINES_QUOTED:]))}" if lines else "."
        return f"{self.name} {self._supervisor.wait()}{said}"

    def _close(self) -> None:
        self._supervisor.close()
        for stream in (self._output, self._errors):
            stream.drain()

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return psutil.Process(self._supervisor.own_pid).children(recursive=True)
        return []


def _last_words(text: str) -> str:
    """No word is cut, because a part of a secret would not be recognised."""
    return text if len(text) <= _CHARACTERS_QUOTED else f"… {text[-_CHARACTERS_QUOTED:].partition(' ')[2]}"


def _listens(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(each.status in (psutil.CONN_LISTEN, psutil.CONN_NONE) for each in process.net_connections("inet"))
    return False
