"""Reads a program's saved output as a run of one trial."""

import codecs
import re
from pathlib import Path

from benchloom._core.errors import InputError, ProgramError, UnreadableError, UnsupportedError, WrongResultError
from benchloom._formats.foreign import ForeignRun, ForeignTrial, time_of
from benchloom.tasks.programs.parsers import MOST_BYTES, find_parser, parse


def read_output(path: Path, parser: str) -> ForeignRun:
    """Parse the file. An output that reports a failure becomes a failed trial, and an unreadable one is refused."""
    function, text = find_parser(parser), _text(path)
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


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. With --from, give one file.") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} has over {MOST_BYTES >> 20} MiB, which is more than is read. Cut out the results.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is UTF-16. Save it as UTF-8.")
    return data.decode("utf-8-sig", errors="replace")
