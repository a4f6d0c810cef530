"""Ranks the cases of a train step with `must_fit: false` by the time of an epoch, and says which to choose."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.stored import Placed
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._core.case_key import CaseKey
from benchloom._core.summary_table import SummaryTable
from benchloom._core.units import cost, quantity, ratio
from benchloom._store.typed import fetch

TABLE = SummaryTable(
    columns={
        "batch_size": "batch size",
        "tokens_per_second": "speed",
        "peak_memory_bytes": "peak memory",
        "epoch_cost": "epoch cost",
    },
    primary="epoch_seconds",
    view="_ranking",
    warns=True,
)
_DOES_NOT_FIT, _MOST_PLACES = "does not fit", 4
# With the first case as their baseline, the ratio of each other case's time is the first one's lead over it.
# The run's own pairs stay, so that a lead must clear the same bar as the run's verdicts.
_LEADS = """
    with all_pairs as (
        from _pairs
        union all by name
        select run_id, other.case_key, run_id as baseline_run_id, best.case_key as baseline_key, true as is_extra
        from _ranking as other join _ranking as best using (run_id, step)
        where (best.place, best.case_key) = (1, _case_key(best.case_id, other.node, other.device)) and other.place > 1
    )
    from _verdicts('all_pairs') where is_extra and metric = 'epoch_seconds'
"""

_CASES = "select * rename (place as rank) from _ranking"


@dataclass(frozen=True)
class _Case(Placed):
    rank: int | None
    status: str | None  # Why it has no rank.
    epoch_seconds: float | None
    epoch_cost: float | None
    epoch_data: str


_Leads = Mapping[CaseKey, VerdictRow]  # Each rival against the first case.


class Ranking(NamedTuple):
    statuses: dict[CaseKey, str | None]  # Of every case, from the winner on.
    sentences: list[str]


def rankings(connection: DuckDBPyConnection) -> dict[str, Ranking]:
    """Return each ranked step's ranking, by its name."""
    cases = fetch(connection, _Case, _CASES)
    cases.sort(key=lambda case: in_order(case.place, case.rank is None, case.rank, case.status, case.axes))
    has_rivals = any(case.rank == 2 for case in cases)
    leads = {lead.case_key: lead for lead in fetch(connection, VerdictRow, _LEADS)} if has_rivals else {}
    return {step[0].step: _ranking(step, leads) for step in grouped(cases, lambda case: case.step)}


def _ranking(cases: list[_Case], leads: _Leads) -> Ranking:
    contests, sentences = grouped(cases, lambda case: case.place), []
    for rivals in contests[:_MOST_PLACES]:
        sentences += [f"On {rivals[0].place}:"] * bool(rivals[0].place) + list(_sentences(rivals, leads))
    if contests[_MOST_PLACES:]:
        sentences.append(f"These are the first {_MOST_PLACES} of {len(contests):,} placements.")
    return Ranking({case.case_key: case.status for case in cases}, sentences)


def _sentences(cases: list[_Case], leads: _Leads) -> Iterator[str]:
    best, *others = cases
    if best.rank is None:
        nothing_fits = all(case.status == _DOES_NOT_FIT for case in cases)
        yield "No case fits in memory." if nothing_fits else "There is no winner, as no case gave the time of an epoch."
        return
    rivals = [case for case in others if case.rank]
    is_whole = all(case.rank or case.status in (_DOES_NOT_FIT, "unsupported") for case in others)
    if rivals:
        yield _standing(best, rivals, leads, "The winner" if is_whole else "Of the cases with a result, the winner")
        if best.epoch_data != rivals[0].epoch_data:
            yield "Their epochs hold different data, so that ratio is not one of speed alone. Compare their tokens/s."
    elif all(case.status == _DOES_NOT_FIT for case in others):
        yield f"{_name(best)} is the only case that fits." if others else f"{_name(best)} fits."
    else:
        yield f"There is no winner, as only {_name(best)} gave the time of an epoch."
    takes = f"With {_name(best)}, an epoch takes {quantity(best.epoch_seconds, 's')}"
    if best.epoch_cost is None:
        yield f"{takes}. Set price_per_gpu_hour to get its cost."
    else:
        yield f"{takes} and costs {cost(best.epoch_cost)}."


def _standing(best: _Case, rivals: list[_Case], leads: _Leads, title: str) -> str:
    """The first case wins only if every other one has the verdict `slower` against it."""
    verdicts = {key: lead.verdict for key, lead in leads.items()}
    unbeaten = [case for case in rivals if verdicts.get(case.case_key) != "slower"]
    if not unbeaten:
        return f"{title} is {_name(best)}. It is {_lead(rivals[0], leads)}."
    if unsure := [case for case in unbeaten if verdicts.get(case.case_key) != "same"]:
        lead = f" {_name(best)} measured {_lead(unsure[0], leads)}." if unsure[0].case_key in leads else ""
        return f"Could not tell which case is fastest.{lead} Raise repeats."
    return f"There is no single winner, as {_name(best)} ties with {' and '.join(map(_name, unbeaten))}."


def _lead(rival: _Case, leads: _Leads) -> str:
    lead, ends = leads[rival.case_key], "one repeat, so no interval"
    if lead.ci_low is not None:
        ends = f"{lead.interval_name}: {lead.interval}"
    return f"{ratio(lead.ratio)} times as fast as {_name(rival)} ({ends})"


def _name(case: _Case) -> str:
    return case.case or case.step
