"""`benchloom import` of asv's and pytest-benchmark's results. asv 0.6 wrote those in `support/asv-results`."""

import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import pytest
from commands import ROOT, query
from fleets import command
from hypothesis import given
from hypothesis import strategies as st

from benchloom._core.errors import InputError
from benchloom._formats.finding import find
from benchloom._formats.suites import asv

ASV_RESULTS = ROOT / "tests/support/asv-results"
TESTS = """
import pytest

@pytest.mark.parametrize("size", [10, 20])
def test_sort(benchmark, size):
    benchmark.pedantic(sorted, [range(size)], rounds=3, iterations=5)
"""


def save(name, document):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    return path


def imported(*arguments):
    return json.loads(command("import", *arguments, "--format", "json").stdout)


def runs_at(path, tool=None):
    return [found.read() for found in find(Path(path), tool)]


def figures(run):
    return {(each.series, each.name): each.value for trial in run.trials for each in trial.metrics}


def of_asv(results, day=1, machine="desk", environment="py3.11"):
    head = {"version": 2, "commit_hash": f"{99 - day:02}" * 20, "date": day * 86_400_000, "env_name": environment}
    return head | {
        "params": {"machine": machine},
        "result_columns": ["result", "params", "version"],
        "results": results,
    }


def save_asv(document):
    folder = Path("asv", document["params"]["machine"])
    save(folder / "machine.json", {"machine": folder.name, "version": 1})
    return save(folder / f"{document['commit_hash'][:8]}-{document['env_name']}.json", document)


def of_pytest(median=1.0, time="2025-01-02T03:04:05", node="runner", cpu="EPYC", **stats):
    return {
        "machine_info": {"node": node, "cpu": {"brand_raw": cpu}, "python_version": "3.11.7", "system": "Linux"},
        "commit_info": {"id": "abc", "dirty": True, "branch": "faster"},
        "benchmarks": [{"fullname": "t.py::test_a", "stats": {"median": median, **stats}}],
        "datetime": time,
    }


def test_asvs_own_folder_keeps_its_figures_names_failures_and_skips():
    shutil.copytree(ASV_RESULTS, ".asv/results")
    save(".asv/html/graphs/0001-a.json", "not a result")
    ran = command("import", ".asv")
    assert "Skipped" not in ran.stderr
    assert sorted(query("results", "select series, metric, value, unit, better, ci_low from summary")) == [
        ("suite.Sort.time_sort(10, 'up')", "median_seconds", 2.139899333997164e-06, "s", "lower", None),
        ("suite.Sort.time_sort(100, 'down')", "median_seconds", 3.515499884088058e-06, "s", "lower", None),
        ("suite.mem_list", "mem_bytes", 8056, "B", "lower", None),
        ("suite.peakmem_list", "peakmem_bytes", 35975168, "B", "lower", None),
        ("suite.track_words", "value", 42, "words", "lower", None),
    ]
    assert sorted(query("results", "select params ->> 'benchmark', status from trials where status != 'ok'")) == [
        ("suite.Sort.time_sort(10, 'down')", "unsupported"),
        ("suite.Sort.time_sort(100, 'up')", "failed"),
        ("suite.time_broken", "failed"),
    ]
    assert query("results", "select count(*), count(distinct series) from iterations") == [(6, 2)]
    [file] = ASV_RESULTS.glob("desk/*-*.json")
    assert [row["new"] for row in imported(ASV_RESULTS, file, "--from", "asv")] == [False]


def test_a_session_of_pytest_benchmark_is_one_run_in_both_of_its_files():
    save("test_speed.py", TESTS)
    options = "--benchmark-json=report.json", "--benchmark-autosave", "--rootdir=."
    subprocess.run([sys.executable, "-m", "pytest", "test_speed.py", *options], check=True, capture_output=True)
    report = json.loads(Path("report.json").read_text())
    [saved_file] = Path(".benchmarks").glob("*/*.json")
    save(saved_file, json.loads(saved_file.read_text()) | {"datetime": report["datetime"]})  # A minute may have ended.
    [saved] = runs_at(".benchmarks", "pytest-benchmark")
    assert not any(saved.trials[0].samples.values())
    assert [row["run_id"] for row in imported("report.json", ".benchmarks")] == [saved.id]
    medians = {f"test_speed.py::test_sort[{each['param']}]": each["stats"]["median"] for each in report["benchmarks"]}
    assert dict(query("results", "select series, value from summary")) == medians
    assert dict(query("results", "select series, median(seconds) from iterations group by series")) == medians


def test_history_follows_the_commits_and_marks_the_step_on_its_machine_alone(monkeypatch):
    monkeypatch.setattr("benchloom._formats.storing.write_summaries", lambda folder: None)  # They are only a cache.
    for day in range(1, 11):  # The files' names run against their dates.
        save_asv(of_asv({"s.time_a": [[(1 if day < 7 else 2) + day % 2 / 100]]}, day))
    save_asv(of_asv({"s.time_a": [[9]]}, 3, machine="laptop"))
    save_asv(of_asv({"s.time_a": [[9]]}, 4, environment="py3.9"))
    assert len(imported("asv")) == 12
    assert query("results", "select git_commit, started_at from history where stepped") == [
        ("92" * 20, datetime(1970, 1, 8, tzinfo=UTC))
    ]
    assert query("results", "select count(distinct case_id), min(campaign), min(step) from history") == [
        (3, "benchmarks", "asv")
    ]


def test_a_run_of_pytest_benchmark_has_its_own_time_commit_branch_and_machine():
    imported(save("a.json", of_pytest(time="2025-01-02T05:04:05+02:00")), "--campaign", "parser")
    assert query("results", "select campaign, started_at, git_commit, git_dirty, git_branch from runs") == [
        ("parser", datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC), "abc", True, "faster")
    ]
    assert query("results", "select node, device_name from ranks") == [("runner", "EPYC")]
    assert query("results", "select count(*) from iterations") == [(0,)]


def test_a_detached_commit_is_not_taken_for_the_main_branch():
    [run] = runs_at(save("a.json", of_pytest() | {"commit_info": {"id": "abc", "branch": "(detached head)"}}))
    assert run.git_branch == "HEAD"


def test_a_benchmark_that_was_edited_between_two_imports_starts_a_line():
    for day, version in enumerate(["old", "new"], 1):
        save_asv(of_asv({"s.time_a": [[day], [], version]}, day))
        save("asv/benchmarks.json", {"s.time_a": {"version": version}})
        imported("asv")
    lines = "select series, benchmark_version, previous_run_id from history order by started_at"
    assert query("results", lines) == [("s.time_a", "old", None), ("s.time_a", "new", None)]


def test_runners_with_one_processor_share_a_line_whatever_their_names():
    files = [
        save(f"{n}.json", of_pytest(node=n, cpu=cpu)) for n, cpu in zip("abc", ["EPYC", "EPYC", "M1"], strict=True)
    ]
    first, second, third = (runs_at(file)[0].trials[0].params for file in files)
    assert first == second != third


@pytest.mark.parametrize("stats", [{"data": [1, "... omitted"]}, {"data": [1, 2], "rounds": 900}])
def test_data_that_was_cut_gives_the_median_and_no_iterations(stats):
    [run] = runs_at(save("a.json", of_pytest(3, **stats)))
    assert figures(run) == {("t.py::test_a", "median_seconds"): 3}
    assert run.trials[0].samples == {"t.py::test_a": []}


def test_results_of_a_benchmarks_earlier_code_are_another_series():
    file = save_asv(of_asv({"s.time_a": [[1], [], "0123456789"], "s.time_b": [[2], [], "new"], "s.time_c": [[3]]}))
    [alone] = runs_at(file)
    save("asv/benchmarks.json", {f"s.time_{name}": {"version": "new"} for name in "abc"} | {"version": 2})
    [run] = runs_at("asv")
    assert [series for series, _ in figures(run)] == ["s.time_a [version 01234567]", "s.time_b", "s.time_c"]
    assert run.id == alone.id


def test_asvs_first_format_gives_the_same_run_as_its_second():
    old = {"s.time_a": 1.5, "s.MemB": {"result": [1, 2], "params": [["1", "2"]]}, "s.time_c": None}
    new = {"s.time_a": [[1.5]], "s.MemB": [[1, 2], [["1", "2"]]], "s.time_c": []}
    first, second = asv.read(Path("a"), of_asv(old) | {"version": 1}), asv.read(Path("a"), of_asv(new))
    assert figures(first) == {
        ("s.time_a", "median_seconds"): 1.5,
        ("s.MemB(1)", "mem_bytes"): 1,
        ("s.MemB(2)", "mem_bytes"): 2,
    }
    assert first.id == second.id


@given(st.lists(st.lists(st.sampled_from(["1", "2", "'a'"]), min_size=1, max_size=3), max_size=3), st.data())
def test_every_result_of_asv_is_one_figure_or_one_trial_that_says_why_not(params, data):
    values = st.sampled_from([None, float("nan"), "text", 0, 1.5, -2])
    results = [data.draw(values) for _ in product(*params)]
    run = asv.read(Path("a"), of_asv({"s.track_a": [results, params]}))
    assert list(figures(run).values()) == [value for value in results if value in (0, 1.5, -2)]
    assert len(figures(run)) + sum(trial.status != "ok" for trial in run.trials) == len(results)


@pytest.mark.parametrize(
    ("document", "tool", "cause"),
    [
        (of_pytest(-1), None, "benchmarks.0.stats.median: Input should be greater"),
        (of_pytest(time="yesterday"), None, "datetime: Input should be"),
        (of_pytest() | {"benchmarks": []}, None, "has no benchmarks"),
        (of_pytest() | {"benchmarks": of_pytest()["benchmarks"] * 2}, None, "2 times"),
        (of_pytest(), "asv", "not a result file of asv"),
        ([], "pytest-benchmark", "must be an object"),
        (of_asv({"s.time_a": [[1], [["1", "2"]]]}), None, "needs 2 result"),
        (of_asv({"s.time_a": 1}), None, "not a list of its result_columns"),
        (of_asv({"s.time_a": [[1]]}) | {"version": 3}, None, "format 3"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_fault(document, tool, cause):
    with pytest.raises(InputError, match=cause):
        runs_at(save("a.json", document), tool)


@pytest.mark.parametrize("options", [[], ["--from", "asv"]])
def test_a_damaged_file_is_named_and_the_others_are_stored(options):
    save_asv(of_asv({"s.time_a": [[1]]}, 1))
    save(save_asv(of_asv({}, 2)), '{"commit_hash": "97')
    with pytest.raises(InputError, match=r"97979797-py3.11.json:1: this is not JSON"):
        imported("asv", *options)
    assert query("results", "select value from summary") == [(1,)]
