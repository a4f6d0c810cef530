"""What the SQL says of a pair of profiles."""

from dataclasses import dataclass, field
from typing import NamedTuple

from benchloom._analysis.profiles.cases import Pair


class ProfileRow(NamedTuple):
    """An operator or function. Its interval is that of `difference`, which for a single case is all its time."""

    name: str
    seconds: float
    baseline_seconds: float | None
    difference: float
    ci_low: float | None
    ci_high: float | None
    share: float | None
    change: str | None
    clock: str
    category: str | None
    file: str | None
    line: int | None
    calls: float | None
    baseline_calls: float | None
    callers: list[str]
    callees: list[str]
    added: list[str]
    removed: list[str]


class Totals(NamedTuple):
    repeats: int
    baseline_repeats: int
    is_paired: bool
    timed_seconds: float | None
    timed_baseline_seconds: float | None
    is_timed_sure: bool
    host_seconds: float | None  # Of a profiled iteration.
    device_seconds: float | None
    device_baseline_seconds: float | None
    is_of_device: bool  # Whether the shares are of the device's difference, and not of the timed one.
    common_factor: float | None
    unexplained_share: float | None
    leading_clock: str


class Flame(NamedTuple):
    """A place in the tree of calls. Its times include those of its callees."""

    clock: str
    id: int
    parent: int | None
    depth: int
    name: str
    file: str | None
    line: int | None
    width: float
    seconds: float
    baseline_seconds: float
    named_difference: float


@dataclass(frozen=True)
class ExplainedPair:
    pair: Pair
    totals: Totals
    rows: list[ProfileRow]  # All of them, with the main cause first.
    flames: list[Flame]

    @property
    def findings(self) -> list[ProfileRow]:
        """The rows that changed, or for a single case all rows."""
        return [row for row in self.rows if row.change or not self.pair.baseline]


@dataclass(frozen=True)
class Explanation:
    pairs: list[ExplainedPair] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # By case, why it may have no profile.
    command: str = ""  # The one that prints it.
