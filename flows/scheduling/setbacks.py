"""What a run has learnt about its cases: which must run alone, and which must keep to their `iterations`."""

from collections.abc import Iterable

from benchloom._campaign.cases import Case
from benchloom._campaign.lockstep import obstacle
from benchloom._core.crowding import may_be_crowding
from benchloom._core.records import Outcome, Setback
from benchloom._runs.progress import log
from benchloom._runs.trial import TrialRecorder
from benchloom.tasks.worker.lockstep.protocol import NO_ROOM

_OPEN_SECONDS = 1
_KILLED_BY_RAY = "running low on memory"


class Setbacks:
    def __init__(self) -> None:
        self.tried: set[str] = set()  # The cases that have passed in lockstep, and time nothing while they set up.
        self._alone: dict[str, str] = {}  # By case.
        self._fixed: dict[str, str] = {}  # By step, so that all its cases make the same number of calls.

    def why_alone(self, case: Case) -> str | None:
        return obstacle(case) or self._alone.get(case.id)

    def why_fixed(self, case: Case) -> str | None:
        return self._fixed.get(case.step)

    def least_seconds(self, case: Case) -> float:
        """How long each series is measured for, if that is longer than its `iterations` take."""
        return _OPEN_SECONDS if case.has_open_length and case.step not in self._fixed else 0

    def learn(self, setback: Setback, cases: Iterable[Case]) -> None:
        cases = list(cases)
        if setback.of == "length":
            self._fixed[cases[0].step] = setback.reason
            log.info("%s starts again with a fixed number of calls, as %s.", cases[0].step, setback.reason)
        else:
            self._alone |= dict.fromkeys((case.id for case in cases), setback.reason)
            name = cases[0].label if len(cases) == 1 else cases[0].step
            log.info("%s starts again without lockstep, as %s.", name, setback.reason)


def setback_of(recorder: TrialRecorder, outcome: Outcome) -> Setback | None:
    """The setback that its rank has reported, or that it could not report because it was stopped."""
    said = recorder.ranks[0]
    if outcome.status == "timeout" and said.made_further_calls and not said.is_profiling:
        return Setback("length", "further calls took too long")
    return recorder.setback


def crowding(outcome: Outcome, *, saw_oom_kill: bool) -> Setback | None:
    """The setback, if a trial may have failed only because the others were alive too."""
    headline = (outcome.error or "").partition("\n")[0]
    if outcome.status not in ("failed", "unsupported"):
        return None
    if saw_oom_kill or _KILLED_BY_RAY in (outcome.error or ""):
        return Setback("lockstep", NO_ROOM)
    if may_be_crowding(headline):
        return Setback("lockstep", f"it failed beside the others ({headline.rstrip('.')})")
    return None
