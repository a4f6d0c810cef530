"""Which operator or function a difference is charged to, and how sure that is."""

import random
from statistics import mean, stdev

import duckdb
import pytest
from profiled_runs import noisy, profiled_run
from scipy import stats

import benchloom
from benchloom._analysis.profiles.explain import explain
from benchloom._store.definitions import statement

PYTHON = {"work": 1, "work/parse": 4, "work/render": 3, "work/render/quote": 2, "work/save/json.dumps": 2}
ATTENTION = "work/Block/aten::sdpa"
TORCH = {"work/Block/aten::linear/aten::addmm": (6, 4), f"{ATTENTION}/aten::flash": (3, 1), "work/Block": (1, 1)}
GPU = {"Net/aten::mm": 1, "Net/aten::mm/<gemm>": 6, "Net/aten::relu/<relu>": 3, "cuda::sync": 8, "load": 1}


def without(profile, part):
    return {path: value for path, value in profile.items() if part not in path}


CHANGES = {
    "slower": (PYTHON, PYTHON | {"work/render/quote": 5}),
    "faster": (PYTHON, PYTHON | {"work/parse": 1}),
    "gone": (PYTHON, without(PYTHON, "parse")),
    "in_callees": (PYTHON, PYTHON | {"work/check": 0.1, "work/check/quote": 2, "work/check/parse": 2}),
    "in_library": (PYTHON, PYTHON | {"work/parse/copy.deepcopy/copy.of_list": 3, "work/parse/copy.deepcopy": 0.5}),
    "wrapped": (PYTHON, {path.replace("work/", "work/run/"): time for path, time in PYTHON.items()} | {"work": 3}),
    "renamed": (PYTHON, without(PYTHON, "parse") | {"work/read": 4, "work/render": 4}),
    "successor": (PYTHON, without(PYTHON, "parse") | {"work/read": 7}),
    "recursive": (PYTHON, PYTHON | {"work/parse/parse": 1, "work/parse/parse/parse": 2}),
    "more_calls": (TORCH, TORCH | {"work/Block/aten::linear/aten::addmm": (9, 6)}),
    "fewer_calls": (TORCH, TORCH | {"work/Block/aten::linear/aten::addmm": (3, 2)}),
    "copy": (TORCH, TORCH | {"work/Block/aten::clone/aten::copy_": (2, 1)}),
    "attention": (
        TORCH,
        without(TORCH, "flash") | {f"{ATTENTION}/aten::bmm": (2.5, 2), f"{ATTENTION}/aten::softmax": (2, 1)},
    ),
    "kernel": (GPU, without(GPU, "gemm") | {"Net/aten::mm/<other>": 9, "cuda::sync": 11}),
    "loader": (GPU, GPU | {"load": 4}),
    "machine": (PYTHON, {path: 1.3 * time for path, time in PYTHON.items()} | {"work": 2}),
    "unseen": (PYTHON | {"timed": 6}, PYTHON | {"work/parse": 6, "timed": 10}),
    "inflated": (PYTHON | {"timed": 4}, PYTHON | {"work/parse": 7, "timed": 5}),
}


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    noise = random.Random(0)
    steps = {step: {"old": noisy(old, noise), "new": noisy(new, noise)} for step, (old, new) in CHANGES.items()}
    run = profiled_run("run", steps, tmp_path_factory.mktemp("results"))
    return {each.pair.case.step: each for each in explain(run).pairs}


@pytest.mark.parametrize(
    ("step", "name", "change", "milliseconds"),
    [
        ("slower", "quote", "slower", 3),
        ("faster", "parse", "faster", -3),
        ("gone", "parse", "gone", -4),
        ("in_callees", "check", "new", 4.1),
        ("in_library", "parse", "slower", 3.5),
        ("wrapped", "work", "slower", 2),
        ("renamed", "render", "slower", 1),
        ("successor", "read", "slower", 3),
        ("recursive", "parse", "slower", 3),
        ("more_calls", "aten::addmm", "called more often", 3),
        ("fewer_calls", "aten::addmm", "called less often", -3),
        ("copy", "aten::copy_", "new", 2),
        ("attention", "aten::sdpa", "slower", 1.5),
        ("loader", "load", "slower", 3),
        ("inflated", "parse", "slower", 3),
    ],
)
def test_one_change_is_one_row(explained, step, name, change, milliseconds):
    [row] = explained[step].findings
    assert (row.name, row.change) == (name, change)
    assert row.ci_low < milliseconds / 1000 < row.ci_high
    assert row.share == pytest.approx(1, abs=0.1)


def test_a_function_is_matched_although_its_line_moved_and_shown_at_its_new_line(explained):
    assert [(row.file, row.line) for step in ("slower", "gone") for row in explained[step].findings] == [
        ("bench.py", 11),
        ("bench.py", 10),
    ]


def test_a_row_says_where_its_difference_lies(explained):
    library, copy, attention = (explained[step].rows[0] for step in ("in_library", "copy", "attention"))
    assert (library.callers, library.callees) == (["work"], ["deepcopy", "of_list"])
    assert copy.callers == ["Block", "aten::clone"]
    assert (attention.added, attention.removed) == (["aten::bmm", "aten::softmax"], ["aten::flash"])


def test_the_devices_rows_lead_if_they_explain_the_difference_and_the_hosts_wait_gets_no_share(explained):
    kernel, wait = explained["kernel"].findings
    assert (kernel.name, kernel.clock, kernel.added, kernel.removed) == ("aten::mm", "device", ["<other>"], ["<gemm>"])
    assert (wait.name, wait.clock, wait.share) == ("cuda::sync", "host", None)
    assert explained["loader"].totals.leading_clock == "host"


def test_on_a_slower_machine_the_row_that_grew_more_than_the_rest_is_first(explained):
    first, *rest = explained["machine"].findings
    assert (first.name, first.change, {row.change for row in rest}) == ("work", "slower", {"like the rest"})
    assert explained["machine"].totals.common_factor == pytest.approx(1.3, abs=0.02)


def test_shares_are_of_the_timed_difference(explained):
    assert explained["unseen"].rows[0].share == pytest.approx(0.5, abs=0.03)
    assert explained["unseen"].totals.unexplained_share == pytest.approx(0.5, abs=0.03)


def test_no_time_is_lost_or_counted_twice(explained):
    for step, sides in CHANGES.items():
        rows = explained[step].rows
        given = [[v[0] if isinstance(v, tuple) else v for v in without(side, "timed").values()] for side in sides]
        found = sum(row.baseline_seconds for row in rows), sum(row.seconds for row in rows)
        assert found == pytest.approx([sum(each) / 1000 for each in given], rel=0.015), step


def test_a_flame_has_colour_only_on_the_way_to_a_named_row(explained):
    assert {flame.name for flame in explained["slower"].flames if flame.named_difference} == {"work", "render", "quote"}


def test_pairs_cancel_what_slowed_both_sides_of_a_repeat_and_two_runs_get_welchs_interval():
    old, new = [10, 20, 15, 30], [11, 21.2, 15.9, 31.1]
    profiles = [[{"work": time} for time in side] for side in (old, new)]
    [paired] = explain(profiled_run("both", {"s": {"old": profiles[0], "new": profiles[1]}})).pairs[0].rows
    before, after = (profiled_run(name, {"s": {"x": side}}) for name, side in zip("ab", profiles, strict=True))
    [apart] = explain(after, before).pairs[0].rows
    for row, test in (paired, stats.ttest_rel(new, old)), (apart, stats.ttest_ind(new, old, equal_var=False)):
        assert (1000 * row.ci_low, 1000 * row.ci_high) == pytest.approx(test.confidence_interval(), rel=2e-3)
    assert (paired.change, apart.change) == ("slower", None)


def test_a_row_that_a_trial_lacks_took_no_time_there_and_a_repeat_with_one_side_is_left_out():
    new = [{"work": 5, "work/rare": 3}, {"work": 5}, {"work": 5}, {"work": 50}]
    [pair] = explain(profiled_run("run", {"s": {"old": [{"work": 5}] * 3, "new": new}})).pairs
    rare = next(row for row in pair.rows if row.name == "rare")
    assert (pair.totals.repeats, rare.seconds, rare.change) == (3, pytest.approx(0.001), None)


def test_other_calls_are_named_however_noisy_their_time_is():
    noise, changes = random.Random(0), ("more_calls", "copy", "attention")
    steps = {
        step: dict(zip("ab", (noisy(side, noise, 2, 0.1) for side in CHANGES[step]), strict=True)) for step in changes
    }
    rows = [pair.findings[0] for pair in explain(profiled_run("run", steps)).pairs]
    assert [row.change for row in rows] == ["other calls", "new", "called more often"]
    assert all(row.ci_low < 0 for row in rows)


def test_one_trace_a_side_has_differences_and_no_interval_and_other_kernels_meet_in_their_operator():
    amd = {path.replace("<", "<hip_"): time * 2 if "gemm" in path else time for path, time in GPU.items()}
    before, after = profiled_run("a", {"h100": {"x": [GPU]}}), profiled_run("b", {"mi300": {"x": [amd | {"load": 7}]}})
    first = explain(after, before).pairs[0].findings[0]
    assert (first.name, first.difference, first.ci_low) == ("aten::mm", pytest.approx(0.006), None)


def test_a_single_case_lists_where_its_time_goes():
    profiles = noisy(PYTHON | {"work/save/json.dumps": 8}, random.Random(0))
    [pair] = explain(profiled_run("run", {"s": {"x": profiles}})).pairs
    assert [row.name for row in pair.findings] == ["dumps", "parse", "render", "quote", "work"]
    first, times = pair.rows[0], [each["work/save/json.dumps"] / 1000 for each in profiles]
    assert (first.callers, first.baseline_seconds, first.seconds) == (["save"], None, pytest.approx(mean(times)))
    assert first.ci_high - first.seconds > 2.776 * stdev(times) / 5**0.5
    assert sum(row.share for row in pair.rows) == pytest.approx(1)


def test_identical_code_with_many_noisy_rows_rarely_names_any():
    noise, profile = random.Random(1), {f"work/f{number}": 1 + number for number in range(12)}
    steps = {f"s{n}": {side: noisy(profile, noise, 4, 0.3) for side in ("old", "new")} for n in range(100)}
    pairs = explain(profiled_run("run", steps)).pairs
    assert len(pairs) == 100
    assert sum(any(row.change not in (None, "inconclusive") for row in pair.rows) for pair in pairs) <= 5


def test_students_t_is_right_far_into_its_tail():
    connection = duckdb.connect()
    connection.execute(statement("_student_t_at"))
    query = "select p, df, _student_t_at(p, df) from unnest(?::double[]) ps(p), unnest(?::double[]) dfs(df)"
    for p, df, t in connection.execute(query, [[0.05, 1e-2, 1e-3, 1e-6], [1, 2, 2.4, 3, 4.5, 7, 30, 999]]).fetchall():
        assert t == pytest.approx(stats.t.isf(p / 2, df), rel=2e-3)


def test_the_samplers_slowing_is_undone_so_that_cheap_calls_do_not_outrank_a_sleep(tmp_path):
    noise, old = random.Random(0), {"work/small": 12, "work/load": 3, "timed": 5}
    new = old | {"work/small_more": 3, "work/nap": 1, "timed": 6.5}
    sides = {"old": noisy(old, noise, noise=0.001), "new": noisy(new, noise, noise=0.001)}
    [pair] = explain(profiled_run("run", {"s": sides}, tmp_path)).pairs
    assert [(row.name, round(row.difference * 1000, 1)) for row in pair.findings] == [("nap", 1), ("small_more", 0.5)]
    with benchloom.connect(tmp_path) as results:
        [(seconds,)] = results.sql("select avg(host_seconds) from profiles where name = 'small'").fetchall()
    assert seconds == pytest.approx(0.002, rel=0.02)


def test_a_few_more_calls_do_not_vouch_for_a_difference_that_is_noise(tmp_path):
    old = [{"work/noisy": (2, 100), "work/guilty": (2, 1)}] * 3
    new = [{"work/noisy": (time, 115), "work/guilty": (3, 1), "timed": 5} for time in (2, 2.3, 8)]
    [pair] = explain(profiled_run("run", {"s": {"old": old, "new": new}}, tmp_path)).pairs
    assert [row.name for row in pair.findings if row.change != "inconclusive"] == ["guilty"]
