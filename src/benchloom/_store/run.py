"""Writes one run's folder. A run has one writing process."""

import io
import json
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pyarrow as pa
from ruamel.yaml import YAML

from benchloom import _progress
from benchloom._campaign.placement import Node
from benchloom._campaign.plan import Plan, PlannedTrial
from benchloom._errors import InputError
from benchloom._store.files import write_parquet, write_text
from benchloom._store.schema import FORMAT_VERSION, SCHEMAS
from benchloom._store.summary import write_summaries
from benchloom.tasks.machine.info import git_commit


class Run:
    def __init__(self, results: Path, plan: Plan) -> None:
        started_at = datetime.now(UTC)
        self.id = f"{started_at:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        self.folder = results / "runs" / self.id
        self.planned = len(plan.trials)
        self.git_commit = git_commit(plan.source.folder)
        self.failed: list[PlannedTrial] = []
        self._row = {
            "campaign": plan.campaign.name,
            "tags": to_json(plan.campaign.tags),
            "git_commit": self.git_commit,
            "started_at": started_at,
            "benchloom_version": metadata.version("benchloom"),
            "format_version": FORMAT_VERSION,
        }

    def write(self, table: str, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        stamped = [{**_storable(row), "run_id": self.id} for row in rows]
        write_parquet(self.folder / table / f"{name}.parquet", pa.Table.from_pylist(stamped, SCHEMAS[table]))

    def set_status(self, status: str) -> None:
        ended_at = None if status == "running" else datetime.now(UTC)
        self.write("runs", "run", [{**self._row, "status": status, "ended_at": ended_at}])


@contextmanager
def recording(results: Path, plan: Plan, nodes: Iterable[Node]) -> Iterator[Run]:
    """Open a run. However the block ends, the run gets its status and its summary tables."""
    check_writable(results)
    run = Run(results, plan)
    run.set_status("running")
    status = "crashed"
    try:
        write_text(run.folder / "campaign.yaml", _resolved(plan))
        infos = {node.name: node.info | {"git_commit": run.git_commit} for node in nodes}
        run.write("nodes", "nodes", [{"node": name, "info": to_json(info)} for name, info in infos.items()])
        _progress.log.info("Run %s has %d trial(s), and writes to %s", run.id, len(plan.trials), run.folder)
        _progress.planned(plan)
        yield run
        status = "failed" if run.failed else "ok"
    except BaseException as error:
        if not isinstance(error, Exception):  # Ctrl-C, or a signal to stop.
            status = "cancelled"
        raise
    finally:
        run.set_status(status)
        write_summaries(run.folder)
        _progress.log.info("Run %s ended as %s", run.id, status)


def check_writable(results: Path) -> None:
    try:
        (results / "runs").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=results / "runs").close()
    except OSError as error:
        raise InputError(
            f"Cannot write results to {results}: {error.strerror}. Give --results another folder."
        ) from None


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _storable(row: Mapping[str, Any]) -> dict[str, Any]:
    """A name or message may hold bytes that are not UTF-8. They are stored as escapes, not lost with their row."""
    return {k: v.encode(errors="backslashreplace") if isinstance(v, str) else v for k, v in row.items()}


def _resolved(plan: Plan) -> str:
    """The campaign after `--set` and `--tag`, with the resolved settings that all of a step's cases share."""
    steps = {}
    for step in plan.steps:
        first, *others = (case.config.model_dump() for case in step.cases)
        shared = {key: value for key, value in first.items() if all(other[key] == value for other in others)}
        entry = plan.campaign.steps[step.name].model_dump(exclude_unset=True)
        steps[step.name] = entry | shared | {"repeats": len(step.rounds)}
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.dump(plan.campaign.model_dump(exclude={"steps"}) | {"steps": steps}, text)
    return text.getvalue()
