"""What the flow has done on a node. Ray starts it again if it dies, so every call may be repeated."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchloom._core.bundle import Bundle
from benchloom._core.cache import hold, remove_unless_held
from benchloom._core.paths import AGENT_PREFIX
from benchloom.tasks.hardware.info import system_info
from benchloom.tasks.hardware.versions import versions
from benchloom.tasks.worker.disks import is_full
from benchloom.tasks.worker.input_cache import InputCache
from benchloom.tasks.worker.job_files import JobFiles
from benchloom.tasks.worker.lockstep.conductor import Conductor
from benchloom.tasks.worker.spool import read_spool
from benchloom.tasks.worker.start_barrier import StartBarrier
from benchloom.tasks.worker.watcher import Watcher, request_path, samples_path

CHUNK_BYTES = 8 * 2**20
_EXIT_SECONDS = 10


class Room(NamedTuple):
    scratch: str
    scratch_bytes: int
    cache: str
    cache_bytes: float


class Agent:
    """Lives as long as the run, and holds no resources. `env` is the campaign's, which may set the cache's.

    The trials' scratch folders lie under `parent`.
    """

    def __init__(self, name: str, env: dict[str, str], parent: str | None = None) -> None:
        self._folder = Path(parent or tempfile.gettempdir(), AGENT_PREFIX + name)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._lock = hold(self._folder)
        _remove_abandoned(self._folder.parent)
        self._cache = InputCache({**os.environ, **env}, name)
        self._conductors: dict[str, Conductor] = {}
        self._watcher = Watcher(self._folder)
        self._watcher.start()

    def is_alive(self) -> bool:
        """Whether its node can still run trials."""
        return True

    def busy_nodes(self) -> set[str]:
        """The ids of the nodes on which some work holds a CPU."""
        return set()

    def info(self) -> dict[str, Any]:
        return system_info()

    def versions(self, packages: tuple[str, ...]) -> dict[str, str]:
        return versions(packages)

    def has_program(self, name: str, path: str | None) -> bool:
        return bool(shutil.which(name, path=path))

    def room(self) -> Room:
        free = shutil.disk_usage(self._folder).free
        return Room(str(self._folder.parent), free, str(self._cache.folder), self._cache.room_bytes())

    def full_disks(self) -> dict[str, str]:
        """The folders whose disks are full, by what they are for."""
        folders = {"scratch": self._folder.parent, "cache": self._cache.folder}
        return {use: str(folder) for use, folder in folders.items() if is_full(folder)}

    def shared(self, bundles: list[Bundle]) -> list[bool]:
        return [bundle.is_shared() for bundle in bundles]

    def open_trial(self, trial_id: str) -> str:
        """Make its scratch folder."""
        (folder := self._folder / trial_id).mkdir(exist_ok=True)
        return str(folder)

    def locate(self, bundles: list[Bundle], trial_id: str) -> list[str | None]:
        return [self._cache.locate(bundle, trial_id) for bundle in bundles]

    def begin_copy(self, bundle: Bundle, trial_id: str) -> None:
        self._cache.begin(bundle, trial_id)

    def write_copy(self, key: str, name: str, offset: int, data: bytes) -> None:
        self._cache.write(key, name, offset, data)

    def commit_copy(self, bundle: Bundle, trial_id: str) -> str | None:
        self._cache.commit(bundle)
        return self._cache.locate(bundle, trial_id)

    def read_rank(self, files: JobFiles, offsets: list[int]) -> list[bytes]:
        """What is new in its spool, its telemetry, its standard output and its standard error."""
        spools = zip((files.spool, samples_path(request_path(*files))), offsets[:2], strict=True)
        logs = zip(files.logs, offsets[2:], strict=True)
        return [*(read_spool(*spool, CHUNK_BYTES) for spool in spools), *(_read(*log) for log in logs)]

    def list_output(self, output: str) -> list[str]:
        return [str(path.relative_to(output)) for path in Path(output).rglob("*") if path.is_file()]

    def read_output(self, output: str, name: str, offset: int) -> bytes:
        with Path(output, name).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def stop_rank(self, files: JobFiles) -> bool:
        """Ask for the rank to be ended. Return whether it had begun."""
        files.stop.touch()
        return files.logs[0].exists()

    def await_gone(self, files: JobFiles) -> None:
        """After a worker's death, wait until its rank's processes are gone too, and hold no core or GPU memory."""
        with suppress(OSError, ValueError, psutil.Error):
            psutil.Process(int(files.supervisor.read_text())).wait(_EXIT_SECONDS)

    def mark_ready(self, barrier: StartBarrier, gpu: int) -> None:
        """Mark an ended trial as ready, so that the node's other trials do not wait for it."""
        barrier.arrive(self._folder, gpu)

    def open_lockstep(self, name: str, size: int, seed: str) -> None:
        if name not in self._conductors:
            self._conductors[name] = Conductor(name, size, seed)
            self._conductors[name].start()

    def has_lockstep(self, name: str) -> bool:
        return name in self._conductors

    def saw_oom_kill(self, lockstep: str) -> bool:
        return lockstep in self._conductors and self._conductors[lockstep].saw_oom_kill

    def leave_lockstep(self, name: str, seat: int) -> None:
        if name in self._conductors:
            self._conductors[name].excuse(seat)

    def close_lockstep(self, name: str) -> None:
        self._conductors.pop(name, None)

    def close_trial(self, trial_id: str) -> None:
        self._cache.release(trial_id)
        shutil.rmtree(self._folder / trial_id, ignore_errors=True)

    def close(self) -> None:
        self._watcher.stop.set()
        shutil.rmtree(self._folder, ignore_errors=True)


def _read(log: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(offset)
        return file.read(CHUNK_BYTES)
    return b""


def _remove_abandoned(parent: Path) -> None:
    """The folders of runs that were killed. A young one may belong to an agent that is just starting."""
    for lock in parent.glob(f"{AGENT_PREFIX}*/lock"):
        with suppress(OSError):
            if lock.parent.stat().st_mtime < time.time() - 600:
                remove_unless_held(lock.parent)
