"""Ranks the cases of a train step with `must_fit: false` by the time of an epoch, and says which to choose."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace

from duckdb import DuckDBPyConnection

from benchloom._analysis.report.reading import grouped, rows
from benchloom._analysis.sorting import in_order
from benchloom._core.units import cost, quantity, ratio

_DOES_NOT_FIT, _MOST_PLACES = "does not fit", 4
# With the first case as their baseline, the ratio of each other case's time is the first one's lead over it.
# The run's own pairs stay, so that a lead must clear the same bar as the run's verdicts.
_LEADS = """
    with ranked as (select *, _case_key(case_id, node, device) as case_key from _ranking),
    with_rivals as (
        from _pairs
        union all by name
        select run_id, other.case_key, run_id as baseline_run_id, best.case_key as baseline_key, true as is_extra
        from ranked as other join ranked as best using (run_id, step)
        where (best.place, best.case_key) = (1, _case_key(best.case_id, other.node, other.device)) and other.place > 1
    )
    from _verdicts('with_rivals') where is_extra and metric = 'epoch_seconds'
"""

Key = tuple[str, str | None, str | None]  # A case, its node and its device.


@dataclass(frozen=True)
class Ranking:
    order: dict[Key, int]
    statuses: dict[Key, str | None]  # Why a case has no place.
    sentences: list[str]


def rankings(connection: DuckDBPyConnection) -> dict[str, Ranking]:
    """Return each ranked step's ranking, by its name."""
    cases = sorted(rows(connection, "from _ranking"), key=_order)
    has_rivals = any(case.place == 2 for case in cases)
    leads = {_key(lead): lead for lead in rows(connection, _LEADS)} if has_rivals else {}
    for case in cases:
        case.lead = leads.get(_key(case))
    return {step[0].step: _ranking(step) for step in grouped(cases, "step")}


def _key(row: SimpleNamespace) -> Key:
    return row.case_id, row.node, row.device


def _order(case: SimpleNamespace) -> list[tuple[int, object]]:
    return in_order(case.node, case.device, case.place is None, case.place, case.status, json.loads(case.params))


def _ranking(cases: list[SimpleNamespace]) -> Ranking:
    contests, sentences = grouped(cases, "node", "device"), []
    for rivals in contests[:_MOST_PLACES]:
        where = " ".join(filter(None, [rivals[0].node, rivals[0].device]))
        sentences += [f"On {where}:"] * bool(where) + list(_sentences(rivals))
    if contests[_MOST_PLACES:]:
        sentences.append(f"These are the first {_MOST_PLACES} of {len(contests):,} placements.")
    order = {_key(case): index for index, case in enumerate(cases)}
    return Ranking(order, {_key(case): case.status for case in cases}, sentences)


def _sentences(cases: list[SimpleNamespace]) -> Iterator[str]:
    best, *others = cases
    if best.place is None:
        nothing_fits = all(case.status == _DOES_NOT_FIT for case in cases)
        yield "No case fits in memory." if nothing_fits else "There is no winner, as no case gave the time of an epoch."
        return
    rivals = [case for case in others if case.place]
    is_whole = all(case.place or case.status in (_DOES_NOT_FIT, "unsupported") for case in others)
    if rivals:
        yield _standing(best, rivals, "The winner" if is_whole else "Of the cases with a result, the winner")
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


def _standing(best: SimpleNamespace, rivals: list[SimpleNamespace], title: str) -> str:
    """The first case wins only if every other one has the verdict `slower` against it."""
    unbeaten = [case for case in rivals if not case.lead or case.lead.verdict != "slower"]
    if not unbeaten:
        return f"{title} is {_name(best)}. It is {_lead(rivals[0])}."
    if unsure := [case for case in unbeaten if not case.lead or case.lead.verdict != "same"]:
        lead = f" {_name(best)} measured {_lead(unsure[0])}." if unsure[0].lead else ""
        return f"Could not tell which case is fastest.{lead} Raise repeats."
    return f"There is no single winner, as {_name(best)} ties with {' and '.join(map(_name, unbeaten))}."


def _lead(rival: SimpleNamespace) -> str:
    lead = rival.lead
    ends = "one repeat, so no interval"
    if lead.ci_low is not None:
        ends = f"95% interval: {ratio(lead.ci_low)} to {ratio(lead.ci_high)}"
    return f"{ratio(lead.ratio)} times as fast as {_name(rival)} ({ends})"


def _name(case: SimpleNamespace) -> str:
    return str(case.case or case.step)
