"""The `history` view."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from commands import query
from fleets import store
from noisy_runs import SIMULATION, STEADY, case


def night(number, trials, **row):
    started_at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)
    row = {"campaign": "nightly", "status": "ok", "started_at": started_at, "git_commit": f"c{number}"} | row
    store(*trials).write("runs", "run", [row])


def test_a_step_is_marked_once_with_its_commit_and_hardware():
    for number, level in reversed(list(enumerate([1, 1, 1, 1.1, 1.1, 1.1]))):
        night(number, case("a", STEADY * level, model="A100") + case("b"))
    night(2.5, case("b", STEADY * 9), campaign="another")
    assert query("results", "select count(*) from history") == [(13,)]
    marked = "select params ->> 'v', git_commit, hardware, round(step_ratio, 6) from history where stepped"
    assert query("results", marked) == [("a", "c3", "A100", 1.1)]


OTHERS = {
    "branch": ({"git_branch": "idea"}, {}),
    "against": ({"git_branch": "main", "against": "v1"}, {}),
    "import": ({"tags": {"imported_from": "results.json"}}, {}),
    "hardware": ({"git_branch": "main"}, {"model": "A100"}),
}


@pytest.mark.parametrize(("row", "trial"), OTHERS.values(), ids=OTHERS)
def test_other_runs_neither_mark_a_step_in_the_main_line_nor_hide_one(row, trial):
    for number, level, branch in [(0, 1, None), (1, 1, "master"), (5, 1, "main"), (9, 1.1, "main")]:
        night(number, case("a", STEADY * level), git_branch=branch)
    for number in (2, 3, 4, 6, 7):
        night(number, case("a", STEADY * 1.1, **trial), **row)
    marked = """
        select history.git_commit, runs.git_commit from history left join runs on runs.run_id = previous_run_id
        where stepped
    """
    assert query("results", marked) == [("c9", "c5")]


def test_runs_that_compare_revisions_mark_nothing():
    for number, level in enumerate([1, 1, 1, 2]):
        night(number, case("a", STEADY * level), against="main")
    assert query("results", "select count(*), count(*) filter (stepped) from history") == [(4, 0)]


LINES = {
    "up and back": ([1] * 5 + [2] * 4 + [1] * 5, [5, 9]),
    "one bad night": ([1] * 6 + [2] + [1] * 7, []),
    "after the first night": ([2] + [1] * 13, [1]),
    "last night": ([1] * 13 + [2], [13]),
    "inside the margin": ([1] * 7 + [1.01] * 7, []),
    "always jumping": ([1, 1.5, 1.2, 0.8, 1.3, 0.9, 1.1, 1.4, 1.45, 1.5, 0.9, 1.3, 1, 1.2], []),
    "from zero": ([0] * 7 + [3] * 7, [7]),
    "negative": ([-1] * 7 + [-2] * 7, [7]),
    "not finite": ([1] * 6 + [np.nan, np.inf, 1e300] + [1] * 5, []),
}


@pytest.mark.parametrize("repeats", [1, 3])
def test_only_a_lasting_change_beyond_noise_and_margin_is_a_step(repeats):
    for number in range(14):
        reports = {name: ("lower", values[number]) for name, (values, _) in LINES.items()}
        night(number, case("a", [1] * repeats, reports=reports))
    marked = query("results", "select metric, git_commit[2:]::int from history where stepped")
    assert sorted(marked) == sorted((name, number) for name, (_, steps) in LINES.items() for number in steps)


@pytest.mark.slow
def test_noisy_nights_get_few_false_marks_and_steps_are_found():
    false_per_thousand, _, large_steps = SIMULATION["nightly"](nights=100, cases=20, drift=0.01)
    assert false_per_thousand <= 2
    assert large_steps >= 0.9
