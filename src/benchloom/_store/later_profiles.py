"""The profiles that are taken after a run, to explain its slowdown.

They are a run of their own, in a results folder inside the first. No view of the outer results sees their trials, so
they can change no figure, verdict or history.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from benchloom._store import run_paths
from benchloom._store.files import write_text


def later_run(run: Path) -> Path | None:
    """The newest, since a resumed run is profiled again."""
    return max(filter(run_paths.is_run, (run / run_paths.EXPLANATION / run_paths.RUNS).glob("*")), default=None)


def note_left_out(run: Path, reasons: Mapping[str, str]) -> None:
    write_text(run / run_paths.LEFT_OUT, json.dumps(reasons))


def left_out(run: Path) -> dict[str, str]:
    """By case, what to say if it has no profile."""
    try:
        return dict(json.loads((run / run_paths.LEFT_OUT).read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return {}
