"""The ranking of a train step that has `held_out`."""

import json
import random

import numpy as np
import pytest
from commands import query
from fleets import command, store
from report_pages import texts
from scipy import stats
from train_cases import learner

from benchloom._analysis.ranking import rankings
from benchloom._analysis.stored import reading
from benchloom._analysis.summary import summarise
from benchloom.tasks.kinds.train.config import Train

GOOD, SLOW, FLAT = {0: 3, 2: 2.4, 10: 2}, {0: 3, 2: 2.9, 10: 2.5}, {0: 3, 2: 3, 10: 2.9999}


def stored(*cases):
    return store(*(trial for each in cases for trial in each)).folder


def ranked(*cases):
    [ranking] = summarise(stored(*cases)).steps
    return ranking


def rows(columns, *cases):
    stored(*cases)
    return query("results", f"select {columns} from time_to_loss order by params")


def judged(*cases):
    """The ranking's sentences, and its winners' names."""
    with reading(stored(*cases)) as connection:
        names = dict(connection.execute("select case_key, params ->> 'v' from _cases").fetchall())
        ranking = rankings(connection)["tune"]
    return " ".join(ranking.sentences), [names[key] for key in ranking.winners]


def test_the_case_that_gets_there_for_the_least_wins_and_speed_stays_in_the_table():
    quick, slower, config = [0.98, 1, 1.02], [2.1, 2, 1.9], {"price_per_gpu_hour": 360, "ranks": 2}
    ranking = ranked(
        learner("a", FLAT, [0.1] * 3, config=config),
        learner("b", GOOD, slower, config=config, against="a"),
        learner("c", GOOD, quick, config=config, against="a"),
        learner("d", SLOW, [1.25] * 3, config=config, against="a"),
        learner("e", {0: 3, 2: 1, 10: None}, [0.1] * 3, config=config, against="a"),
    )
    assert ranking.table.columns[:5] == ["v", "time to the loss", "95% interval", "cost", "last loss"]
    assert [(*row[:5], row[6]) for row in texts(ranking.table)] == [
        ("c", "8 s", "7.6 to 8.4", "1.60", "2", "100 tokens/s"),
        ("b", "16 s", "14 to 18", "3.20", "2", "50.1 tokens/s"),
        ("a", "did not learn", "", "", "3", "1,000 tokens/s"),
        ("e", "diverged", "", "", "", "1,000 tokens/s"),
        ("d", "not reached", "", "", "2.5", "80 tokens/s"),
    ]
    low, high = np.exp(stats.ttest_rel(np.log(slower), np.log(quick)).confidence_interval())
    assert ranking.result == (
        f"The winner is v=c. It is 1.999 times as quick to the target loss as v=b (95% interval: {low:.3f} to "
        f"{high:.3f}). It reaches a held-out loss of 2.1 in 8 s (95% interval: 7.6 to 8.4 s), "
        "for 1.60 (1.52 to 1.68). Its epoch takes 1.67 min and costs 20.00. "
        "The loss is of 4 samples (70 target tokens), and began at 3. "
        "The target is 90% of the largest fall for the same cost, unless you set target_loss. "
        "The measurements reach no further than 10 steps, 1,000 tokens or 10% of an epoch, and say nothing of the loss "
        "after that."
    )


def test_a_warm_up_step_counts_at_the_rate_of_the_measured_ones():
    stored(learner("a", GOOD, [2], config={"price_per_gpu_hour": 1800}))
    points = query("results", "select steps, tokens, seconds, cost, loss from held_out_losses order by steps")
    assert points == [(0, 0, 0, 0, 3), (2, 200, 4, 2, 2.4), (10, 1000, 20, 10, 2)]


def test_a_larger_batch_does_not_win_by_having_seen_more_data():
    """In the 10 s that the small batch had, the large one got only to 2.8."""
    cases = learner("large", {0: 3, 1: 2.8, 2: 2.4, 10: 1}, [8, 8]), learner("small", GOOD)
    assert rows("target_loss, seconds_to_loss", *cases) == [(pytest.approx(2.1), 32), (pytest.approx(2.1), 8)]
    assert "v=large ended lower, at 1 after 1.33 min." in ranked(*cases).result


@pytest.mark.parametrize("useless", [FLAT, {0: 3, 2: 2.99, 10: 2.98}, {0: 3, 2: 1, 10: 9}, {0: 3, 2: None, 10: None}])
def test_a_quick_case_that_learns_nothing_or_diverges_neither_wins_nor_moves_the_target(useless):
    result, winners = judged(learner("a", useless, [0.1, 0.1]), learner("b", GOOD))
    assert "as no other reached the target loss. It reaches a held-out loss of 2.1 in 8 s" in result
    assert winners == ["b"]


def test_the_target_does_not_jump_where_the_budget_ends_just_before_an_evaluation():
    """Nine steps of the better case fit, after which its loss was about 2.05."""
    assert rows("target_loss", learner("a", GOOD, [1.01]), learner("b", SLOW, [1])) == [(pytest.approx(2.145),)] * 2


def test_learning_a_small_set_by_heart_is_not_diverging():
    ranking = ranked(learner("a", {0: 3, 2: 2, 10: 4}, epochs=5, training_loss=0.1), learner("b", SLOW))
    assert ranking.result.startswith("The winner is v=a")
    assert "The loss of v=a then rose again, to 4." in ranking.result


def test_cost_counts_the_gpus_and_their_price():
    many = learner("many", GOOD, config={"price_per_gpu_hour": 360, "nodes": 2, "ranks": 4})
    one = learner("one", GOOD, [4, 4], config={"price_per_gpu_hour": 360})
    result = ranked(many, one).result
    assert result.startswith("The winner is v=one. It is 2.000 times as cheap to the target loss as v=many")
    assert "v=many took the least time, 8 s, but at a higher price." in result


@pytest.mark.parametrize(
    ("seconds", "opening", "best"),
    [
        ([1.01, 1.01], "There is no single winner, as v=a ties with v=b.", ["a", "b"]),
        ([1, 1.5], "Could not tell which case reaches the target loss soonest.", ["a", "b"]),
        ([2], "Could not tell which case reaches the target loss soonest.", ["a", "b"]),
        ([2, 2], "The winner is v=a.", ["a"]),
    ],
)
def test_no_case_wins_without_a_verdict_over_every_other(seconds, opening, best):
    cases = learner("a", GOOD), learner("b", GOOD, seconds)
    result, winners = judged(*cases)
    assert (result[: len(opening)], winners) == (opening, best)


@pytest.mark.parametrize(
    ("curves", "target", "result"),
    [
        ([GOOD, SLOW], 1.5, "as no case reached a held-out loss of 1.5. v=0 ended lowest, at 2."),
        ([GOOD, SLOW], 3.5, "as v=0 has a held-out loss of 3 before any training."),
        ([FLAT, FLAT], None, "as no case got its held-out loss below the 3 of before training"),
        ([{0: 3, 10: 5}, {0: None, 10: None}], None, "as every case diverged."),
    ],
)
def test_there_may_be_no_winner_and_nothing_is_extrapolated(curves, target, result):
    cases = [learner(str(n), curve, config={"target_loss": target}) for n, curve in enumerate(curves)]
    said, winners = judged(*cases)
    assert said.startswith(f"There is no winner, {result}")
    assert winners == []


def test_a_case_whose_steps_ended_early_is_not_said_to_be_beaten():
    config = {"target_loss": 2.2}
    result = ranked(learner("a", GOOD, config=config), learner("b", SLOW, [0.1, 0.1], config=config)).result
    assert result.startswith("Of the cases that got there, the winner is v=a")
    assert "The steps of v=b ended before that" in result


@pytest.mark.parametrize(("seconds", "is_in_doubt"), [(0.01, True), (0.1, False)])
def test_a_small_batch_that_learned_little_but_quickly_is_not_said_to_be_beaten(seconds, is_in_doubt):
    """The winner's loss falls by 0.11 a second."""
    result, winners = judged(learner("large", GOOD), learner("small", {0: 3, 2: 2.99, 10: 2.96}, [seconds] * 2))
    assert ("The steps of v=small ended before that" in result) == ("small" in winners) == is_in_doubt


@pytest.mark.parametrize(
    ("curve", "is_in_doubt"), [({0: 3, 2: 2.4, 10: 1}, True), ({0: 3, 3: 2.2, 4: 2.05, 10: 1}, False)]
)
def test_an_order_that_rests_on_the_loss_between_two_evaluations_is_not_sure(curve, is_in_doubt):
    """The case with fewer and slower steps may have arrived in its third step, after 9 s, and the winner after 10."""
    config = {"target_loss": 2.1}
    result, winners = judged(learner("a", GOOD, config=config), learner("b", curve, [3, 3], config=config))
    assert result.startswith("The winner is v=a")
    assert ("too seldom to be sure that v=b did not need less" in result) == ("b" in winners) == is_in_doubt


def test_the_reach_is_the_winners_however_far_another_case_trained():
    far = learner("far", SLOW, [9, 9], epochs=0.8, work={"tokens": 800})
    result, _ = judged(learner("a", GOOD), far)
    assert "The measurements of v=a reach no further than 10 steps, 1,000 tokens or 10% of an epoch" in result


def test_a_case_that_starts_below_the_target_is_quoted_with_its_own_loss():
    config = {"target_loss": 3.5}
    result, _ = judged(learner("a", GOOD, config=config), learner("b", {0: 1, 10: 0.5}, config=config))
    assert "v=a has a held-out loss of 3 before any training" in result


def test_a_target_must_be_reached_in_every_repeat():
    config = {"target_loss": 2.2}
    cases = learner("a", GOOD, [1], config=config), learner("a", SLOW, [1], config=config, repeat=1)
    assert rows("outcome, seconds_to_loss, seconds_to_loss_high", *cases) == [("not reached", None, None)]


def test_losses_on_different_tokens_are_never_compared():
    cases = learner("a", GOOD), learner("b", SLOW), learner("c", {0: 1, 2: 0.9, 10: 0.5}, digest="other")
    result, winners = judged(*cases)
    assert result.startswith("There is no single winner, as the cases' held-out tokens differ")
    assert "For v=a; v=b: The winner is v=a" in result
    assert "For v=c: v=c reaches a held-out loss of 0.55 in 9 s" in result
    assert winners == []


def test_a_lone_case_that_learns_nothing_keeps_its_speed_and_its_caveats():
    ranking = ranked(learner("a", FLAT, params="{}", config={"limit": 5}))
    assert texts(ranking.table)[0][:4] == ("did not learn", "3", "4", "100 tokens/s")
    assert ranking.caveats[0].text == "The epoch has only the rows within limit."


def test_a_better_model_sets_the_start():
    cases = learner("big", {0: 1.5, 2: 1.4, 10: 1.3}, [20, 20]), learner("small", GOOD)
    assert rows("target_loss, outcome", *cases) == [(pytest.approx(1.32), each) for each in ("reached", "not reached")]


def test_cases_without_a_loss_keep_their_status():
    too_large = learner("b", GOOD, [0.1]) + learner("b", GOOD, [1], repeat=1, status="unsupported", lacks="memory")
    ranking = ranked(learner("a", SLOW), too_large, learner("c", GOOD, status="failed"))
    assert [row[:2] for row in texts(ranking.table)] == [("a", "10 s"), ("b", "does not fit"), ("c", "failed")]
    assert ranking.result.startswith("Of the cases with a result, the winner is v=a")


def test_whatever_the_curves_a_case_that_misses_the_default_target_had_what_the_winner_needed():
    draw = random.Random(0)

    def case(step, name):
        curve = dict(zip((0, 1, 4, 10), 3 - np.cumsum([0, *(draw.uniform(0.1, 0.5) for _ in range(3))]), strict=True))
        return learner(name, curve, [draw.uniform(0.1, 10)], step=step)

    stored(*(case(f"step{number}", name) for number in range(20) for name in "abc"))
    sql = """select min(seconds_to_loss) <= min(measured_seconds) + 1e-9, bool_and(steps_to_loss <= measured_steps)
        from time_to_loss group by step"""
    assert query("results", sql) == [(True, True)] * 20


def test_the_last_loss_has_a_verdict_only_after_the_same_training_and_on_the_same_tokens():
    others = {"b": (SLOW, "same"), "c": ({0: 3, 5: 2.5}, "same"), "d": (SLOW, "other")}
    stored(learner("a", GOOD), *(learner(name, c, digest=d, against="a") for name, (c, d) in others.items()))
    sql = "select params, verdict, saw_different_samples from verdicts where metric = 'held_out_loss' order by 1"
    found = [(json.loads(params)["v"], *rest) for params, *rest in query("results", sql)]
    assert found == [("b", "slower", False), ("c", None, True), ("d", None, True)]


def test_another_target_leaves_runs_comparable_and_a_worse_loss_is_a_regression():
    traits = json.dumps(Train.traits())
    before = stored(learner("a", GOOD, config={"target_loss": None, "evaluations": 8}, traits=traits))
    after = stored(learner("a", SLOW, config={"target_loss": 2.6, "evaluations": 2}, traits=traits))
    compared = json.loads(command("compare", before.name, after.name, "--format", "json").stdout)
    assert [row["metric"] for row in compared if row["regression"]] == ["held_out_loss"]
    assert {row["changes"] for row in compared} == {None}
    assert query("results", "select value from history where metric like '%_loss' order by value") == [(2,), (2.5,)]
