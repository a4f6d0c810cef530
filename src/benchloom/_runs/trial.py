"""Follows one planned trial. Every record of its ranks comes here, wherever they run."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchloom._campaign.plan import PlannedTrial
from benchloom._core.errors import shortened
from benchloom._core.guard.guard import DETAIL
from benchloom._core.masking import masked_text
from benchloom._core.records import NO_PROFILE, Outcome, Setback
from benchloom._core.rows import Benchmark, Stage
from benchloom._core.step import Step
from benchloom._runs import progress
from benchloom._runs.run import Run
from benchloom._store.log import Log
from benchloom._store.run_paths import output_folder, profile_folder
from benchloom._store.trial import TrialWriter
from benchloom._store.writer import storing

_NOTHING = "The benchmark measured nothing. It must yield a Metric, or an Iteration past warm-up."


def files_folder(run: Run, trial: PlannedTrial) -> Path | None:
    """Where the files that a trial leaves are kept, if it leaves any."""
    case = trial.case
    if case.config.is_profiled and not case.config.has_output:
        where = f"-{trial.location.node}-{trial.location.gpu or 0}" if trial.location else ""
        return profile_folder(run.folder, f"{case.step}-{case.id}-{trial.repeat}{where}")
    return output_folder(run.folder, case.step, case.id) if case.config.has_output and trial.repeat == 0 else None


@dataclass
class RankState:
    """What a rank has said of itself."""

    rendezvous: str | None = None
    started: bool = False
    used_seconds: float = 0  # Of its timeout, when it last stopped or went on.
    took_turns: bool = False
    times_set_up: bool = False  # It has reported a time from before its first turn.
    made_further_calls: bool = False  # More than its `warmup` and `iterations` give.
    further_calls_since: float | None = None  # While a series makes them.
    is_profiling: bool = False  # It has reported all its figures.
    series: str | None = None  # Of its latest iteration.
    joining_since: float | None = None  # While it connects to the other ranks.
    end: dict[str, Any] = field(default_factory=dict)


class TrialRecorder:
    def __init__(self, run: Run, trial: PlannedTrial, config: Step) -> None:
        case, location = trial.case, trial.location
        self.writer = TrialWriter(
            run,
            case_id=case.id,
            baseline_case_id=case.baseline,
            step=case.step,
            kind=case.kind,
            params=case.params,
            config=config.model_dump(mode="json"),
            traits=config.traits() | ({"is_paired": True} if case.is_paired else {}),
            lockstep=False,
            repeat=trial.repeat,
            attempt=run.next_attempt(trial),
            placed_node=location and location.node,
            placed_device=location and location.device,
            max_repeats=run.max_repeats.get(case.step),
            **run.versions.get(case.id, run.version)._asdict(),
        )
        self.log = Log(run.folder, f"{case.step}-{self.writer.id}")
        self.ranks: dict[int, RankState] = defaultdict(RankState)
        self._run, self._trial, self._has_ranks = run, trial, config.nodes * (config.ranks or 1) > 1
        self.setback: Setback | None = None
        self._measured = False
        self._strayed: str | None = None  # The error, if another version of its revision's files was read.
        self._iterations: dict[str, Counter[tuple[int, bool]]] = defaultdict(Counter)  # By series, rank and warm-up.

    def begin(self, nodes: str) -> None:
        self._note(f"{self._trial.label}, attempt {self.writer.row['attempt']}, on {nodes}")
        self.writer.begin()
        for series in self._trial.case.removed_benchmarks():
            self.writer.add("benchmarks", vars(Benchmark(series, "removed")), rank=0, node=nodes)

    def add(self, topic: str, values: dict[str, Any], *, rank: int, node: str) -> None:
        state = self.ranks[rank]
        # A sample from outside the rank does not know its series.
        self.writer.add(
            topic, {"series": state.series} | values if topic == "telemetry" else values, rank=rank, node=node
        )
        match topic:
            case "iterations":
                state.series = values["series"]
                self._measured |= not values["warmup"]
                self._iterations[values["series"]][rank, values["warmup"]] += 1
            case "requests":
                self._measured |= not values["warmup"]
            case "metrics":
                self._measured = True
            case "rendezvous" | "started" | "turns" | "profiling":
                vars(state).update(values)
            case "further_calls":
                state.made_further_calls = True
                state.further_calls_since = time.monotonic() if values["go_on"] else None
            case "setback":
                self.setback = Setback(**values)
            case "joining" | "joined":
                state.joining_since = time.monotonic() if topic == "joining" else None
            case "end":
                state.end = values
                self._run.had_bad_input |= values["bad_input"]
            case "strayed":
                self._strayed = values["error"]
            case "details" if DETAIL in values:
                self._run.name_borrowed(values[DETAIL]["from_working_tree"])
            case "progress" if rank == 0:
                progress.active(self._trial, ("rank 0: " if self._has_ranks else "") + shortened(values["line"]))
            case "note" if rank == 0:
                progress.noted(self._trial, shortened(values["line"]))
            case "stage" if rank == 0:
                progress.advanced(self._trial, Stage(**values))

    def keep_output(self, folder: Path) -> None:
        inside = folder.is_relative_to(self._run.folder)
        self.writer.row["details"]["output"] = str(folder.relative_to(self._run.folder) if inside else folder)
        progress.log.info("%s: its output is in %s", self._trial.label, folder)

    def ran_alone(self, reason: str) -> None:
        self.writer.row["details"]["ran_alone"] = reason

    def discard(self) -> None:
        """Leave nothing of a trial that starts again."""
        self.writer.discard()
        with storing(self._run.folder):
            self.log.path.unlink(missing_ok=True)

    def finish(self, outcome: Outcome) -> Outcome:
        """Store the trial's row, and return the outcome that was stored."""
        if outcome.status in ("failed", "timeout") and self._has_all_figures():
            self.writer.row["details"][NO_PROFILE] = f"The profiled pass did not end. {outcome.error}"
            outcome = Outcome("ok")
        if reason := self.writer.row["details"].get(NO_PROFILE):
            progress.log.warning("%s has no profile. %s", self._trial.label, shortened(masked_text(reason)))
        if outcome.status == "ok" and not self._measured:
            outcome = Outcome("failed", _NOTHING)
        if outcome.status == "ok" and self._trial.case.guard:
            outcome = self._by_its_reads(outcome)
        if outcome.status == "ok" and self._uneven():
            self.writer.flags.add("uneven-ranks")
        outcome = outcome._replace(error=outcome.error and masked_text(outcome.error))
        error = outcome.error and shortened(outcome.error)
        if error != outcome.error or (outcome.status in ("failed", "timeout") and self.log.written):
            self._note(f"{outcome.status}: {outcome.error}")
            outcome = Outcome(outcome.status, f"{error}\nIts log is {self.log.path}")
        self.writer.finish(outcome)
        self._run.count(self._trial, outcome.status)
        return outcome

    def _has_all_figures(self) -> bool:
        return bool(self.ranks) and all(state.is_profiling for state in self.ranks.values())

    def _by_its_reads(self, outcome: Outcome) -> Outcome:
        """The kernel does not say who read a file. If the case has done without it before, it was another program."""
        if self._strayed and self._trial.case.id not in self._run.kept_to_revision:
            return Outcome("failed", self._strayed)
        self._run.kept_to_revision.add(self._trial.case.id)
        return outcome

    def _note(self, text: str) -> None:
        self.log.note(text)
        self.writer.row["log"] = str(self.log.path.relative_to(self._run.folder))

    def _uneven(self) -> bool:
        """Whether the ranks reported different numbers of iterations.

        Ranks are combined iteration by iteration, so the rate is then too low.
        """
        return any(
            len({(counts[rank, True], counts[rank, False]) for rank, _ in counts}) > 1
            for counts in self._iterations.values()
        )
