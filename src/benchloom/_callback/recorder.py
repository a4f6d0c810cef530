"""Stores one call of `Trainer.train` as a run of one `train` trial."""

import atexit
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch

from benchloom._campaign.branch import branch_at
from benchloom._campaign.cases import case_id
from benchloom._campaign.repository import version_at
from benchloom._core.records import Outcome, Reporter
from benchloom._core.rows import Iteration
from benchloom._core.step import Step
from benchloom._runs.ending import running
from benchloom._store.lock import writing
from benchloom._store.trial import TrialWriter
from benchloom._store.writer import RunWriter, check_writable, new_run_folder
from benchloom.tasks.hardware.device import describe
from benchloom.tasks.hardware.info import system_info
from benchloom.tasks.models.meter import as_metrics


class TrainerSettings(Step):
    """The Trainer's settings, under the names that the `train` kind has for them."""

    _traits: ClassVar[dict[str, Any]] = {"trains": True}

    model: str
    batch_size: int
    gradient_accumulation: int
    precision: str
    compile: bool
    warmup: int
    resumed_at_step: int


def describe_rank(device: torch.device) -> dict[str, Any]:
    names = describe(device) if device.type in ("cpu", "cuda") else {"device": str(device)}
    return {"pid": os.getpid(), "info": system_info(), **names}


class Recorder:
    """Lives on rank 0, which is handed every rank's rows."""

    def __init__(
        self, results: Path, name: str, tags: Mapping[str, str], settings: TrainerSettings, ranks: list[dict[str, Any]]
    ) -> None:
        check_writable(results)
        version = version_at(Path.cwd())._asdict()
        run = RunWriter(new_run_folder(results), tags, campaign=name, git_branch=branch_at(Path.cwd()), **version)
        nodes = {
            rank["info"]["host"]: rank["info"] | {"git_commit": run.row["git_commit"], "labels": {}} for rank in ranks
        }
        self._stack, self._outcome = ExitStack(), Outcome("failed", "Training stopped before its end.")
        self._stack.enter_context(writing(run.folder))
        self._stack.enter_context(running(run, nodes, lambda: self._outcome.status != "ok"))
        described = {"config": settings.model_dump(), "traits": settings.traits(), **version}
        self._writer = TrialWriter(run, case_id=case_id(name, {}), step=name, kind="train", **described)
        self._reporters = []
        for rank, facts in enumerate(ranks):
            report = partial(self._writer.add, rank=rank, node=facts["info"]["host"])
            report("ranks", facts)
            self._reporters.append(Reporter(report))
        atexit.register(self.close)  # The Trainer tells its callbacks of no exception.

    def add(self, ranks: Sequence[Iteration]) -> None:
        for reporter, row in zip(self._reporters, ranks, strict=True):
            reporter.add([row])
        self._writer.flush_if_due()

    def finish(self, figures: Mapping[str, float]) -> None:
        self._reporters[0].add(as_metrics(figures))
        self._outcome = Outcome("ok")
        self.close()

    def fail(self, error: str) -> None:
        """Set the error with which `close` stores the trial."""
        self._outcome = Outcome("failed", error)

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._stack:
            self._writer.finish(self._outcome)
