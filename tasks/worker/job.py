"""Runs a function in a new interpreter under a supervisor: a rank, or a chore that prepares a node.

The interpreter is started, and never forked. Forks share a hash seed and an address layout, which would hide the
variance between processes.
"""

import codecs
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple, TextIO

from benchloom._core.masking import masked_text, remember_environment, remember_values, remembered_in, split_unfinished
from benchloom._core.runtime_env import local_folders
from benchloom._core.supervisor import Exit, Supervisor
from benchloom._core.user_home import with_user_home
from benchloom.tasks.hardware.versions import versions
from benchloom.tasks.worker.job_files import JobFiles

_LOOK_SECONDS = 0.25
_UNWINDING_SECONDS = 3  # For a job that is stopped to run its `finally` blocks, which remove its drafts.
_RELAYED_BYTES = 2**20  # Of each stream, at each look. The rest follows when the job has ended.


@dataclass(frozen=True)
class Job:
    name: str
    call: bytes  # A pickled function of no arguments. Only the new interpreter loads it, and imports what it needs.
    variables: Mapping[str, str] = field(default_factory=dict)
    runtime_env: Mapping[str, Any] = field(default_factory=dict)  # The step's, with this node's paths.
    files: JobFiles | None = None  # Given these, the node's agent can read its output, and stop it.
    packages: tuple[str, ...] | None = None  # Those whose versions to give, beside the usual ones.
    secrets: tuple[str, ...] = field(default=(), repr=False)  # Those that it is given, to mask in what it prints.

    @classmethod
    def of(cls, name: str, function: Callable[[], object], **settings: Any) -> "Job":
        call = pickle.dumps(function)
        return cls(name, call, secrets=remembered_in(f"{call.decode(errors='ignore')} {settings}"), **settings)


class Ended(NamedTuple):
    exit: Exit
    result: Any  # What the function returned, or the words of its error. None if the process died.
    stack: str  # Where Python was when a signal came.
    versions: dict[str, str]


def run_job(
    job: Job,
    inherited: Mapping[str, str],
    shown: tuple[TextIO, TextIO] | None,
    stdin: int | None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Ended:
    """Return once the job and all that it started are gone. Its output is passed on to `shown` as it comes."""
    env = environment(job, inherited)
    remember_environment()
    remember_values(job.secrets)
    path = [*filter(None, env.get("PYTHONPATH", "").split(os.pathsep)), *sys.path]
    found = {} if job.packages is None else versions(job.packages, every=bool(job.runtime_env), path=path)
    with ExitStack() as stack:
        files = job.files or JobFiles(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchloom-job-")), 0)
        out, err = (stack.enter_context(log.open("ab")) for log in files.logs)
        files.call.write_bytes(job.call)

        def is_stopped() -> bool:
            return files.stop.exists() or is_cancelled()

        with (
            _relaying(files, shown, is_stopped) as relay,
            Supervisor(env=env, stdin=stdin, stdout=out, stderr=err) as supervisor,
        ):
            supervisor.start(_command(files))
            files.supervisor.write_text(str(supervisor.own_pid))
            while not (supervisor.ends_within(_LOOK_SECONDS) or is_stopped()):
                relay()
            supervisor.interrupt(_UNWINDING_SECONDS)
        return Ended(supervisor.wait(), _result(files), _stack(files), found)


def environment(job: Job, inherited: Mapping[str, str]) -> dict[str, str]:
    """The job's variables. The inherited PYTHONPATH stays behind the job's own, since it may lead to Benchloom."""
    own = {name: _expanded(value) for name, value in job.runtime_env.get("env_vars", {}).items()} | dict(job.variables)
    folders = [*local_folders(job.runtime_env), own.get("PYTHONPATH"), inherited.get("PYTHONPATH")]
    path = os.pathsep.join(filter(None, folders))
    return with_user_home(inherited) | own | ({"PYTHONPATH": path} if path else {})


def _expanded(value: str) -> str:
    """Fill in the node's variables, as Ray does in `env_vars`."""
    return re.sub(r"\$\{[A-Z0-9_]+\}", "", os.path.expandvars(value))


def _command(files: JobFiles) -> list[str]:
    """The interpreter keeps this one's options, which `py_executable` may have set. multiprocessing does the same."""
    options = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [sys.executable, *options, "-u", "-P", "-m", "benchloom.tasks.worker.interpreter", *map(str, files)]


@contextmanager
def _relaying(
    files: JobFiles, shown: tuple[TextIO, TextIO] | None, is_stopped: Callable[[], bool]
) -> Iterator[Callable[[], object]]:
    """Yield a function that passes on what the job has printed since the last call, without its secrets.

    All the rest is passed on after the block, unless the job is stopped.
    """
    with files.logs[0].open("rb") as out, files.logs[1].open("rb") as err:
        relays = [_Relay(log, stream) for log, stream in zip((out, err), shown or (), strict=False)]

        def relay(*, is_last: bool = False) -> int:
            return sum(each.pass_on(is_last=is_last) for each in relays)

        yield relay
        while not is_stopped() and relay():
            pass
        relay(is_last=True)


class _Relay:
    def __init__(self, log: BinaryIO, stream: TextIO) -> None:
        self._log, self._stream, self._held = log, stream, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def pass_on(self, *, is_last: bool) -> int:
        """Return the number of bytes that were read."""
        if (new := self._decoder.decode(data := self._log.read(_RELAYED_BYTES))) or is_last:
            text, self._held = (self._held + new, "") if is_last else split_unfinished(self._held + new)
            with suppress(OSError, ValueError):  # A closed terminal must not fail the trial.
                print(masked_text(text), end="", file=self._stream, flush=True)
        return len(data)


def _result(files: JobFiles) -> Any:
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads(files.result.read_bytes())
    return None


def _stack(files: JobFiles) -> str:
    with suppress(OSError):
        return files.stack.read_text(errors="replace").partition("\nExtension modules:")[0].strip()
    return ""
