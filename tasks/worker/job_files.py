"""The files through which a job, the process that runs it, and the node's agent speak with each other."""

from pathlib import Path
from typing import NamedTuple


class JobFiles(NamedTuple):
    """They are files, so that what a rank has written outlives it, and an agent that Ray starts again finds them."""

    scratch: str
    rank: int

    @property
    def call(self) -> Path:
        return self._path("call")

    @property
    def result(self) -> Path:
        return self._path("result")

    @property
    def logs(self) -> tuple[Path, Path]:
        return self._path("out"), self._path("err")

    @property
    def stack(self) -> Path:
        return self._path("stack")

    @property
    def spool(self) -> Path:
        return self._path("jsonl")

    @property
    def supervisor(self) -> Path:
        """It holds the supervisor's process id."""
        return self._path("supervisor")

    @property
    def stop(self) -> Path:
        """The job is ended once this file exists."""
        return self._path("stop")

    def _path(self, suffix: str) -> Path:
        return Path(self.scratch, f"rank-{self.rank}.{suffix}")
