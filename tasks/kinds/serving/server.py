"""Starts a server for one trial, and ends it."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx2

from benchloom._core.errors import ProgramError
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.client import api_key
from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.kinds.serving.readiness import is_ready
from benchloom.tasks.processes.environment import free_port, program_environment, working_folder
from benchloom.tasks.processes.placeholders import filled
from benchloom.tasks.processes.program import Program

_DYING_SECONDS = 2  # A server drops its connections a moment before it has an exit code.


class Server(NamedTuple):
    url: str
    startup_seconds: float


@contextmanager
def started(trial: Trial, config: Serving) -> Iterator[Server]:
    """If the server dies during the block, the error says so."""
    host, port = trial.hosts[0].address if config.nodes > 1 else "127.0.0.1", free_port()
    root = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    values = {"host": host, "port": port, "python": sys.executable, "gpus": config.gpus or 0}
    words = filled(config.command, config.args | values | config.model_dump(include={"model", "threads", "seed"}))
    folder, env = working_folder(trial, config), program_environment(config)
    with httpx2.Client(trust_env=False) as client:
        start = time.monotonic()
        with Program(words, folder, config.server_environment(env), api_key(config)) as program:
            _await_health(program, client, root, config)
            try:
                yield Server(f"{root}/v1", time.monotonic() - start)
            except ProgramError:
                if not program.ends_within(_DYING_SECONDS):
                    raise
            if program.ends_within(0):
                raise ProgramError(f"The server died. {program.ending()}")


def _await_health(program: Program, client: httpx2.Client, root: str, config: Serving) -> None:
    seconds = config.server_wait
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if is_ready(client, root, config):
                return
        if program.ends_within(0.05):
            raise ProgramError(f"The server ended before it answered. {program.ending()}")
    raise ProgramError(f"The server did not answer at {root} in {seconds:g} s. Raise server_wait if it is only slow.")
