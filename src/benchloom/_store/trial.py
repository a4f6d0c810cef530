"""Writes one trial's rows while they arrive."""

import secrets
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchloom import _progress
from benchloom._campaign.plan import PlannedTrial
from benchloom._store.run import Run, to_json
from benchloom._store.schema import SCHEMAS
from benchloom.tasks.records import Outcome
from benchloom.tasks.step import Step


def output_folder(run: Run, step: str, case_id: str) -> Path:
    return run.folder / "packed" / f"{step}-{case_id}"


def files_folder(run: Run, trial: PlannedTrial) -> Path | None:
    """Where the files that a trial leaves are kept, if it leaves any."""
    case = trial.case
    if getattr(case.config, "profile", False):
        where = f"-{trial.spot.node}-{trial.spot.gpu or 0}" if trial.spot else ""
        return run.folder / "profiles" / f"{case.step}-{case.id}-{trial.repeat}{where}"
    return output_folder(run, case.step, case.id) if case.config.has_output and trial.repeat == 0 else None


class TrialWriter:
    def __init__(self, run: Run, trial: PlannedTrial, config: Step) -> None:
        self.id = secrets.token_hex(8)
        self._run, self._trial, self._config = run, trial, config
        self._started_at = datetime.now(UTC)
        self._start = self._flushed = time.monotonic()
        self._pending: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._parts = 0
        self._flags: set[str] = set()
        self._details: dict[str, Any] = {}
        self._measured = False
        self._iterations: dict[str, Counter[tuple[int, bool]]] = defaultdict(Counter)  # By series, rank and warm-up.

    def add(self, topic: str, values: dict[str, Any], rank: int, node: str) -> None:
        """Keep a record if it is one for the store."""
        self._measured |= topic == "metrics" or (topic == "iterations" and not values["warmup"])
        if topic == "iterations":
            self._iterations[values["series"]][rank, values["warmup"]] += 1
        if topic in SCHEMAS:
            self._pending[topic].append({**values, "trial_id": self.id, "rank": rank, "node": node})
        elif topic == "flag":
            self._flags.add(values["name"])
        elif topic == "details":
            self._details |= values

    def flush_if_due(self) -> None:
        """Write often at first, then more rarely, so that a long trial does not leave thousands of files."""
        now = time.monotonic()
        crowded = sum(map(len, self._pending.values())) >= 100_000
        if crowded or now - self._flushed >= min(max(1, (now - self._start) / 5), 60):
            self._flush()

    def keep_output(self, folder: Path) -> None:
        inside = folder.is_relative_to(self._run.folder)
        self._details["output"] = str(folder.relative_to(self._run.folder) if inside else folder)
        _progress.log.info("%s: its output is in %s", self._trial.label, folder)

    def finish(self, outcome: Outcome) -> None:
        """The trial's own row comes last, so whoever sees it sees all rows."""
        if outcome.status == "ok" and not self._measured:
            outcome = Outcome(
                "failed", "The benchmark measured nothing. It must yield a Metric, or an Iteration past warm-up."
            )
        if outcome.status == "ok" and self._uneven():
            self._flags.add("uneven-ranks")
        self._flush()
        case, spot = self._trial.case, self._trial.spot
        row = {
            "trial_id": self.id,
            "case_id": case.id,
            "baseline_case_id": case.baseline,
            "step": case.step,
            "kind": case.kind,
            "params": to_json(case.params),
            "config": to_json(self._config.model_dump()),
            "repeat": self._trial.repeat,
            "attempt": 0,
            "placed_node": spot and spot.node,
            "placed_device": spot and spot.device,
            "status": outcome.status,
            "flags": sorted(self._flags),
            "error": outcome.error,
            "details": to_json(self._details),
            "started_at": self._started_at,
            "ended_at": datetime.now(UTC),
        }
        self._run.write("trials", self.id, [row])
        if outcome.status not in ("ok", "unsupported"):
            self._run.failed.append(self._trial)
        _progress.finished(self._trial, outcome)

    def _uneven(self) -> bool:
        """Ranks are combined iteration by iteration, which understates a rate if their counts differ."""
        return any(
            len({(counts[rank, True], counts[rank, False]) for rank, _ in counts}) > 1
            for counts in self._iterations.values()
        )

    def _flush(self) -> None:
        while self._pending:
            table, rows = self._pending.popitem()
            self._parts += 1
            self._run.write(table, f"{self.id}-{self._parts:05d}", rows)
        self._flushed = time.monotonic()
