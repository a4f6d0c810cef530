"""Another tool's results, in the shape of a run."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchloom._core.rows import CallPath, Metric, Row

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)


@dataclass
class ForeignTrial:
    """One trial of another tool. `reported` has its entries exactly as they stood in the file."""

    step: str
    params: dict[str, Any]
    reported: dict[str, Any]
    node: str
    device: str | None = None
    status: str = "ok"
    error: str | None = None
    units: dict[str, str] = field(default_factory=dict)  # Of those entries.
    metrics: list[Metric] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # What a parser gave.
    seconds: list[list[float]] = field(default_factory=list)  # The iterations of each process.
    samples: dict[str, list[float]] = field(default_factory=dict)  # The iterations of each series, of one process.
    profiles: list[list[CallPath]] = field(default_factory=list)  # Of each process.
    repeat: int = 0


@dataclass
class ForeignRun:
    tool: str
    campaign: str
    source: Path
    content: Any  # What makes it this run, wherever and however it is saved.
    trials: list[ForeignTrial]
    started_at: datetime
    ended_at: datetime
    nodes: dict[str, Any]  # The system info of each.
    placed: bool = False  # Whether each trial stands for its node and device.
    has_rivals: bool = True  # Whether the cases of a step are compared with its first.
    versions: dict[str, Any] = field(default_factory=dict)
    git_commit: str | None = None
    git_dirty: bool | None = None
    git_branch: str | None = None
    device_name: str | None = None

    @property
    def id(self) -> str:
        digest = hashlib.sha256(json.dumps(self.content, sort_keys=True).encode()).hexdigest()
        return f"{self.tool}-{digest[:16]}"


def as_number(value: object) -> float | None:
    if not isinstance(value, int | float):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf


def from_text(value: Any) -> Any:
    """Return the number that a text spells, or else the value as it is."""
    if isinstance(value, str) and _NUMBER.fullmatch(text := value.strip()):
        return int(text) if re.fullmatch(r"[0-9]{1,15}", text) else float(text)
    return value


def with_failures(trial: ForeignTrial, errors: Mapping[str, str]) -> list[ForeignTrial]:
    """Add a failed trial for each text in `errors` that stood in place of a figure, so that the other figures stay."""
    if not errors or trial.status != "ok":
        return [trial]
    if not trial.metrics and not trial.seconds:
        return [replace(trial, status="failed", error="\n".join(dict.fromkeys(errors.values())))]
    failed = (
        ForeignTrial(trial.step, trial.params | {"metric": name}, {}, trial.node, trial.device, "failed", error)
        for name, error in errors.items()
    )
    return [trial, *failed]


def time_of(path: Path, stated: Iterable[str] = ()) -> datetime:
    """Return the first time that is stated, or is in the name of the file or a near folder, or else the file's own.

    No format says its zone, so UTC is assumed.
    """
    for name in (*stated, *reversed(path.absolute().parts[-4:])):
        if match := re.search(r"(?<!\d)(20\d\d)-?(\d\d)-?(\d\d)[_ ]?(\d\d)[-:]?(\d\d)[-:]?(\d\d)(?!\d)", name):
            with suppress(ValueError):
                return datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)
