"""A figure has one verdict, whoever reads it."""

import json

import numpy as np
import pytest
import train_cases
from commands import query
from fleets import command, store
from noisy_runs import STEADY, case

from benchloom._analysis.summary import summarise
from benchloom._analysis.verdicts.compare import within
from benchloom._runs.bisect.figure import loss_of

SHAKY = np.array([1.05, 0.95, 1.03, 0.97, 1])  # At 6% from its baseline, p is about 0.03.


def steady_cases(count):
    """Cases that are surely the same as their baseline, but vary, and so count as comparisons."""
    others = [case(f"same{n}", STEADY * np.roll(STEADY, n + 1), against="base") for n in range(count)]
    return case("base", against="base") + [trial for each in others for trial in each]


def run_with(factor, others, **row):
    return store(*steady_cases(others), *case("odd", STEADY * SHAKY * factor, against="base", **row))


@pytest.mark.parametrize(("factor", "alone"), [(0.94, "faster"), (1.06, "slower")])
def test_every_reader_doubts_a_change_that_could_be_chance(factor, alone):
    run = run_with(factor, others=4)
    assert query("results", "select verdict from verdicts where params ->> 'v' = 'odd' group by all") == [
        ("inconclusive",)
    ]
    [row] = [row for row in within(run.folder).rows if row.params == {"v": "odd"} and not row.by_product]
    assert row.p_value < 0.05 < row.corrected_p_value
    assert row.is_unsettled
    assert row.repeats_needed > 6
    assert loss_of(row).low <= 0 <= loss_of(row).high
    assert "Could not tell whether v=odd differs" in summarise(run.folder).steps[0].result
    strict = command("compare", run.id, "--strict", "--format", "json")
    assert strict.exit_code == 1
    assert alone not in {each["verdict"] for each in json.loads(strict.stdout)}
    assert {row.verdict for row in within(run_with(factor, others=0).folder).rows} == {alone}


def test_a_by_product_that_restates_a_speed_has_its_verdict():
    random = np.random.default_rng(0)
    shared = {"work": {"samples": 3, "tokens": 7}, "against": "0"}
    cases = [case(str(n), np.exp(random.normal(n / 200, 0.02, 5)), **shared) for n in range(30)]
    store(*(trial for each in cases for trial in each))
    sql = """select list(distinct verdict), count(*) from verdicts
        where metric in ('tokens_per_second', 'samples_per_second') group by case_id"""
    assert {(*verdicts, count) for verdicts, count in query("results", sql)} == {("slower", 2), ("inconclusive", 2)}


def test_a_figure_with_no_direction_is_not_called_changed_by_chance():
    def word(others):
        counts = [case(name, against="x", reports={"count": (None, n)}) for name, n in (("x", 1), ("y", SHAKY * 1.06))]
        run = store(*steady_cases(others), *counts[0], *counts[1])
        return next(row.word for row in within(run.folder).rows if row.metric == "count")

    assert (word(0), word(4)) == ("changed", "inconclusive")


@pytest.mark.parametrize(("others", "opening"), [(0, "The winner is v=b."), (4, "Could not tell which case")])
def test_a_ranking_names_no_winner_that_the_verdicts_doubt(others, opening):
    shared = {"config": {"must_fit": False}, "metrics": {"epoch_flops": 1e15}, "against": "a"}
    recipes = train_cases.case("a", STEADY, **shared) + train_cases.case("b", STEADY * SHAKY * 0.94, **shared)
    [ranking] = [
        step for step in summarise(store(*recipes, *steady_cases(others)).folder).steps if "Rank" in step.title
    ]
    assert ranking.result.startswith(opening)


def test_compare_fits_100_columns_and_names_a_sequence():
    row = {"step": "a-step-with-a-long-name", "work": {"tokens": 10**5}, "against": "base", "max_repeats": 60}
    run = store(*case("base", **row), *case("long-" * 12, STEADY[::-1] * 1.3, **row))
    lines = command("compare", run.id).stdout.splitlines()
    assert max(map(len, lines)) <= 100
    assert all(any(text in line for line in lines) for text in ("95% sequential interval", "slower"))


def test_compare_keeps_a_note_with_its_figure():
    row = {"step": "a-step-with-a-long-name", "work": {"tokens": 2_340_000}, "against": "base", "max_repeats": 60}
    run = store(*case("base", [1, 1.1, 0.9] * 2, **row), *case("other", [1.1, 0.9, 1] * 2, **row))
    [name] = [line for line in command("compare", run.id).stdout.splitlines() if "v=other" in line]
    assert "note=needs about" in name
