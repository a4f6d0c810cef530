"""Ranks the cases of a train step, and says which to choose.

With `held_out` they are ranked by the way to a loss. Otherwise, with `must_fit: false`, by the time of an epoch.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from duckdb import DuckDBPyConnection

from benchloom._analysis import time_to_loss
from benchloom._analysis.sorting import grouped
from benchloom._analysis.standing import DOES_NOT_FIT, Leads, Merit, Outcome, RankedCase, standing
from benchloom._analysis.stored import Figure
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._core.case_key import CaseKey
from benchloom._core.summary_table import SummaryTable
from benchloom._store.typed import fetch

_TABLE = SummaryTable(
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
_MOST_PLACES = 4
_SPEED = Merit("is fastest", "as fast as")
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

_Case = TypeVar("_Case", bound=RankedCase)


class Ranking(NamedTuple):
    statuses: dict[CaseKey, str | None]  # Of every case, from the winner on.
    winners: list[CaseKey]  # The first case, and then those that it has not beaten. Empty if none can be chosen.
    sentences: list[str]
    table: SummaryTable
    figures: list[Figure]  # Those of its table that `summary` does not have.
    trained: set[CaseKey]  # These cases have figures to show, even if they have no rank.


def rankings(connection: DuckDBPyConnection) -> dict[str, Ranking]:
    """Return each ranked step's ranking, by its name."""
    by_loss = dict(_by_loss(connection)) if time_to_loss.has_held_out_losses(connection) else {}
    cases = [case for case in fetch(connection, RankedCase, _CASES) if case.step not in by_loss]
    has_rivals = any(case.rank == 2 for case in cases)
    leads = {lead.case_key: lead for lead in fetch(connection, VerdictRow, _LEADS)} if has_rivals else {}
    return by_loss | {step[0].step: _ranking(step, leads, _by_epoch) for step in _steps(cases)}


def _by_loss(connection: DuckDBPyConnection) -> Iterator[tuple[str, Ranking]]:
    cases, leads = time_to_loss.read_racers(connection)
    for step in _steps(cases):
        figures, trained = [case.figure for case in step if case.rank], {case.case_key for case in step if case.contest}
        ranking = _ranking(step, leads, time_to_loss.by_loss)
        yield step[0].step, ranking._replace(table=time_to_loss.TABLE, figures=figures, trained=trained)


def _steps(cases: list[_Case]) -> list[list[_Case]]:
    return grouped(sorted(cases, key=lambda case: case.order), lambda case: case.step)


def _ranking(cases: list[_Case], leads: Leads, judge: Callable[[list[_Case], Leads], Outcome]) -> Ranking:
    places, sentences, winners = grouped(cases, lambda case: case.place), [], list[CaseKey]()
    for rivals in places[:_MOST_PLACES]:
        winners, said = judge(rivals, leads)
        sentences += [f"On {rivals[0].place}:"] * bool(rivals[0].place) + said
    if places[_MOST_PLACES:]:
        sentences.append(f"These are the first {_MOST_PLACES} of {len(places):,} placements.")
    statuses = {case.case_key: case.status for case in cases}
    return Ranking(statuses, [] if places[1:] else winners, sentences, _TABLE, [], set())


def _by_epoch(cases: list[RankedCase], leads: Leads) -> Outcome:
    best, *others = cases
    if best.rank is None:
        if all(case.status == DOES_NOT_FIT for case in cases):
            return Outcome([], ["No case fits in memory."])
        return Outcome([], ["There is no winner, as no case gave the time of an epoch."])
    if rivals := [case for case in others if case.rank]:
        is_whole = all(case.rank or case.cannot_run for case in others)
        title = "The winner" if is_whole else "Of the cases with a result, the winner"
        winners, said = standing(best, rivals, leads, title, _SPEED)
        if best.epoch_data != rivals[0].epoch_data:
            said += [
                "Their epochs hold different data, so that ratio is not one of speed alone. Compare their tokens/s."
            ]
    elif all(case.status == DOES_NOT_FIT for case in others):
        winners, said = [best.case_key], [f"{best.title} {'is the only case that fits' if others else 'fits'}."]
    else:
        winners, said = [], [f"There is no winner, as only {best.title} gave the time of an epoch."]
    return Outcome(winners, [*said, f"With {best.title}, an epoch {best.epoch}"])
