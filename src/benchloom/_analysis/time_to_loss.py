"""Words which case of a step with `held_out` reaches the target loss for the least, and how far that was measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection

from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.standing import Leads, Merit, Outcome, RankedCase, standing
from benchloom._analysis.stored import Figure
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._analysis.words import some
from benchloom._core.summary_table import SummaryTable
from benchloom._core.units import cost, counted, interval, number, quantity
from benchloom._store.typed import fetch, fetch_column

TABLE = SummaryTable(
    columns={
        "cost_to_loss": "cost",
        "held_out_loss": "last loss",
        "batch_size": "batch size",
        "tokens_per_second": "speed",
        "peak_memory_bytes": "peak memory",
        "epoch_seconds": "epoch time",
    },
    primary="seconds_to_loss",
    view="_loss_ranking",
    warns=True,
)
_BY_TIME = Merit("reaches the target loss soonest", "as quick to the target loss as")
_BY_COST = Merit("reaches the target loss for the least", "as cheap to the target loss as")
_CLEARLY = 1.01
_HAS_LOSSES = "select exists (from trials where kind = 'train' and json_exists(details, '$.held_out'))"
# The view is slow to plan, and several queries need it.
_CASES = """
    create temp table if not exists _loss_ranking as from memory.main._loss_ranking;
    select * rename (place as rank) from _loss_ranking
"""
# What a case spent depends on its rivals, which set the target, so `_evidence` does not have it. Here it takes that
# view's place, and is judged like any figure.
_LEADS = """
    with _evidence as (
        from main._evidence where false
        union all by name
        select
            run_id, case_key, '' as series, 'spent' as metric, 'lower' as better,
            repeat_numbers, readings, is_sequential,
        from _loss_ranking
    ),
    pairs as (
        from _pairs where false
        union all by name
        select run_id, other.case_key, run_id as baseline_run_id, best.case_key as baseline_key, true as is_extra
        from _loss_ranking as other join _loss_ranking as best using (run_id, contest)
        where best.place = 1 and other.place > 1
    )
    from _verdicts('pairs')
"""


@dataclass(frozen=True)
class Racer(RankedCase):
    """A case with no held-out loss has no `contest`, and None for each figure."""

    contest: str | None
    target_loss: float | None
    is_given: bool
    is_by_cost: bool
    is_cut_short: bool
    spent_per_second: float
    needed: float  # What it spent to reach the target, in money or in time.
    least_spent: float  # The evaluations show only that `needed` lies between these two.
    most_spent: float
    steps_to_loss: float
    seconds_to_loss: float
    seconds_to_loss_low: float | None
    seconds_to_loss_high: float | None
    cost_to_loss: float | None
    cost_to_loss_low: float | None
    cost_to_loss_high: float | None
    repeats: int
    held_out_samples: int
    held_out_targets: int
    starting_loss: float | None  # The lowest of its contest.
    initial_loss: float | None
    final_loss: float
    measured_steps: int
    measured_tokens: int
    measured_epochs: float
    measured_seconds: float

    @property
    def order(self) -> list[Any]:
        """The cases that can be compared stay together."""
        return in_order(self.place, self.contest is None, self.contest) + super().order

    @property
    def figure(self) -> Figure:
        """Its time to the target, for its line of the table."""
        return Figure(
            *(self.step, self.params, self.case_key, self.node, self.device),
            metric="seconds_to_loss",
            value=self.seconds_to_loss,
            unit="s",
            series="",
            better="lower",
            ci_low=self.seconds_to_loss_low,
            ci_high=self.seconds_to_loss_high,
            repeats=self.repeats,
            label="Time to the loss",
            speed_rank=0,
            is_featured=True,
            purpose="speed",
            priority=0,
        )


def has_held_out_losses(connection: DuckDBPyConnection) -> bool:
    return fetch_column(connection, bool, _HAS_LOSSES)[0]


def read_racers(connection: DuckDBPyConnection) -> tuple[list[Racer], Leads]:
    cases = fetch(connection, Racer, _CASES)
    leads = fetch(connection, VerdictRow, _LEADS) if any(case.rank == 2 for case in cases) else []
    return cases, {lead.case_key: lead for lead in leads}


def by_loss(cases: list[Racer], leads: Leads) -> Outcome:
    """Judge the cases of one placement, which are in the order of their ranks."""
    contests = grouped((case for case in cases if case.contest), lambda case: case.contest)
    missing = [case for case in cases if not case.contest]
    if not contests:
        return Outcome([], ["There is no winner, as no case gave a held-out loss."])
    if len(contests) == 1:
        return _contest(contests[0], missing, leads)
    sentences = [
        "There is no single winner, as the cases' held-out tokens differ, and losses can be compared only on the same "
        "tokens. Another tokenizer, other data or another held_out does that."
    ]
    for rivals in contests:
        sentences += [f"For {_names(rivals)}:", *_contest(rivals, missing, leads).sentences]
    return Outcome([], sentences)


def _contest(cases: list[Racer], missing: list[Racer], leads: Leads) -> Outcome:
    """The `missing` cases gave no held-out loss."""
    best, *others = cases
    if best.rank is None:
        return Outcome([], [_why_none(cases), _reach(max(cases, key=lambda case: case.measured_tokens), cases)])
    if best.seconds_to_loss == 0:
        start = f"{best.title} has a held-out loss of {_loss(best.initial_loss)} before any training"
        return Outcome([], [f"There is no winner, as {start}. Set target_loss below that."])
    short = [case for case in others if case.is_cut_short]
    close = [case for case in others if case.rank and _may_be_ahead(case, best)]
    is_whole = all(case.cannot_run for case in missing)
    among = "Of the cases that got there, the" if short else "The" if is_whole else "Of the cases with a result, the"
    if rivals := [case for case in others if case.rank]:
        costs_differ = len({case.spent_per_second for case in cases}) > 1
        winners, sentences = standing(best, rivals, leads, f"{among} winner", _BY_COST if costs_differ else _BY_TIME)
    else:
        winners = [best.case_key]
        sentences = [f"{among} winner is {best.title}, as no other reached the target loss."] * bool(others or missing)
    subject = "It" if sentences and len(winners) == 1 else best.title
    sentences += [f"{subject} {_arrival(best)}", f"Its epoch {best.epoch}"]
    sentences += [*_reservations(best, others, short, close), _target(best), _reach(best, cases)]
    return Outcome(winners + [case.case_key for case in close + short if case.case_key not in winners], sentences)


def _why_none(cases: list[Racer]) -> str:
    if all(case.status == "diverged" for case in cases):
        return "There is no winner, as every case diverged. Lower learning_rate."
    first = cases[0]
    if first.target_loss is None:
        return (
            f"There is no winner, as no case got its held-out loss below the {_loss(first.starting_loss)} of before "
            "training and kept it there. Change learning_rate, or measure more steps."
        )
    lowest = min((case for case in cases if case.status != "diverged"), key=lambda case: case.final_loss)
    return (
        f"There is no winner, as no case reached a held-out loss of {_loss(first.target_loss)}. "
        f"{lowest.title} ended lowest, at {_loss(lowest.final_loss)}. Measure more steps, or raise target_loss."
    )


def _arrival(best: Racer) -> str:
    time, ends = quantity(best.seconds_to_loss, "s"), best.figure.interval
    text = f"reaches a held-out loss of {_loss(best.target_loss)} in {time}"
    text += f" (95% interval: {ends})" if ends else " (one repeat, so no interval)"
    if best.cost_to_loss is None:
        return f"{text}."
    ends = interval(best.cost_to_loss, best.cost_to_loss_low, best.cost_to_loss_high)
    return f"{text}, for {cost(best.cost_to_loss)}{ends and f' ({ends})'}."


def _reservations(best: Racer, others: list[Racer], short: list[Racer], close: list[Racer]) -> Iterator[str]:
    if short:
        yield f"The steps of {_names(short)} ended before that, so the winner is not sure. Measure more steps."
    if close:
        yield f"The loss was measured too seldom to be sure that {_names(close)} did not need less. Raise evaluations."
    soonest = min((case for case in (best, *others) if case.rank), key=lambda case: case.seconds_to_loss)
    if soonest is not best:
        yield f"{soonest.title} took the least time, {quantity(soonest.seconds_to_loss, 's')}, but at a higher price."
    if best.final_loss > (best.target_loss or 0):
        yield f"The loss of {best.title} then rose again, to {_loss(best.final_loss)}."
    lowest = min((case for case in (best, *others) if case.status != "diverged"), key=lambda case: case.final_loss)
    if _CLEARLY * lowest.final_loss < best.final_loss:
        yield (
            f"{lowest.title} ended lower, at {_loss(lowest.final_loss)} after {quantity(lowest.measured_seconds, 's')}."
        )


def _may_be_ahead(rival: Racer, best: Racer) -> bool:
    """Whether their order rests on how the loss fell between two evaluations. That takes a trade of steps for speed."""
    has_fewer_steps = rival.steps_to_loss < best.steps_to_loss
    has_cheaper_steps = _CLEARLY * rival.needed / rival.steps_to_loss < best.needed / best.steps_to_loss
    return (has_fewer_steps or has_cheaper_steps) and rival.least_spent < best.most_spent


def _target(best: Racer) -> str:
    size = f"{counted(best.held_out_samples, 'sample')} ({counted(best.held_out_targets, 'target token')})"
    began = f"The loss is of {size}, and began at {_loss(best.initial_loss)}."
    if best.is_given:
        return began
    budget = "cost" if best.is_by_cost else "time"
    return f"{began} The target is 90% of the largest fall for the same {budget}, unless you set target_loss."


def _reach(case: Racer, cases: list[Racer]) -> str:
    """How far `case` trained. It is named if the others' steps reach elsewhere."""
    whose = f" of {case.title}" * (len({(each.measured_steps, each.measured_tokens) for each in cases}) > 1)
    epochs = case.measured_epochs
    share = f"{quantity(100 * epochs, digits=2)}% of an epoch" if epochs < 1.005 else f"{number(epochs, 3)} epochs"
    return (
        f"The measurements{whose} reach no further than {counted(case.measured_steps, 'step')}, "
        f"{counted(case.measured_tokens, 'token')} or {share}, and say nothing of the loss after that."
    )


def _names(cases: list[Racer]) -> str:
    return some((case.title for case in cases), 2, "; ")


def _loss(value: float | None) -> str:
    return quantity(value, digits=4)
