"""What a run says while it goes, as log records. The command line draws them, and the flow hands them to Prefect."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchloom._campaign.plan import Plan, PlannedTrial
from benchloom._core.masking import masked_text
from benchloom._core.records import Outcome
from benchloom._core.rows import Stage

log = logging.getLogger("benchloom.progress")


@dataclass(frozen=True)
class Progress:
    """The `progress` attribute of a log record, from which the command line draws its bars."""

    step: str
    trials: int | None = None
    finished: bool = False
    activity: str = ""
    stage: Stage | None = None


@contextmanager
def handled_by(handler: logging.Handler) -> Iterator[None]:
    """Send all that Benchloom logs during the block to `handler`."""
    logger = logging.getLogger("benchloom")
    logger.setLevel(logging.DEBUG)
    logger.propagate = False  # Prefect gives the root logger a console, which would repeat each line.
    handler.addFilter(_mask)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()


def _mask(record: logging.LogRecord) -> bool:
    record.msg, record.args = masked_text(record.getMessage()), None
    return True


def planned(plan: Plan) -> None:
    for step in plan.steps:
        log.debug("%s is planned", step.name, extra={"progress": Progress(step.name, trials=len(step.trials))})


def extended(step: str, trials: int) -> None:
    log.info("%s is not settled yet, and gets %d more trials", step, trials, extra={"progress": Progress(step, trials)})


def active(trial: PlannedTrial, activity: str) -> None:
    progress = Progress(trial.case.step, activity=f"{trial.label.removeprefix(trial.case.step).strip()} {activity}")
    log.info("%s: %s", trial.label, activity, extra={"progress": progress})


def noted(trial: PlannedTrial, text: str) -> None:
    """Log a note about a trial. Unlike an activity, a note stays on the terminal, above the bars."""
    log.info("%s:%s%s", trial.label, "\n" if "\n" in text else " ", text)


def advanced(trial: PlannedTrial, stage: Stage) -> None:
    log.debug("%s: %s", trial.label, stage, extra={"progress": Progress(trial.case.step, stage=stage)})


def retried(trial: PlannedTrial, outcome: Outcome) -> None:
    log.warning("%s: %s: %s\nTrying it again.", trial.label, *outcome)


def finished(trial: PlannedTrial, outcome: Outcome) -> None:
    level = logging.INFO if outcome.status == "ok" else logging.WARNING
    text = ": ".join(filter(None, outcome))
    log.log(level, "%s: %s", trial.label, text, extra={"progress": Progress(trial.case.step, finished=True)})
