"""Verdicts within and between runs, on made-up runs in the real store."""

import json
import math
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import query
from fleets import command, store
from hypothesis import given, settings
from hypothesis import strategies as st
from noisy_runs import SIMULATION, STEADY, case
from scipy import stats

from benchloom._analysis.verdicts.compare import compare, within
from benchloom._core.errors import InputError
from benchloom._store.lock import writing


def between(before, after, margin=0.02, **run):
    return compare(store(*before).folder, store(*after, **run).folder, margin)


def verdicts(comparison):
    return {row.metric: row.verdict for row in comparison.rows if not row.by_product}


def test_intervals_and_p_values_are_scipys_at_any_degrees_of_freedom():
    random = np.random.default_rng(0)

    def sample(shift):
        return np.exp(random.normal(shift, 10 ** random.uniform(-3, -1), random.choice([2, 3, 5, 10, 60])))

    samples = [(sample(0), sample(random.choice([0, 0.01, -0.3]))) for _ in range(80)]
    runs = ([t for name, pair in enumerate(samples) for t in case(name, pair[side])] for side in (0, 1))
    rows = between(*runs).rows
    assert len(rows) == 80
    for row in rows:
        before, after = map(np.log, samples[row.params["v"]])
        welch = stats.ttest_ind(after, before, equal_var=False)
        assert (row.ci_low, row.ci_high) == pytest.approx(np.exp(welch.confidence_interval()), rel=1e-6)
        assert row.ratio == pytest.approx(np.exp(after.mean() - before.mean()))
        assert row.p_value == pytest.approx(welch.pvalue, rel=1e-6, abs=0)
    ranked = sorted(rows, key=lambda row: row.p_value)
    holm = np.minimum(1, np.maximum.accumulate([row.p_value * (80 - rank) for rank, row in enumerate(ranked)]))
    assert [row.corrected_p_value for row in ranked] == pytest.approx(holm, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("after", "margin", "verdict"),
    [
        (STEADY * 1.05, 0.02, "slower"),
        (STEADY * 0.95, 0.02, "faster"),
        (STEADY * 1.05, 0.1, "same"),
        (STEADY * 1.01, 0.02, "same"),  # Sure, but too small to matter.
        (STEADY * 1.018, 0.02, "inconclusive"),  # Sure, and not surely small.
        (STEADY**20 * 1.05, 0.02, "inconclusive"),
        ([2], 0.02, None),
    ],
)
def test_the_interval_and_the_margin_decide(after, margin, verdict):
    comparison = between(case("a"), case("a", after), margin)
    [row] = comparison.rows
    assert (row.verdict, comparison.regressed) == (verdict, verdict == "slower")
    assert row.ratio == pytest.approx(stats.gmean(after) / stats.gmean(STEADY))
    assert (row.repeats_needed or 0) > 5 if verdict == "inconclusive" else row.repeats_needed is None
    assert (row.ci_low is None) == comparison.headline.endswith("with no verdict.") == (verdict is None)


def test_a_slow_looking_case_among_many_is_no_regression_but_constant_figures_do_not_hide_it():
    def run(seconds, **others):
        return case("a", seconds) + [t for name in range(30) for t in case(name, **others)]

    before, after = STEADY**5, STEADY**5 * 1.035
    among_many = between(run(before), run(after))
    assert [(row.verdict, row.note) for row in among_many.rows if row.params == {"v": "a"}] == [
        ("inconclusive", "could be chance")
    ]
    assert not among_many.regressed
    constant = {"reports": {f"count{n}": ("lower", 3) for n in range(30)}}
    assert between(case("a", before, **constant), case("a", after, **constant)).regressed


@pytest.mark.parametrize(
    ("better", "before", "after", "word", "ratio"),
    [
        ("higher", 30, 27, "worse", 0.9),
        ("higher", 30, 29.7, "same", 0.99),
        ("lower", 2, 1, "better", 0.5),
        ("lower", 0, 0, "same", 1),
        ("lower", 0, 3, "worse", None),
        ("higher", 5, 0, "worse", 0),
        ("higher", -10 * STEADY, -11 * STEADY, "worse", None),
        ("higher", -10 * STEADY, -10.01 * STEADY, "same", None),
        (None, 1, 2, "changed", 2),
        ("higher", 1, [1, math.nan, 1, math.inf, 1], "same", 1),
    ],
)
def test_quality_is_judged_in_its_own_direction(better, before, after, word, ratio):
    comparison = between(*(case("a", reports={"score": (better, values)}) for values in (before, after)))
    [row] = [row for row in comparison.rows if row.metric == "score"]
    assert (row.word, row.ratio, comparison.regressed) == (word, pytest.approx(ratio), word == "worse")


VALUES = st.lists(st.floats() | st.sampled_from([0, 1, 1, 2]), min_size=1, max_size=4)


@settings(max_examples=4)
@given(st.lists(st.tuples(VALUES, VALUES), min_size=30, max_size=30))
@pytest.mark.slow
def test_any_values_give_sound_rows_and_swapping_the_runs_never_agrees_on_a_direction(pairs):
    def run(side):
        cases = (case(n, [1] * len(pair[side]), reports={"x": ("lower", pair[side])}) for n, pair in enumerate(pairs))
        return store(*(each for trials in cases for each in trials)).folder

    first, second = run(0), run(1)
    there, back = compare(first, second), compare(second, first)
    assert there.markdown()
    for row, mirrored in zip(there.rows, back.rows, strict=True):
        assert not any(isinstance(field, float) and math.isnan(field) for field in row)
        assert row.ci_low is None or row.ci_low <= row.ratio <= row.ci_high
        assert row.p_value is None or (0 <= row.p_value <= 1 and row.p_value == pytest.approx(mirrored.p_value))
        assert row.verdict not in ("faster", "slower") or mirrored.verdict != row.verdict


def test_a_series_has_one_speed_and_by_products_fail_nothing():
    def run(noise, kind):
        reports = {"loading_seconds": ("lower", noise), "train_runtime": (None, noise)}
        return case("a", kind=kind, work={"samples": 2, "tokens": 8}, reports=reports)

    built_in = between(run(1, "train"), run(2, "train"))
    assert (verdicts(built_in), built_in.regressed) == ({"tokens_per_second": "same"}, False)
    assert {"max_seconds", "median_seconds", "loading_seconds"} < {row.metric for row in built_in.rows}
    assert verdicts(between(run(1, "seq2seq"), run(2, "seq2seq"))) == {"samples_per_second": "same"}
    assert between(run(1, "python"), run(2, "python")).regressed


def test_within_a_run_each_case_meets_its_baseline_on_its_own_node():
    small, large = {"work": {"samples": 1}, "against": "small"}, {"work": {"samples": 4}, "against": "small"}
    run = store(
        *case("small", node="a", **small),
        *case("large", STEADY * 2, node="a", **large),
        *case("small", STEADY / 4, node="b", **small),
        *case("large", STEADY * 2, node="b", model="A100", **large),
        *case("broken", node="a", status="failed", error="Out of memory\nTraceback", **large),
        *case("float8", node="a", status="unsupported", **large),
    )
    in_sql = "select node, round(ratio, 6), verdict from verdicts where not by_product order by node"
    assert query("results", in_sql) == [("a", 2, "faster"), ("b", 0.5, "slower")]
    comparison = within(run.folder)
    assert [(each.case, each.reason) for each in comparison.lost] == [("v=broken a", "failed in 5 of 5: Out of memory")]
    assert comparison.differences == [("device", "H100", "A100")]
    assert "b vs v=small | samples_per_second | 4 samples/s | 2 samples/s | 0.500 |" in comparison.markdown()
    assert command("compare", run.id).exit_code == 1


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        ({"config": {"batch_size": 1}}, {"config": {"batch_size": 2}}, "batch_size: 1 → 2"),
        ({"config": {"args": {}}}, {"config": {"args": {"n": 2}}}, "args.n: null → 2"),
        ({"config": {"threads": 1}}, {"config": {"threads": 2}}, "threads: 1 → 2"),
        ({"config": {"threads": 1}}, {"config": {"threads": 2}, "model": "A100"}, None),
        ({"config": {"timeout": 1}}, {"config": {"timeout": 2, "retries": 1, "labels": {}}}, None),
        ({"config": {"function": "/a/f.py:f"}}, {"config": {"function": "/b/f.py:f"}}, None),
        ({"config": {"function": "f.py:f"}}, {"config": {"function": "f.py:g"}}, "function: f → g"),
        ({"config": {"data": "a"}}, {"config": {"data": "b"}, "inputs": {"data": "1"}}, "data: a → b"),
        ({"config": {"data": "a"}, "inputs": {"data": "1"}}, {"config": {"data": "b"}, "inputs": {"data": "1"}}, None),
        (
            {"config": {"model": "a"}, "inputs": {"model": "1"}},
            {"config": {"model": "a"}, "inputs": {"model": "2"}},
            "model: its content changed",
        ),
        (
            {"config": {"data": {"hub": "a", "split": "train"}}, "inputs": {"data": "1"}},
            {"config": {"data": {"hub": "a", "split": "test"}}, "inputs": {"data": "1"}},
            "data.split: train → test",
        ),
    ],
)
def test_changed_work_is_incomparable(before, after, changes):
    comparison = between(case("a", **before) + case("b"), case("a", STEADY * 2, **after) + case("b"))
    row = comparison.rows[0]
    assert (row.changes, row.verdict) == (changes, "incomparable" if changes else "slower")
    assert comparison.regressed == (not changes)


def test_a_steps_output_is_followed_to_the_case_that_made_it():
    def run(digests, workers):
        for name, digest in digests.items():
            config = {"data": "chats.jsonl", "workers": workers}
            yield from case(name, [1], step="packs", kind="pack", config=config, inputs={"data": digest})
            yield from case(name, step="train", params={"packs.v": name}, config={"data": {"step": "packs"}})

    rows = between(run({"a": "1", "b": "2"}, 1), run({"a": "1", "b": "3"}, 2)).rows
    assert [row.changes for row in rows if row.step == "train"] == [None, "packs.data: its content changed"]


def test_the_environment_is_listed_and_does_not_prevent_a_verdict():
    def run(n):
        facts = {
            "inputs": {"function": f"sha256:{n}"},
            "versions": {"torch": f"2.{n}", "python": "3"},
            "model": f"G{n}",
        }
        stored = store(*case("a", config={"function": "f.py:f", "env": {"X": n}}, **facts))
        info = {"accelerators": {"driver": n, "gpus": [{"uuid": n}]}, "storage": [{"free_bytes": n}]}
        info["labels"] = {"ray.io/node-id": n}
        stored.write("nodes", "part", [{"node": "a", "info": json.dumps(info)}])
        return stored.folder

    comparison = compare(run("1"), run("2"))
    assert verdicts(comparison) == {"median_seconds": "same"}
    assert set(comparison.differences) == {
        ("accelerators.driver", "1", "2"),
        ("device", "G1", "G2"),
        ("torch", "2.1", "2.2"),
        ("env.X", "1", "2"),
        ("function's code", "1", "2"),
    }


SCORED = {"reports": {"bleu": ("higher", 30)}}
TIMED_OUT = case("a", [1], status="timeout", repeat=5)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (case("a"), [], "missing"),
        (case("a"), case("a", status="unsupported"), "unsupported in 5 of 5"),
        (case("a"), case("a") + TIMED_OUT, "timeout in 1 of 6"),
        (case("a") + TIMED_OUT, case("a") + TIMED_OUT, None),
        (case("a"), case("a", status="failed") + case("a", attempt=1), None),
        (case("a", status="failed"), [], None),
        (case("a"), case("a", flags=["non-finite"]), "it reports NaN or infinity"),
        (case("a", **SCORED), case("a"), "no value for bleu"),
        (case("a", work={"flops": 1.0}), case("a"), None),
        (case("a", kind="pack", series="tokenize"), case("a", kind="pack", series="cache"), None),
    ],
)
def test_what_passed_must_still_pass(before, after, reason):
    comparison = between(before + case("b"), after + case("b"))
    assert ([each.reason for each in comparison.lost], comparison.regressed) == ([reason] * bool(reason), bool(reason))


def test_nodes_are_matched_by_name_but_a_lone_one_may_be_renamed():
    assert verdicts(between(case("a", node="x"), case("a", STEADY * 2, node="y"))) == {"median_seconds": "slower"}
    fleet = between(case("a", node="x") + case("a", STEADY * 2, node="y"), case("a", STEADY * 2, node="y"))
    assert (verdicts(fleet), [each.case for each in fleet.lost]) == ({"median_seconds": "same"}, ["v=a x"])


@pytest.mark.parametrize(
    ("before", "after", "status", "fault"),
    [
        ([], case("a"), "ok", "nothing could be compared"),
        (case("a"), case("a", STEADY[:2]), "crashed", "the run ended as crashed"),
    ],
)
def test_no_data_is_never_a_pass(before, after, status, fault):
    comparison = between(before, after, status=status)
    assert comparison.regressed
    assert comparison.headline.startswith(f"Could not compare: {fault}.")


def test_changing_every_case_fails_nothing_and_claims_nothing():
    comparison = between(case("a"), case("a", STEADY * 2, config={"precision": "int8"}))
    assert (comparison.regressed, comparison.headline[:18]) == (False, "Could not compare:")


def test_the_command_exits_with_1_on_a_regression_and_takes_a_folder():
    old, new = store(*case("a")), store(*case("a", STEADY * 1.05))
    shutil.move(old.folder, "kept")
    result = command("compare", "kept", new.id, "--format", "json")
    [row] = json.loads(result.stdout)
    assert (result.exit_code, row["params"], row["verdict"], round(row["ratio"], 6)) == (1, {"v": "a"}, "slower", 1.05)
    assert "1.045 to 1.055" in command("compare", "kept", "latest").stdout
    assert [command("compare", "kept", "latest", "--margin", each).exit_code for each in ("6%", "0.04")] == [0, 1]
    assert command("compare", "latest", "kept").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["previous", "latest", "--results", "nowhere"], "has none"),
        (["previous", "nonsense"], "no run 'nonsense'"),
        (["latest", "latest"], "says nothing about itself"),
        (["latest"], "Name a second run"),
        *((["previous", "latest", "--margin", margin], "like 2% or 0.02") for margin in ("2", "-1%", "nan", "wide")),
    ],
)
def test_bad_input_is_refused(arguments, message):
    store(*case("a")), store(*case("a"))
    with pytest.raises(InputError, match=message):
        command("compare", *arguments)


def test_markdown_keeps_text_as_text_and_fits_a_comment():
    def run(seconds):
        return [t for n in range(200) for t in case(f"<b>{n}|{'x' * 300}", seconds)]

    text = between(run([1, 1]), run([2, 2])).markdown()
    assert text.startswith("**Slower: 200 regression(s).")
    assert "<b>" not in text
    assert len(text) < 65_536
    assert f"And {200 - text.count('| regression |')} more" in text


@pytest.mark.slow
def test_identical_code_is_rarely_called_changed_and_a_slowdown_is_caught():
    ours, pooled, _ = SIMULATION["single"](noise=0.01, slowdown=0, cases=300)
    assert ours <= 0.05 < pooled
    assert SIMULATION["single"](noise=0.01, slowdown=0.05, cases=300)[0] >= 0.95


@pytest.mark.slow
def test_identical_runs_of_50_cases_rarely_fail_however_noisy():
    assert SIMULATION["whole_runs"](noise=0.05, slowdown=0, pairs=20)[0] <= 0.05


def test_a_speed_that_the_user_reports_is_judged_beside_the_timed_one():
    def run(rate=None):
        return case("a", work={"tokens": 3}, reports=rate and {"samples_per_second": ("higher", rate)})

    slower = between(run(5), run(1))
    assert verdicts(slower) == {"tokens_per_second": "same", "samples_per_second": "slower"}
    assert slower.regressed
    assert [each.reason for each in between(run(5), run()).lost] == ["no value for samples_per_second"]


def test_a_copy_of_a_run_is_not_more_repeats_and_hides_no_name():
    run = store(*case("a", against="a"), *case("b", against="a"))
    for name in ("0-golden", f"{run.id}.bak"):
        shutil.copytree(run.folder, run.folder.with_name(name))
    assert query("results", "select repeats, baseline_repeats from verdicts") == [(5, 5)]
    assert query("results", "select repeats from summary") == [(5,), (5,)]
    assert command("compare", run.id).exit_code == 0
    with pytest.raises(InputError, match="says nothing about itself"):
        command("compare", "0-golden", run.id)


def test_a_baseline_that_is_still_running_is_never_a_pass():
    old, new = store(*case("a"), status="running"), store(*case("a"))
    with writing(old.folder):
        assert compare(old.folder, new.folder).headline.startswith("Could not compare: the baseline is still running.")
        assert compare(new.folder, old.folder).headline.startswith("Could not compare: the run is still running.")
        with pytest.raises(InputError, match=f"{old.id} is still running"):
            command("compare", old.id, new.id)


@pytest.mark.parametrize("row", [None, {"other": [1]}, {"run_id": ["r"], "status": [1]}])
def test_a_damaged_baseline_is_refused_and_costs_the_report_only_its_verdicts(row):
    old, new = store(*case("a")), store(*case("a"))
    assert command("report", new.id, "--compare-to", old.folder).exit_code == 0
    file = old.folder / "runs" / "run.parquet"
    pq.write_table(pa.table(row), file) if row else file.write_text("cut short")
    with pytest.raises(InputError, match="is damaged"):
        command("compare", old.folder, new.id)
    (new.folder / "summary").mkdir(exist_ok=True)
    (new.folder / "summary" / "compared_to.txt").write_text(old.id)
    command("report", new.id)
    assert "can no longer be read" in (new.folder / "report.html").read_text()


def test_a_new_secret_is_named_but_not_shown_and_a_rotated_one_is_no_difference():
    before = {"env": {"HF_TOKEN": "hf_1", "TOKENIZERS_PARALLELISM": "0"}}
    after = {"env": {"HF_TOKEN": "hf_2"}, "runtime_env": {"env_vars": {"WANDB_API_KEY": "k"}}}
    assert set(between(case("a", config=before), case("a", config=after)).differences) == {
        ("env.TOKENIZERS_PARALLELISM", "0", ""),
        ("runtime_env.env_vars.WANDB_API_KEY", "", "[hidden]"),
    }
