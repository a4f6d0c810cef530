"""The one figure that a bisection follows from run to run."""

import math
from dataclasses import replace
from typing import Any

from benchloom._analysis.bisection import Loss
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.cases import describe_params
from benchloom._campaign.plan import Plan


def loss_of(row: VerdictRow) -> Loss | None:
    """How much worse the figure got, in logarithms. None if its ratio has no interval."""
    if not (row.ratio and row.ci_low and row.ci_high):
        return None
    sign = -1 if row.better == "higher" else 1
    low, high = sorted(sign * math.log(bound) for bound in (row.ci_low, row.ci_high))
    if row.may_be_chance:  # Its verdict claims no change, so neither may the search.
        low, high = min(low, 0), max(high, 0)
    return Loss(sign * math.log(row.ratio), low, high)


def is_like(row: VerdictRow, figure: VerdictRow) -> bool:
    """Whether `row` is the same figure as `figure`, apart from the commits that were compared."""
    first, second = (
        (each.step, _axes(each.params), each.node, each.device, each.series, each.metric) for each in (row, figure)
    )
    return first == second


def _axes(params: dict[str, Any]) -> dict[str, Any]:
    return {axis: value for axis, value in params.items() if axis != "revision"}


def plan_for(plan: Plan, figure: VerdictRow) -> Plan:
    """The plan reduced to the figure's case and series, and the steps that it needs."""
    needed = {figure.step}
    for step in reversed(plan.steps):
        needed.update(step.after if step.name in needed else ())
    *earlier, step = (step for step in plan.steps if step.name in needed)
    cases = [case for case in step.cases if _axes(case.params) == _axes(figure.params)]
    rounds, spare = (
        [[replace(t, series=frozenset([figure.series])) for t in trials if t.case in cases] for trials in each]
        for each in (step.rounds, step.spare)
    )
    return replace(plan, steps=[*earlier, replace(step, cases=cases, rounds=rounds, spare=spare)])


def name_of(figure: VerdictRow) -> str:
    parts = figure.step, describe_params(_axes(figure.params)), figure.node, figure.device, figure.series
    return f"{figure.metric} in {' '.join(filter(None, parts))}"


def ratio_of(row: VerdictRow) -> str:
    return interval(row.ratio, row.ci_low, row.ci_high)


def interval(ratio: float | None, low: float | None, high: float | None) -> str:
    return f"{ratio:.3f} ({low:.3f} to {high:.3f})"
