"""A service's process, as its owner sees it."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from benchloom._core.errors import ServiceError
from benchloom._core.supervisor import Supervisor
from benchloom._services.home import home

START_SECONDS = 300
_STOP_SECONDS = 45
_CAUSE_CHARACTERS = 300


@dataclass(frozen=True)
class Daemon:
    name: str
    supervisor: Supervisor
    log: IO[bytes]

    @property
    def has_stopped(self) -> bool:
        return self.supervisor.ends_within(0)

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"did not start within {START_SECONDS} s")
            time.sleep(0.03)

    def check(self) -> None:
        """Raise if the service has ended."""
        if self.has_stopped:
            raise self._failure("has stopped")

    def ask_to_stop(self) -> None:
        """Give the service time to end by itself, before its supervisor kills what is left."""
        self.supervisor.interrupt(_STOP_SECONDS, signal.SIGTERM)

    def _failure(self, what: str) -> ServiceError:
        """Say in one line what happened, and keep the service's whole output in a file."""
        self.log.seek(0)
        output = self.log.read()
        message = f"The embedded {self.name} {what}"
        if last := output.decode(errors="replace").strip().splitlines()[-1:]:
            message += f': "{last[0].strip()[:_CAUSE_CHARACTERS]}"'
        with suppress(OSError):  # A full disk may be the very cause.
            (path := home() / f"{self.name.lower().replace(' ', '-')}-failure.log").write_bytes(output)
            message += f". Its output is in {path}"
        return ServiceError(f"{message}.")


@contextmanager
def daemon(name: str, arguments: list[str], env: Mapping[str, str], scratch: Path) -> Iterator[Daemon]:
    """Run `python -m ARGUMENTS` until the block or this process ends, and then remove the folder `scratch`."""
    with (
        tempfile.TemporaryFile() as log,
        Supervisor(env=env, stdout=log, stderr=log, grace_seconds=0, scratch=scratch) as supervisor,
    ):
        supervisor.start([sys.executable, "-P", "-m", *arguments])
        yield Daemon(name, supervisor, log)


def scratch_folder() -> Path:
    """Make a private folder with a short path, since the path of a Ray socket in it may have only 107 bytes."""
    short = len(os.fsencode(tempfile.gettempdir())) <= 15
    return Path(tempfile.mkdtemp(prefix="benchloom-", dir=None if short else "/tmp"))
