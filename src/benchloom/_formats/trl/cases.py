"""Chooses the case to export, and reads what the run stored of it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection

from benchloom._analysis.ranking import rankings
from benchloom._analysis.stored import Placed
from benchloom._campaign.parsing import parse_yaml
from benchloom._core.errors import InputError
from benchloom._store.typed import JsonObject, fetch

_MOST_LISTED = 12
_FIRST_TRIALS = """
    select distinct on (case_key)
        step, params, case_key, placed_node as node, placed_device as device, case_id, kind, config, details, inputs,
        status = 'ok' as has_passed,
        (select count(*) from iterations where trial_id = trial.trial_id and rank = 0) as steps,
        (select count(distinct rank) from ranks where trial_id = trial.trial_id) as processes,
        (select bool_and(ranks.device = 'cpu') from ranks where trial_id = trial.trial_id) as on_cpu,
        (select min(value) from metrics where trial_id = trial.trial_id and metric = 'held_out_loss') as held_out_loss,
    from _last_trials as trial
    where kind in ('train', 'pack')
    order by case_key, not has_passed, repeat
"""


@dataclass(frozen=True)
class Measured(Placed):
    """A case's first trial that passed, or else its first."""

    case_id: str
    kind: str
    config: JsonObject
    details: JsonObject
    inputs: JsonObject
    has_passed: bool
    steps: int  # With those of the warm-up, which train too.
    processes: int
    on_cpu: bool
    held_out_loss: float | None

    @property
    def label(self) -> str:
        return f"{self.step}[{self.case}]" if self.case else self.step


def read_cases(connection: DuckDBPyConnection) -> list[Measured]:
    return sorted(fetch(connection, Measured, _FIRST_TRIALS), key=lambda case: (case.label, not case.has_passed))


def choose(
    connection: DuckDBPyConnection, cases: list[Measured], step: str | None, name: str | None
) -> tuple[Measured, list[str]]:
    """Return the case that `step` and `name` leave, or else the winner, with what the user must know of that choice."""
    trained = [case for case in cases if case.kind == "train" and "data" in case.config]
    if not trained:
        raise InputError("This run has no train step of a campaign, so there is nothing to train with TRL.")
    found = [case for case in trained if step in (None, case.step) and (not name or _is_named(case, name))]
    if not found:
        raise InputError(f"No case of a train step fits --step and --case. {_choices(trained)}")
    if len(steps := sorted({case.step for case in found})) > 1:
        raise InputError(f"This run has several train steps. Choose one with --step: {', '.join(steps)}.")
    if len({case.case_id for case in found}) == 1:
        if not found[0].has_passed:
            raise InputError(f"No trial of {found[0].label} passed. Export a case that has run.")
        return found[0], []
    if name:
        raise InputError(f"--case {name} fits several cases. {_choices(found)}")
    return _winner(connection, found)


def _winner(connection: DuckDBPyConnection, cases: list[Measured]) -> tuple[Measured, list[str]]:
    if not (ranking := rankings(connection).get(cases[0].step)):
        raise InputError(
            f"{cases[0].step} has no winner, as it has neither held_out nor must_fit: false. {_choices(cases)}"
        )
    if not ranking.winners:
        raise InputError(f"{cases[0].step} has no winner to export. {' '.join(ranking.sentences)} {_choices(cases)}")
    by_key = {case.case_key: case for case in cases}
    best, *rivals = (by_key[key] for key in ranking.winners)
    names = " or ".join(case.label for case in rivals)
    doubt = f"There is no sure winner. This case ranks first, but has not beaten {names}. --case exports another."
    return best, [doubt] if rivals else []


def _is_named(case: Measured, name: str) -> bool:
    """`name` is the case's id, its name in a table, or some of that name's AXIS=VALUE pairs."""
    if name in (case.case_id, case.label, case.case, case.step):
        return True
    pairs = (pair.partition("=") for pair in re.split(r",\s*(?=[\w.]+=)", name))
    return all(axis in case.axes and _is_value(case.axes[axis], text) for axis, _, text in pairs)


def _is_value(value: Any, text: str) -> bool:
    try:
        return text in (value, json.dumps(value)) or parse_yaml(text) == value
    except ValueError:
        return False


def _choices(cases: list[Measured]) -> str:
    lines = list(dict.fromkeys(f"\n  {case.case_id}  {case.label}" for case in cases))
    more = f"\n  and {len(lines) - _MOST_LISTED} more" if lines[_MOST_LISTED:] else ""
    return f"Give --case one of these ids or names:{''.join(lines[:_MOST_LISTED])}{more}"
