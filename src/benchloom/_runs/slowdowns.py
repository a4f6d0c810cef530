"""Plans the fresh pairs that are profiled after a slowdown, so that they fit the campaign's time for that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.plan import Plan, PlannedStep, PlannedTrial
from benchloom._core.case_key import CaseKey, case_key
from benchloom._core.step import ProfiledStep, Step, TimedStep
from benchloom._core.suite import Suite
from benchloom._core.units import quantity
from benchloom._store.later_profiles import later_run
from benchloom._store.typed import fetch
from benchloom._store.views import open_runs

_DEFAULT_SECONDS = 20
_LEAST_PAIRS, _MOST_PAIRS, _MOST_BENCHMARKS = 4, 8, 3
_LONG_ITERATION_SECONDS = 0.1  # From here on, a trial gets one warm-up iteration and one timed one.
_SHORT_ITERATIONS, _LEAST_CALLS, _PASS_SECONDS = 4, 5, 1.2  # The last two are what a profiled trial takes at least.
# In lockstep, a trial also lasts as long as the iterations of the others.
_COSTS = """
    with own as (
        select
            trial_id,
            sum(seconds) as seconds,
            avg(seconds) filter (not warmup) * count(distinct series) as iteration,
            count(distinct series) as series,
        from job_iterations group by trial_id
    ),
    costs as (
        select
            *,
            if(lockstep, sum(seconds) over (partition by step, repeat, placed_node, placed_device), seconds) as timed,
            epoch(ended_at - started_at) - timed as start_up,
        from trials join own using (trial_id)
    )
    select
        case_key,
        greatest(min(start_up), 0) as start_up_seconds,
        greatest(min(start_up / series), 0) as start_up_per_series,
        median(iteration) as iteration_seconds,
    from costs group by case_key having iteration_seconds is not null
"""
_UNPAIRED = """
    select unnest(?::varchar[]) as case_key
    except select case_key from (
        select case_key from trials join (select case_key, baseline_key from _cases) using (case_key)
        where status = 'ok' and (details ->> 'no_profile') is null
        qualify count(*) over (partition by baseline_key, repeat) > 1
    )
"""
_LOST = "Its profiling was cut off, or its files are damaged. Run the comparison again."


class _Unpaired(NamedTuple):
    case_key: CaseKey


class _Cost(NamedTuple):
    case_key: CaseKey
    start_up_seconds: float
    start_up_per_series: float
    iteration_seconds: float  # For one of each series.

    def of_only(self, series: Mapping[str, float]) -> Self:
        """A suite leaves out its other benchmarks. `series` has the seconds of an iteration of each."""
        start_up = min(self.start_up_seconds, self.start_up_per_series * len(series))
        return self._replace(start_up_seconds=start_up, iteration_seconds=sum(series.values()))

    @property
    def seconds(self) -> float:
        """Roughly, what a profiled trial takes."""
        return self.start_up_seconds + _PASS_SECONDS + _LEAST_CALLS * self.iteration_seconds


class Profiling(NamedTuple):
    plan: Plan
    reasons: dict[str, str]  # For each slower case, what to say if it ends up with no profile.


def time_allowed(plan: Plan) -> float:
    return _DEFAULT_SECONDS if plan.campaign.explain is True else float(plan.campaign.explain)


def plan_profiling(plan: Plan, run: Path, slower: Sequence[VerdictRow]) -> Profiling:
    """`plan` has its locations. The worst case is profiled first, and each further one gets the time that is left."""
    trials = {trial.key[0]: trial for step in plan.steps for trial in step.rounds[0]}
    with open_runs([run], only=["job_iterations", "trials"]) as connection:
        costs = {cost.case_key: cost for cost in fetch(connection, _Cost, _COSTS)}
    allowed, reasons = time_allowed(plan), {}
    groups: dict[CaseKey, dict[CaseKey, PlannedTrial]] = defaultdict(dict)  # By baseline.
    for row in sorted(slower, key=_slowdown, reverse=True):
        keys = case_key(row.baseline_case_id, row.node, row.device), row.case_key
        if not all(key in costs and key in trials and _can_be_profiled(trials[key].case.config) for key in keys):
            reasons[str(row.case_key)] = "Only a step that times iterations can be profiled."
            continue
        series = _worst_series(row, slower)
        if isinstance(trials[row.case_key].case.config, Suite):
            costs |= {key: costs[key].of_only(series) for key in keys}
        seconds = sum(costs[key].seconds for key in keys)
        reasons[str(row.case_key)] = _out_of_time(allowed, seconds)
        if seconds <= allowed and not all(trials[key].case.config.is_profiled for key in keys):
            groups[keys[0]] |= {key: _profiled(trials[key], frozenset(series), costs[row.case_key]) for key in keys}
    seconds = sum(costs[key].seconds for group in groups.values() for key in group)
    pairs = min(max(round(allowed / (seconds or 1)), _LEAST_PAIRS), _MOST_PAIRS)
    return Profiling(replace(plan, steps=_steps([list(group.values()) for group in groups.values()], pairs)), reasons)


def while_unfinished(profiling: Profiling) -> dict[str, str]:
    """The reasons that hold if the process is killed before its time is up."""
    return profiling.reasons | {str(trial.key[0]): _LOST for trial in profiling.plan.trials}


def once_finished(profiling: Profiling, run: Path) -> dict[str, str]:
    """A case whose pair has ended did fit, so if it lacks a profile later, that was lost."""
    if not (later := later_run(run)):
        return profiling.reasons
    with open_runs([later], only=["trials", "_cases"]) as connection:
        unpaired = fetch(connection, _Unpaired, _UNPAIRED, [str(trial.key[0]) for trial in profiling.plan.trials])
    keys = {each.case_key for each in unpaired}
    return while_unfinished(profiling) | {key: reason for key, reason in profiling.reasons.items() if key in keys}


def _can_be_profiled(config: Step) -> bool:
    """A plug-in may have a key `profile` of its own, which then is not neutral."""
    return isinstance(config, ProfiledStep) and "profile" in config.traits()["neutral_keys"]


def _worst_series(row: VerdictRow, slower: Sequence[VerdictRow]) -> dict[str, float]:
    """Those of the row's step that a suite profiles, each with its figure."""
    own = sorted((each for each in slower if each.step == row.step), key=_slowdown, reverse=True)
    return {each.series: each.value for each in own[:_MOST_BENCHMARKS]}


def _slowdown(row: VerdictRow) -> float:
    return max(row.ratio, 1 / row.ratio) if row.ratio else 1


def _out_of_time(allowed: float, seconds: float) -> str:
    limit, pair = quantity(allowed, "s"), quantity(seconds, "s", digits=2)
    advice = "Give the campaign's key explain more time, like --set explain=5m."
    if seconds > allowed:
        return f"Its profiles did not fit in {limit}, at about {pair} a pair. {advice}"
    return (
        f"No pair of its profiles ended within {limit}, though one should take about {pair}. "
        f"Other cases, a busy machine or a hang may have taken the time. {advice}"
    )


def _profiled(trial: PlannedTrial, series: frozenset[str], cost: _Cost) -> PlannedTrial:
    """The run has timed the case well, so this trial times as little as it can."""
    config = trial.case.config
    changes: dict[str, object] = {"profile": True, "retries": 0}
    if isinstance(config, TimedStep):
        changes |= {"duration": None, "iterations": _SHORT_ITERATIONS}
        if cost.iteration_seconds >= _LONG_ITERATION_SECONDS:
            changes |= {"warmup": min(config.warmup, 1), "iterations": 1}
    case = replace(trial.case, config=config.model_copy(update=changes), without_gpus=None)
    return replace(trial, case=case, series=series)


def _steps(groups: list[list[PlannedTrial]], pairs: int) -> list[PlannedStep]:
    """The sides take turns at going first. No step waits for another, as all have run."""
    steps: dict[str, PlannedStep] = {}
    for trials in groups:
        name = trials[0].case.step
        step = steps.setdefault(name, PlannedStep(name, [], [], [], []))
        step.cases.extend(trial.case for trial in trials)
        step.rounds.extend([replace(trial, repeat=n) for trial in trials[:: (-1) ** n]] for n in range(pairs))
    return list(steps.values())
