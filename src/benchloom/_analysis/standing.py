"""What every ranking shares: its cases, and the rule by which the first one wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchloom._analysis.sorting import in_order
from benchloom._analysis.stored import Placed
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._core.case_key import CaseKey
from benchloom._core.units import cost, quantity, ratio

DOES_NOT_FIT = "does not fit"

Leads = Mapping[CaseKey, VerdictRow]  # Each rival against the first case.


@dataclass(frozen=True)
class RankedCase(Placed):
    rank: int | None
    status: str | None  # Why it has no rank.
    epoch_seconds: float | None
    epoch_cost: float | None
    epoch_data: str

    @property
    def order(self) -> list[Any]:
        return in_order(self.place, self.rank is None, self.rank, self.status, self.axes)

    @property
    def title(self) -> str:
        return self.case or self.step

    @property
    def cannot_run(self) -> bool:
        return self.status in (DOES_NOT_FIT, "unsupported")

    @property
    def epoch(self) -> str:
        takes = f"takes {quantity(self.epoch_seconds, 's')}"
        if self.epoch_cost is None:
            return f"{takes}. Set price_per_gpu_hour to get its cost."
        return f"{takes} and costs {cost(self.epoch_cost)}."


class Outcome(NamedTuple):
    """Of one contest. `winners` has the first case, and then those that it has not beaten."""

    winners: list[CaseKey]
    sentences: list[str]


class Merit(NamedTuple):
    """How to word what the first case is best at."""

    best: str
    lead: str


def standing(best: RankedCase, rivals: Sequence[RankedCase], leads: Leads, title: str, merit: Merit) -> Outcome:
    """The first case wins only if every other one has the verdict `slower` against it."""
    verdicts = {key: lead.verdict for key, lead in leads.items()}
    unbeaten = [case for case in rivals if verdicts.get(case.case_key) != "slower"]
    if not unbeaten:
        sentence = f"{title} is {best.title}. It is {_lead(rivals[0], leads, merit)}."
    elif unsure := [case for case in unbeaten if verdicts.get(case.case_key) != "same"]:
        lead = f" {best.title} measured {_lead(unsure[0], leads, merit)}." if unsure[0].case_key in leads else ""
        sentence = f"Could not tell which case {merit.best}.{lead} Raise repeats."
    else:
        sentence = f"There is no single winner, as {best.title} ties with {' and '.join(c.title for c in unbeaten)}."
    return Outcome([case.case_key for case in (best, *unbeaten)], [sentence])


def _lead(rival: RankedCase, leads: Leads, merit: Merit) -> str:
    lead, ends = leads[rival.case_key], "one repeat, so no interval"
    if lead.ci_low is not None:
        ends = f"{lead.interval_name}: {lead.interval}"
    return f"{ratio(lead.ratio)} times {merit.lead} {rival.title} ({ends})"
