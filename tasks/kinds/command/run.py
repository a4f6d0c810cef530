"""Runs a program once for the whole trial, on its first node. A server runs on its last."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from benchloom._core.errors import ProgramError, UnreadableError, UnsupportedError
from benchloom._core.meeting import RankLeftError
from benchloom._core.rows import Iteration, Rerun, Row
from benchloom._core.trial import Trial
from benchloom.tasks.processes.environment import free_port, program_environment, working_folder
from benchloom.tasks.processes.placeholders import filled
from benchloom.tasks.processes.program import Program
from benchloom.tasks.programs.parsers import MOST_BYTES, parse

if TYPE_CHECKING:
    from benchloom.tasks.kinds.command.config import Command


def command(trial: Trial, config: Command) -> Iterator[Row]:
    """All ranks stay until the program has ended, so that their GPUs are watched."""
    node, local_rank = divmod(trial.rank, config.ranks or 1)
    if config.profile and (not config.is_timed or config.nodes > 1):
        yield Rerun(_refuse_profile)
    with ExitStack() as stack, suppress(RankLeftError):
        server, port = None, 0
        if not local_rank:
            _check_programs(config, trial.hosts[node].name)
            folder, env = working_folder(trial, config), program_environment(config)
            values = _values(trial, config, node, env.get("CUDA_VISIBLE_DEVICES", ""))
            if config.server and node == len(trial.hosts) - 1:
                port = free_port()
                server = stack.enter_context(Program(filled(config.server, values | {"port": port}), folder, env))
                server.await_listening(config.server_wait)
        port = max(trial.gather(port))
        if trial.rank == 0:
            words = filled(config.run, values | {"port": port})
            yield from (
                _timed(trial, words, folder, env) if config.is_timed else _read(trial, config, words, folder, env)
            )
        trial.barrier()
        if server and server.has_failed:
            raise ProgramError(f"The server failed. {server.ending()}")


def _refuse_profile(_: Trial) -> NoReturn:
    raise UnsupportedError("A program is profiled only if it is timed, with no parser or metrics, and on one node.")


def _check_programs(config: Command, node: str) -> None:
    if lacking := [name for name in config.programs if not shutil.which(name)]:
        message = f"{node} lacks the program {lacking[0]}."
        raise UnsupportedError(message, lacks="program") if config.optional else ProgramError(message)


def _timed(trial: Trial, words: list[str], folder: Path, env: dict[str, str]) -> Iterator[Row]:
    with Program(words, folder, env, at_once=False) as program:
        for warmup in trial.schedule():
            program.start()
            seconds = program.wait()
            if program.has_failed:
                raise ProgramError(program.ending())
            yield Iteration(seconds, warmup=warmup)


def _read(trial: Trial, config: Command, words: list[str], folder: Path, env: dict[str, str]) -> list[Row]:
    """Run the program and parse its output. Both the exit code and the output must show success.

    The output is read even after a bad exit code, because it may name the cause.
    """
    from benchloom.tasks.kinds.command.figures import read_figures  # It needs pydantic, which timing does not.

    with Program(words, folder, env) as program:
        program.wait()
    try:
        output, errors = program.texts()
        if config.result_file:
            output = _result_file(folder, config.result_file)
        held = {"nodes": len(trial.hosts), "processes": trial.world_size}
        rows = parse(config.parser_function, output, **held) if config.parser_function else []
        rows += read_figures(config.metrics, output, errors)
    except UnreadableError as error:
        raise ProgramError(f"{error} {program.ending()}") from None
    except UnsupportedError:
        if not program.has_failed:
            raise
    if program.has_failed:
        raise ProgramError(program.ending())
    return rows


def _result_file(folder: Path, name: str) -> str:
    try:
        if (folder / name).stat().st_size > MOST_BYTES:
            raise UnreadableError(f"{name} has over {MOST_BYTES >> 20} MiB, which is more than is read.")
        text = (folder / name).read_text("utf-8", errors="replace")
    except OSError as error:
        raise UnreadableError(f"{name} cannot be read: {error.strerror}.") from None
    print(text, flush=True)  # The log keeps it, as its folder goes with the trial.
    return text


def _values(trial: Trial, config: Command, node: int, devices: str) -> dict[str, Any]:
    (names, addresses), gpus = zip(*trial.hosts, strict=True), int(config.gpus or 0)
    return config.args | {
        "gpus": gpus,
        "devices": devices,
        "threads": config.threads,
        "seed": config.seed,
        "repeat": trial.repeat,
        "trial": trial.output.parent.name,
        "node": names[node],
        "nodes": ",".join(names),
        "address": addresses[node],
        "addresses": ",".join(addresses),
        "hosts": ",".join(f"{address}:{gpus or 1}" for address in addresses),
        "processes": trial.world_size,
        "server": addresses[-1],
    }
