"""What Ray runs: a task for each rank, and on each node an agent that hands the ranks' rows and files to the flow."""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray

from benchloom.tasks.gate import Gate
from benchloom.tasks.machine.info import system_info
from benchloom.tasks.rank import Rank, run_rank
from benchloom.tasks.spool import read_spool, spool_path, spool_writer
from benchloom.tasks.user_home import restore_home

_CHUNK_BYTES = 8 * 2**20
_EXIT_SECONDS = 10


# One call per worker makes each rank a fresh process. Ray's silent retry would mix two attempts' rows.
@ray.remote(max_calls=1, max_retries=0)
def rank_task(order: Rank, name: str) -> None:
    restore_home()
    if os.getpgrp() != os.getpid():  # A group of its own, so that whatever it starts can be ended with it.
        os.setpgid(0, 0)
    with spool_writer(spool_path(order.scratch, order.rank)) as append:

        def report(topic: str, values: dict[str, Any]) -> None:
            append(topic, values)
            if topic in ("progress", "note"):  # The dashboard opens a task's log on its standard error.
                print(f"{name}: {values['line']}", file=sys.stderr, flush=True)

        status, error = run_rank(order, report)
    if status == "failed":  # The flow knows from the spool. This is for the dashboard.
        raise RuntimeError(error)


class NodeAgent:
    """Lives as long as the run, and holds no resources."""

    def __init__(self) -> None:
        # The embedded Ray's folder is removed even if the run is killed.
        self._folder = tempfile.mkdtemp(prefix="benchloom-", dir=os.environ.get("RAY_TMPDIR"))

    def info(self) -> dict[str, Any]:
        return system_info()

    def open_trial(self) -> str:
        """Make a trial's scratch folder."""
        return tempfile.mkdtemp(dir=self._folder)

    def read_spool(self, order: Rank, offset: int) -> bytes:
        return read_spool(spool_path(order.scratch, order.rank), offset, _CHUNK_BYTES)

    def list_output(self, order: Rank) -> list[str]:
        return [str(path.relative_to(order.output)) for path in order.output.rglob("*") if path.is_file()]

    def read_output(self, order: Rank, name: str, offset: int) -> bytes:
        with (order.output / name).open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)

    def end_rank(self, pid: int, leaving: bool) -> None:
        """Return once a rank and its children are gone, so that they hold no core or GPU memory in the next trial.

        A rank that is `leaving` by itself gets time to. Ray's own cancelling misses one that keeps the GIL.
        """
        if leaving:
            _await_exit(pid)
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        _await_exit(pid)

    def stand_in(self, gate: Gate, gpu: int) -> None:
        """For a trial that has ended, which the others must not wait for."""
        gate.arrive(Path(self._folder), gpu)

    def close_trial(self, scratch: str) -> None:
        shutil.rmtree(scratch, ignore_errors=True)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _await_exit(pid: int) -> None:
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        psutil.Process(pid).wait(_EXIT_SECONDS)
