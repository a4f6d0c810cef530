"""Reads a program's saved output as a run of one trial."""

import re
from pathlib import Path

from benchloom._core.documents import encoding_of, read_bytes
from benchloom._core.errors import InputError, ProgramError, UnreadableError, UnsupportedError, WrongResultError
from benchloom._formats.foreign import ForeignRun, ForeignTrial, time_of
from benchloom.tasks.programs.parsers import MOST_BYTES, find_parser, parse


def read_output(path: Path, parser: str) -> ForeignRun:
    """Parse the file. An output that reports a failure becomes a failed trial, and an unreadable one is refused."""
    function, data = find_parser(parser), read_bytes(path, "a program's output", MOST_BYTES)
    text = data.decode(encoding_of(data), errors="replace")
    step = re.sub(r"[^\w-]", "-", parser)
    trial = ForeignTrial(step, {}, {}, "unknown")
    try:
        trial.rows = parse(function, text)
    except UnreadableError as error:
        raise InputError(f"{path} cannot be read as the output of {parser}. {error}") from None
    except (ProgramError, WrongResultError) as error:
        trial.status, trial.error = "failed", str(error)
    except UnsupportedError as error:
        trial.status, trial.error = "unsupported", str(error)
    content, time = [parser, text.replace("\r\n", "\n").strip()], time_of(path)
    return ForeignRun("command", step, path, content, [trial], time, time, {"unknown": {}})
