"""Paired and sequential verdicts, and the four answers of a check, on made-up runs in the real store."""

import math
from pathlib import Path

import numpy as np
import pytest
import simulated_revisions as simulated
from fleets import PLAN, command, store
from noisy_runs import STEADY, case
from scipy import stats

from benchloom._analysis.verdicts.compare import compare, within
from benchloom._campaign.locations import with_locations
from benchloom._campaign.placement import Node
from benchloom._campaign.plan import FIRST_LOOK, SEQUENCE_VERSION, make_plan
from benchloom._campaign.source import Source
from benchloom._runs.run import Run
from benchloom._runs.spare_repeats import SpareRepeats
from benchloom._store.views import open_runs


def paired(before, after, **row):
    return store(*case("a", before, against="a", **row), *case("b", after, against="a", **row))


def test_a_run_judges_the_ratio_in_each_repeat_so_a_slow_hour_cancels():
    hours = np.array([1, 1.5, 0.8, 2, 1.2])
    [row] = within(paired(hours, hours * STEADY * 1.05).folder).rows
    test = stats.ttest_rel(np.log(hours * STEADY * 1.05), np.log(hours))
    assert (row.ci_low, row.ci_high) == pytest.approx(np.exp(test.confidence_interval()), rel=1e-6)
    assert (row.verdict, row.p_value) == ("slower", pytest.approx(test.pvalue, rel=1e-6))


def test_only_the_repeats_that_both_sides_have_count():
    trials = case("a", [1, 9, 2, 3, 50], against="a") + case("b", [2, 1, 4, 6], against="a")
    trials[6]["trials"][0]["status"] = "failed"
    [row] = within(store(*trials).folder).rows
    assert (row.ratio, row.baseline_value) == pytest.approx((2, 6 ** (1 / 3)))
    assert (row.repeats, row.baseline_repeats) == (3, 3)


def e_values(x, c2):
    """The paper's, after each value along the last axis."""
    n = np.arange(1, x.shape[-1] + 1)
    squares = (n + c2) * (x**2).cumsum(-1)
    return np.sqrt(c2 / (n + c2)) * (squares / (squares - x.cumsum(-1) ** 2)) ** (n / 2)


@pytest.mark.parametrize(
    ("version", "c2", "threshold", "repeats"),
    [(2, 0.1, 14, 3), (2, 0.1, 14, 9), (2, 0.1, 14, 40), (None, 0.5, 20, 4), (None, 0.5, 20, 40)],
)
def test_the_sequence_excludes_the_ratios_whose_e_value_is_over_the_runs_threshold(version, c2, threshold, repeats):
    logs = np.random.default_rng(repeats).normal(0.03, 0.02, repeats)
    run = paired(np.ones(repeats), np.exp(logs), max_repeats=60)
    run.row["sequence_version"] = version  # Runs up to 0.2.0 have none.
    run.set_status("ok")
    [row] = within(run.folder).rows
    assert [e_values(logs - math.log(end), c2)[-1] for end in (row.ci_low, row.ci_high)] == pytest.approx(
        [threshold] * 2
    )
    assert row.p_value == pytest.approx(min(1, 0.05 * threshold / e_values(logs, c2)[-1]))


def test_a_resumed_run_keeps_the_sequence_that_it_began_with():
    run = paired(STEADY, STEADY[::-1], max_repeats=60)
    del run.row["sequence_version"]
    run.set_status("cancelled")
    before = within(run.folder).rows
    Run(Path("results"), PLAN, run.folder).set_status("ok")
    assert within(run.folder).rows == before != within(paired(STEADY, STEADY[::-1], max_repeats=60).folder).rows


@pytest.mark.parametrize("level", [0.05, 0.01, 0.001])
def test_the_discounted_p_value_keeps_its_level_however_many_repeats_follow(level):
    """With effects drawn from the prior, the mean of 1/e at the crossing is the chance that no effect ever crosses."""
    with open_runs([], only=["_sequence_tunings"]) as connection:
        query = "select c2, discount from _sequence_tunings where sequence_version = ?"
        c2, discount = connection.execute(query, [SEQUENCE_VERSION]).fetchone()
    random, threshold = np.random.default_rng(0), discount / level
    e = e_values(random.normal(random.normal(0, c2**-0.5, (10_000, 1)), 1, (10_000, 100)), c2)
    crossed = e >= threshold
    at_crossing = np.where(crossed.any(1), e[np.arange(len(e)), crossed.argmax(1)], threshold)
    assert 0.8 * level < np.mean(1 / at_crossing) < level


def test_a_sequence_that_was_cut_short_has_no_verdict():
    [row] = within(paired([1, 1], STEADY[:2] * 2, max_repeats=60).folder).rows
    assert (row.verdict, row.ci_low, row.p_value, row.note, row.is_unsettled) == (
        None,
        None,
        None,
        "too few repeats",
        True,
    )


def test_the_simulation_stops_where_the_view_does():
    ratios = simulated.Machine(0.02).log_ratios(np.random.default_rng(0), np.repeat([0, 0.05, -0.05], 4))
    calls, repeats = simulated.automatic(ratios)
    looks = [(n, count) for n in range(len(ratios)) for count in range(FIRST_LOOK, repeats[n] + 1)]
    trials = case("base", np.ones(60), against="base", max_repeats=60)
    trials += [t for n, k in looks for t in case(f"{n} {k}", np.exp(ratios[n, :k]), against="base", max_repeats=60)]
    with open_runs([store(*trials).folder]) as connection:  # Each look stands alone, as an extra pair does.
        alone = "with alone as (select * replace (true as is_extra) from _pairs)"
        found = dict(connection.sql(f"{alone} select params ->> 'v', verdict from _verdicts('alone')").fetchall())
    assert found == {f"{n} {k}": calls[n] if k == repeats[n] else "inconclusive" for n, k in looks}
    assert {"same", "slower", "faster"} <= set(calls)


@pytest.mark.parametrize("machine", simulated.MACHINES, ids=str)
def test_repeated_looks_keep_the_error_rates_and_catch_a_slowdown(machine):
    random = np.random.default_rng(1)
    same, barely, slow = (
        simulated.automatic(machine.log_ratios(random, np.full(2000, each)))[0] for each in (0, 0.0201, 0.05)
    )
    assert np.isin(same, ["slower", "faster"]).mean() <= 0.05
    assert (barely == "same").mean() <= 0.03
    assert (slow == "slower").mean() >= 0.95


@pytest.mark.parametrize(
    ("after", "headline", "codes"),
    [
        (case("a", STEADY * 1.1), "Slower: 1 regression(s).", [1, 1]),
        (case("a"), "No change beyond the margin of 2%. Figures: 1 same.", [0, 0]),
        (case("a", STEADY / 2), "No change beyond the margin of 2%, except for the better.", [0, 0]),
        (case("a", [1.3, 1.7]), "Could not tell: 1 figure(s) need more repeats, about", [0, 1]),
        (case("a", [1.5]), "Could not tell: 1 figure(s) need more repeats.", [0, 1]),
        (case("a", config={"precision": "int8"}), "Could not compare: the model, data or settings of 1", [0, 1]),
        (case("a", status="failed"), "Could not compare: 1 case(s) failed or missing", [1, 1]),
    ],
)
def test_the_headline_is_one_of_four_and_strict_passes_only_no_change(after, headline, codes):
    store(*case("a")), store(*after)
    results = [command("compare", "previous", "latest", "--format=markdown", *flag) for flag in ([], ["--strict"])]
    assert [result.exit_code for result in results] == codes
    assert results[0].stdout.startswith(f"**{headline}")


def test_a_baseline_that_failed_is_never_no_change():
    others = [*case("c", against="c"), *case("d", against="c")]
    found = within(
        store(*case("a", against="a", status="failed", error="Boom"), *case("b", against="a"), *others).folder
    )
    assert found.headline.startswith("Could not compare: the baseline of 1 case(s) failed.")
    assert "its baseline: failed in 5 of 5: Boom" in found.markdown()


def test_a_step_that_packs_once_leaves_no_doubt():
    trials = case("a") + case("p", [1], kind="pack", step="packs")
    assert compare(store(*trials).folder, store(*trials).folder).passes(strict=True)


@pytest.mark.parametrize("key", ["warmup", "iterations", "duration"])
def test_measuring_for_longer_leaves_rates_comparable_but_not_totals(key):
    def run(length, seconds):
        reports = {"hits": ("higher", length), "rows_per_second": ("higher", 5)}
        return store(
            *case("a", seconds, config={key: length}, work={"samples": 1, "loss": 1 / length}, reports=reports)
        )

    found = compare(run(10, STEADY).folder, run(12, STEADY * 1.5).folder)
    assert {row.metric: (row.verdict, row.note) for row in found.rows if not row.by_product} == {
        "samples_per_second": ("slower", "regression"),
        "rows_per_second": ("same", ""),
        "hits": ("incomparable", f"{key}: 10 → 12"),
        "loss": (None, "saw different samples"),
    }
    assert (key, "10", "12") in found.differences


def test_a_runs_own_margin_holds_until_another_is_given():
    run = paired(STEADY, STEADY * 1.04)
    run.row["margin"] = 0.05
    run.set_status("ok")
    assert [within(run.folder, margin).rows[0].verdict for margin in (None, 0.02)] == ["same", "slower"]
    assert "same" in command("sql", "select verdict from verdicts").stdout


class TestSpareRepeats:
    @staticmethod
    def spare(nodes=1, **keys):
        steps = {"g": {"kind": "gemm", "matrix": {"warmup": [0, 1, 2]}, **keys}}
        plan = make_plan(Source("c", Path(), {"name": "n", "repeats": "auto", "max_repeats": 7, "steps": steps}))
        cluster = [Node(name, 2, 0, {"cpu": {"cores": 2}}) for name in "abcde"[:nodes]]
        return SpareRepeats(plan := with_locations(plan, cluster), cluster), plan

    @staticmethod
    def taken(spare, case, node=None, failed=()):
        row = type("Row", (), {"case_id": case.id, "baseline_case_id": case.baseline, "node": node})
        row.step, row.series = case.step, ""
        return [sorted(t.label for t in trials) for _, rounds in spare.take([row], failed) for trials in rounds]

    def test_only_an_unsettled_case_and_its_baseline_go_on_up_to_the_limit(self):
        spare, plan = self.spare()
        looks = [self.taken(spare, plan.steps[0].cases[2]) for _ in range(5)]
        assert looks == [*([[f"g[warmup=0] #{n}", f"g[warmup=2] #{n}"]] for n in (3, 4, 5, 6)), []]

    def test_repeats_fill_the_nodes(self):
        spare, plan = self.spare(nodes=2)
        assert [len(self.taken(spare, plan.steps[0].cases[1])) for _ in range(3)] == [2, 2, 0]

    def test_a_placed_case_goes_on_only_where_it_is_unsettled(self):
        spare, plan = self.spare(nodes=2, placement="each-node")
        assert self.taken(spare, plan.steps[0].cases[1], "b") == [["g[warmup=0] #3 on b", "g[warmup=1] #3 on b"]]

    def test_a_failure_ends_it(self):
        spare, plan = self.spare()
        assert self.taken(spare, plan.steps[0].cases[1], failed=plan.steps[0].rounds[0]) == []
