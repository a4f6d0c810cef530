"""Starts and ends every process tree: ranks, programs, servers, builds and the embedded services."""

import marshal
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

GRACE_SECONDS = 5
_Stream = IO[Any] | int | None


class Exit(NamedTuple):
    code: int  # Negative for a signal, as in `subprocess`.
    seconds: float  # From its start to its end.

    @property
    def signal(self) -> str | None:
        names = {-each.value: each.name for each in signal.Signals}
        return names.get(self.code, f"signal {-self.code}") if self.code < 0 else None

    def __str__(self) -> str:
        return f"was killed by {self.signal}" if self.signal else f"exited with {self.code}"


class Supervisor:
    """A small process that starts commands for this one, one at a time, and adopts all that they start in their turn.

    When the block ends, or this process does in any way, each process of the tree gets SIGTERM, and after
    `grace_seconds` SIGKILL. The folder `scratch` is then removed. Ctrl-C does not reach the tree, which has a session
    of its own, so the owner can still record that it was cancelled.
    """

    def __init__(
        self,
        *,
        env: Mapping[str, str],
        stdout: _Stream,
        stderr: _Stream,
        stdin: _Stream = subprocess.DEVNULL,
        cwd: Path | None = None,
        grace_seconds: float = GRACE_SECONDS,
        scratch: Path | None = None,
    ) -> None:
        self.pid = self.own_pid = 0  # Of the latest command, and of its parent, which is the last of the tree to end.
        self._exit: Exit | None = None
        self._channel, theirs = socket.socketpair()
        script = Path(__file__).with_name("supervisor_process.py")
        options = [str(each) for each in (script, theirs.fileno(), grace_seconds, scratch) if each is not None]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", *options],
                env=env,
                cwd=cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.stdout, self.stderr = self._process.stdout, self._process.stderr
        self._replies = self._channel.makefile("rb", buffering=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, words: Sequence[str]) -> None:
        """Start a command, or raise OSError. What earlier commands have left running goes on."""
        self._channel.sendall(marshal.dumps(list(words)))
        if not (reply := self._replies.readline()):
            raise ChildProcessError(0, "Its supervisor has ended")
        self.pid, self.own_pid = map(int, reply.split())
        if self.pid <= 0:
            raise OSError(-self.pid, os.strerror(-self.pid), words[0])
        self._exit = None

    def ends_within(self, seconds: float | None) -> bool:
        """Whether the latest command has ended, or does so in this time."""
        waiting = select.poll()  # `select.select` fails in a process with over 1,024 open files.
        if self._exit is None:
            waiting.register(self._channel, select.POLLIN)
            if waiting.poll(None if seconds is None else seconds * 1000):
                code, duration = self._replies.readline().split() or (-signal.SIGKILL, 0)
                self._exit = Exit(int(code), float(duration))
        return self._exit is not None

    def interrupt(self, seconds: float, by: signal.Signals = signal.SIGINT) -> None:
        """Ask the latest command alone to end, if it still runs, and give it this time."""
        if not self.ends_within(0):
            with suppress(ProcessLookupError):
                os.kill(self.pid, by)
                os.kill(self.pid, signal.SIGCONT)  # It may be frozen, in lockstep.
            self.ends_within(seconds)

    def wait(self) -> Exit:
        self.ends_within(None)
        assert self._exit
        return self._exit

    def close(self) -> None:
        """End the tree, and return once it is gone. A command that still ran counts as ended by SIGTERM."""
        if self._channel.fileno() >= 0:
            if not self.ends_within(0):
                self._exit = Exit(-signal.SIGTERM, 0)
            self._channel.shutdown(socket.SHUT_RDWR)  # Unlike closing, this also holds for a forked child's copy.
            self._replies.close()
            self._channel.close()
        self._process.wait()
