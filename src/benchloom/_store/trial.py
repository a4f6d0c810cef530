"""Writes one trial's rows while they arrive."""

import secrets
import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from benchloom._core.records import Outcome
from benchloom._store import run_paths
from benchloom._store.schema import SCHEMAS
from benchloom._store.writer import RunWriter, storing


class TrialWriter:
    """Writes one trial. `row` has the columns of `trials` that are known so far, and records add to it."""

    def __init__(self, run: RunWriter, **row: Any) -> None:
        self._run, self.id = run, row.get("trial_id") or secrets.token_hex(8)
        self.row: dict[str, Any] = {"trial_id": self.id, "repeat": 0, "attempt": 0, "started_at": datetime.now(UTC)}
        self.row |= {"params": {}, "details": {}, "inputs": {}} | row
        self.flags: set[str] = set()
        self._start = self._flushed = time.monotonic()
        self._pending: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._parts: list[tuple[str, str]] = []  # The table and the name of each file.

    def begin(self) -> None:
        """Write a draft of the trial's row. If this process dies, a resume turns the draft into the row."""
        self._write_row(Outcome("cancelled", "The run's process died during this trial."), into=run_paths.UNFINISHED)

    def add(self, topic: str, values: dict[str, Any], *, rank: int, node: str) -> None:
        """Keep a record for writing, if its topic is one that is stored."""
        if topic in SCHEMAS:
            self._pending[topic].append({**values, "trial_id": self.id, "rank": rank, "node": node})
        elif topic == "flag":
            self.flags.add(values["name"])
        elif topic in ("details", "versions"):
            self.row[topic] = self.row.get(topic, {}) | values

    def flush_if_due(self, least_seconds: float = 1) -> None:
        """Write often at first, then more rarely, so that a long trial does not leave thousands of files."""
        now = time.monotonic()
        crowded = sum(map(len, self._pending.values())) >= 100_000
        if crowded or now - self._flushed >= min(max(least_seconds, (now - self._start) / 5), 60):
            self._flush()

    def finish(self, outcome: Outcome) -> None:
        """Write the remaining rows, and then the trial's own.

        A reader that sees the trial therefore sees all its rows.
        """
        self._flush()
        self.row.setdefault("ended_at", datetime.now(UTC))
        self._write_row(outcome)
        with storing(self._run.folder):
            run_paths.table_file(self._run.folder, run_paths.UNFINISHED, self.id).unlink(missing_ok=True)

    def discard(self) -> None:
        """Remove all that was written of an unfinished trial."""
        with storing(self._run.folder):
            for table, name in (*self._parts, (run_paths.UNFINISHED, self.id)):
                run_paths.table_file(self._run.folder, table, name).unlink(missing_ok=True)

    def _write_row(self, outcome: Outcome, into: str | None = None) -> None:
        self._run.write("trials", self.id, [self.row | outcome._asdict() | {"flags": sorted(self.flags)}], into=into)

    def _flush(self) -> None:
        while self._pending:
            table, rows = self._pending.popitem()
            self._parts.append((table, name := f"{self.id}-{len(self._parts) + 1:05d}"))
            self._run.write(table, name, rows)
        self._flushed = time.monotonic()
