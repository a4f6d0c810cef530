"""The ranking of a train step that has `must_fit: false`."""

import numpy as np
import pytest
from fleets import command, store
from report_pages import texts
from scipy import stats
from train_cases import case

from benchloom._analysis.summary import summarise, write_summaries
from benchloom._cli.output import Format

TOO_LARGE = {"status": "unsupported", "error": "Rank 1: It does not fit in memory.\nMore."}  # As 0.2.0 stored it.


def recipe(name, seconds=(1, 1), *, price=None, metrics=None, **row):
    """A step of a second makes an epoch of an hour."""
    config = {"must_fit": False, "batch_size": "auto", "price_per_gpu_hour": price}
    metrics = {"epoch_flops": 3600e12, "peak_memory_bytes": 12.5e9} | (metrics or {})
    details = {"batch_size": 16, "trained_parameters": 1_235_814_400}
    return case(name, seconds, config=config, metrics=metrics, details=details, **row)


def ranked(*cases):
    [ranking] = summarise(store(*(trial for each in cases for trial in each)).folder).steps
    return ranking


def test_cases_are_ranked_by_the_time_of_an_epoch():
    fast, slow = [0.49, 0.5, 0.51], [1.02, 1, 0.98]
    ranking = ranked(
        recipe("a", **TOO_LARGE),
        recipe("b", slow, price=2.5, against="a"),
        recipe("c", fast, price=2.5, against="a", metrics={"epoch_left_out_share": 0.37}),
        recipe("d", [2, 2, 2], price=2.5, against="a"),
        recipe("e", status="timeout", against="a"),
        recipe("f", status="unsupported", error="This GPU has no bfloat16.", against="a"),
    )
    assert ranking.title == "Ranking of tune"
    assert texts(ranking.table) == [
        ("c", "30 min", "28.5 to 31.5", "16", "200 tokens/s", "12.5 GB", "1.25"),
        ("b", "1 h", "0.95 to 1.05", "16", "100 tokens/s", "12.5 GB", "2.50"),
        ("d", "2 h", "all repeats equal", "16", "50 tokens/s", "12.5 GB", "5.00"),
        ("a", "does not fit", "", "", "", "", ""),
        ("e", "timeout", "", "", "", "", ""),
        ("f", "unsupported", "", "", "", "", ""),
    ]
    low, high = np.exp(stats.ttest_rel(np.log(slow), np.log(fast)).confidence_interval())
    assert ranking.result == (
        "Of the cases with a result, the winner is v=c. "
        f"It is 2.000 times as fast as v=b (95% interval: {low:.3f} to {high:.3f}). "
        "Their epochs hold different data, so that ratio is not one of speed alone. Compare their tokens/s. "
        "With v=c, an epoch takes 30 min and costs 1.25."
    )
    assert ranking.caveats[-1].text.startswith("v=c: Packing dropped or cut 37% of the data's tokens")


@pytest.mark.parametrize(
    ("others", "opening"),
    [
        (recipe("b", [1, 1.5]), "Could not tell which case is fastest. v=a measured 1.225 times as fast as v=b (95%"),
        (recipe("b", [2]), "Could not tell which case is fastest. v=a measured 2.000 times as fast as v=b (one repeat"),
        (recipe("b", [2, 2]) + recipe("c", [0.9, 9]), "Could not tell which case is fastest."),
        (recipe("b", [1.01, 1.01]), "There is no single winner, as v=a ties with v=b."),
        (recipe("b", **TOO_LARGE), "v=a is the only case that fits."),
        (recipe("b", [0.5]) + recipe("b", [1], repeat=1, **TOO_LARGE), "v=a is the only case that fits."),
        (recipe("b", status="failed"), "There is no winner, as only v=a gave the time of an epoch."),
    ],
)
def test_no_case_wins_without_a_verdict_over_every_other(others, opening):
    ranking = ranked(recipe("a"), others)
    assert ranking.result.startswith(opening)
    assert ranking.result.endswith("With v=a, an epoch takes 1 h. Set price_per_gpu_hour to get its cost.")
    assert "epoch cost" not in ranking.table.columns


def test_running_out_of_memory_is_known_by_the_details_whatever_the_error_says():
    too_large = case("b", config={"must_fit": False}, details={"lacks": "memory"}, status="unsupported", error="?")
    assert ranked(recipe("a"), too_large).result.startswith("v=a is the only case that fits.")


def test_no_case_may_have_a_result():
    assert ranked(recipe("a", **TOO_LARGE), recipe("b", **TOO_LARGE)).result == "No case fits in memory."
    failed = ranked(recipe("a", **TOO_LARGE), recipe("b", status="failed"))
    assert failed.result == "There is no winner, as no case gave the time of an epoch."


def test_each_step_and_placement_has_its_own_and_other_steps_have_none():
    times = {("x", "a"): 1, ("x", "b"): 2, ("y", "a"): 3, ("y", "b"): 1}
    placed = [trial for (node, name), s in times.items() for trial in recipe(name, [s, s], placed_node=node)]
    run = store(*placed, *recipe("a", step="z"), *case("a", step="plain", config={"must_fit": True}))
    steps = {step.title: step.result for step in summarise(run.folder).steps}
    assert steps.keys() == {"Ranking of tune", "Ranking of z", "plain (train)"}
    assert "On x: The winner is v=a. It is 2.000 times as fast as v=b" in steps["Ranking of tune"]
    assert "On y: The winner is v=b. It is 3.000 times as fast as v=a" in steps["Ranking of tune"]


@pytest.mark.parametrize("format", list(Format))
def test_it_is_shown_though_the_baseline_does_not_fit(format):
    store(*recipe("a", **TOO_LARGE), *recipe("b", against="a"), *recipe("c", [2, 2], against="a"))
    ran = command("show", "--format", format)
    shown, other = (ran.stdout, ran.stderr) if format.is_for_people else (ran.stderr, ran.stdout)
    assert all(text in shown.partition("Ranking of tune")[2] for text in ("does not fit", "The winner is v=b."))
    assert "Ranking" not in other


def test_it_has_the_verdicts_and_a_name_stays_text():
    run = store(*recipe("a", [2, 2]), *recipe("<b>[red]*\x1b", against="a"))
    write_summaries(run.folder)
    assert "The winner is v=\\<b\\>\\[red\\]\\*\\x1b." in (run.folder / "summary" / "summary.md").read_text()
    shown = command("show").stdout
    assert "faster" in shown
    assert "The winner is v=<b>[red]*\\x1b." in shown
    assert "\x1b" not in shown


def test_the_report_takes_a_baseline_that_does_not_fit():
    store(*recipe("a", **TOO_LARGE), *recipe("b", against="a"))
    assert command("report").exit_code == 0
