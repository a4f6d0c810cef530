"""What a comparison says of one figure, or of a case that has none."""

from typing import Any, NamedTuple

from benchloom._analysis.document import Tone
from benchloom._analysis.verdicts.cases import StoredCase
from benchloom._campaign.cases import describe_params
from benchloom._core.case_key import CaseKey
from benchloom._core.units import ratio
from benchloom._store.typed import JsonObject

TONES: dict[str, Tone] = {
    "slower": "bad",
    "worse": "bad",
    "faster": "good",
    "better": "good",
    "changed": "warn",
    "incomparable": "warn",
}
_LEVEL = 0.05
_OF_A_SCORE = {"faster": "better", "slower": "worse"}


class VerdictRow(NamedTuple):
    """A row of the `verdicts` view."""

    step: str
    params: JsonObject
    node: str | None
    device: str | None
    series: str
    metric: str
    unit: str | None
    better: str | None
    baseline_value: float
    value: float
    ratio: float | None
    ci_low: float | None
    ci_high: float | None
    verdict: str | None
    regression: bool
    by_product: bool
    p_value: float | None
    corrected_p_value: float | None
    baseline_repeats: int
    repeats: int
    repeats_needed: int | None
    changes: str | None
    case_id: str
    baseline_case_id: str
    baseline_params: JsonObject
    saw_different_samples: bool
    case_key: CaseKey
    is_sequential: bool
    is_speed: bool
    machine_ratio: float | None  # Between two runs, how many times as long the machine alone makes the work take.
    machine_explains: bool

    @property
    def interval(self) -> str:
        return " to ".join(ratio(end) for end in (self.ci_low, self.ci_high) if end is not None)

    @property
    def word(self) -> str:
        """The verdict as a person would say it: a score is not slower, but worse."""
        if self.verdict is None:
            return "no verdict" if self.p_value is None else "changed"
        return self.verdict if self.is_speed else _OF_A_SCORE.get(self.verdict, self.verdict)

    @property
    def interval_name(self) -> str:
        """A sequence keeps its 95% over all repeats together. For any one, it is as wide as a 99% interval."""
        return "95% sequential interval" if self.is_sequential else "95% interval"

    @property
    def is_unsettled(self) -> bool:
        """Whether a check should have an answer for this figure, and has none."""
        if self.by_product or not self.better or self.saw_different_samples:
            return False
        return self.verdict in (None, "inconclusive")

    @property
    def may_be_chance(self) -> bool:
        """Whether a difference would count on its own, and does not among so many figures."""
        return self.verdict == "inconclusive" and (self.p_value or 0) <= _LEVEL < (self.corrected_p_value or 0)

    @property
    def differing(self) -> dict[str, Any]:
        """The baseline's values of the axes in which it differs."""
        return {axis: value for axis, value in self.baseline_params.items() if self.params.get(axis) != value}

    @property
    def note(self) -> str:
        if self.regression:  # Along other axes, a matrix is expected to have slower cases.
            return "regression" if self.differing.keys() <= {"revision"} else ""
        if self.machine_explains and (times := self.machine_ratio):
            return f"machine {max(times, 1 / times) - 1:.0%} {'slower' if times > 1 else 'faster'}"
        if self.may_be_chance:
            return "could be chance"
        if self.repeats_needed:
            return f"needs about {self.repeats_needed:,} repeats"
        if self.saw_different_samples and not self.changes:
            return "saw different samples"
        if self.word == "no verdict":
            return "one repeat" if min(self.repeats, self.baseline_repeats) == 1 else "too few repeats"
        return self.changes or ("no better direction" if self.word == "changed" else "")


class Lost(NamedTuple):
    """A case, or one benchmark of a suite, that has no verdict because it or its baseline failed or is missing."""

    case_key: CaseKey
    step: str
    case: str
    reason: str
    benchmark: str | None = None

    @property
    def worded(self) -> str:
        return f"{self.benchmark}: {self.reason}" if self.benchmark else self.reason


def case_of(row: VerdictRow | StoredCase) -> str:
    return " ".join(filter(None, [describe_params(row.params), row.node, row.device]))
