"""Existing asv and pytest-benchmark suites, through the real tools and the local executor."""

import json
from pathlib import Path

import pytest
from commands import benchloom, local, query, write_campaign
from repositories import commit, repository, write

OUTCOMES = "select distinct series, status, split_part(coalesce(error, ''), chr(10), 1) from benchmarks"
ASV = """
import os, signal, time
import lib
from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params

class Sized:
    params = [[1, 2], ["a", "b"]]
    def setup(self, n, letter):
        if (n, letter) == (1, "b"):
            raise NotImplementedError
        self.fresh = [n]
    @skip_for_params([(2, "b")])
    def time_pop(self, n, letter):
        self.fresh.pop()

class Cached:
    def setup_cache(self):
        open("made", "a").write("x")
        return [3, bytearray(b"x") * 300_000_000][0]
    def track_times_made(self, three):
        return three * len(open("made").read())
    def peakmem_little(self, three):
        pass

def peakmem_much():
    bytearray(b"x") * 300_000_000
def mem_list():
    return [0] * 1000
def timeraw_sleep():
    return "time.sleep(0.02)", "import time, lib"
def time_a_spoils():
    lib.SPOILT = True
def time_b_is_unspoilt():
    assert not hasattr(lib, "SPOILT")
def time_crash():
    os.kill(os.getpid(), signal.SIGSEGV)
def time_hang():
    time.sleep(600)
time_hang.timeout = 0.2
def time_raises():
    raise KeyError("gone")
def time_skips():
    raise SkipNotImplemented("later")
def track_nothing():
    return float("nan")
"""
PYTEST = """
import os
import lib, pytest

@pytest.fixture(params=[1, 2])
def size(request):
    return request.param

def test_wrong(benchmark):
    assert benchmark(lib.work) == "other"
def test_no_benchmark():
    raise SystemExit
def test_crash(benchmark):
    benchmark(os._exit, 3)
def test_sized(benchmark, size):
    assert benchmark(dict, function=size) == {"function": size}
    assert benchmark.stats.stats.mean > 0
def test_rounds(benchmark):
    calls, torn = [], []
    benchmark.pedantic(calls.append, setup=lambda: ((1,), {}), teardown=torn.append, rounds=7, warmup_rounds=2)
    assert len(calls) == len(torn) == 9
def test_iterations(benchmark):
    calls = []
    assert benchmark.pedantic(lambda x: calls.append(x) or x, args=(5,), rounds=2, iterations=10) == 5
    assert len(calls) == 21
def test_part_skipped(benchmark, subtests):
    benchmark(int)
    with subtests.test():
        pytest.skip()
@pytest.mark.skip(reason="later")
def test_skipped(benchmark):
    pass
"""
OPTIONS = "[pytest]\naddopts = -x -n 2 --benchmark-disable --benchmark-autosave\n"


def outcomes():
    return {series: (status, error) for series, status, error in query("results", OUTCOMES)}


def figures(metric):
    return dict(query("results", f"select series, value from summary where metric = '{metric}'"))


def test_every_type_of_asv_benchmark_runs_and_a_failure_fails_no_other():
    files = {"benchmarks/__init__.py": "", "benchmarks/b.py": ASV, "benchmarks/io.py": "import absent"}
    write(Path(), files | {"src/lib.py": "", "pyproject.toml": ""})
    result = benchloom("trial", "asv", "--set", "suite=benchmarks", "--set", "duration=10ms")
    assert result.returncode == 1, result.stderr
    assert "4 benchmarks failed: b.time_crash, b.time_hang, b.time_raises, and 1 more" in result.stderr
    found = outcomes()
    assert {series: why for series, (status, why) in found.items() if status == "failed"} == {
        "b.time_crash": "Its process was killed by SIGSEGV.",
        "b.time_hang": "Its process passed the benchmark's timeout of 0.2 s.",
        "b.time_raises": "KeyError: 'gone'",
        "io": "ModuleNotFoundError: No module named 'absent'",
    }
    skipped = {"b.Sized.time_pop(1, 'b')", "b.Sized.time_pop(2, 'b')", "b.time_skips", "b.track_nothing"}
    assert {series for series, (status, _) in found.items() if status == "skipped"} == skipped
    timed = {"b.Sized.time_pop(1, 'a')", "b.Sized.time_pop(2, 'a')", "b.time_a_spoils", "b.time_b_is_unspoilt"}
    assert figures("median_seconds").keys() == {*timed, "b.timeraw_sleep"}
    assert figures("median_seconds")["b.timeraw_sleep"] >= 0.02
    assert figures("value") == {"b.Cached.track_times_made": 3}
    assert figures("mem_bytes") == {"b.mem_list": pytest.approx(8000, rel=0.05)}
    peaks = figures("peakmem_bytes")
    assert peaks["b.peakmem_much"] - peaks["b.Cached.peakmem_little"] == pytest.approx(300e6, rel=0.05)


def test_a_pytest_suite_keeps_its_rules_and_a_failed_assertion_fails_no_other():
    files = {"tests/test_a.py": PYTEST, "tests/test_b.py": "import absent", "pytest.ini": OPTIONS}
    write(Path(), files | {"lib.py": "def work(): return 'it'", "setup.py": ""})
    result = benchloom("trial", "pytest", "--set", "suite=tests", "--set", "duration=10ms")
    assert result.returncode == 1, result.stderr
    names = "sized[1]", "sized[2]", "rounds", "iterations", "part_skipped"
    passed = [f"tests/test_a.py::test_{name}" for name in names]
    assert outcomes() == dict.fromkeys(passed, ("ok", "")) | {
        "tests/test_a.py::test_wrong": ("failed", "AssertionError: assert 'it' == 'other'"),
        "tests/test_a.py::test_crash": ("failed", "Its process exited with 3."),
        "tests/test_a.py::test_skipped": ("skipped", "later"),
        "tests/test_b.py": ("failed", "ModuleNotFoundError: No module named 'absent'"),
    }
    assert figures("median_seconds").keys() == set(passed)
    assert query("results", "select count(*) from iterations where series like '%rounds' and not warmup") == [(7,)]
    assert query("results", "select status from runs") == [("failed",)]
    assert not Path(".benchmarks").exists()


@pytest.mark.parametrize(
    ("kind", "settings", "files", "cause"),
    [
        ("asv", ["select=absent"], {}, "has no asv benchmark that matches 'absent'"),
        ("pytest", ["select=absent"], {}, "pytest chose no test"),
        ("pytest", [], {"s/conftest.py": "import absent"}, "could not run the suite: ModuleNotFoundError"),
    ],
)
def test_a_suite_that_gives_nothing_says_why(kind, settings, files, cause):
    write(
        Path(),
        {"s/__init__.py": "", "s/test_a.py": "def time_a(): pass\ndef test_a(benchmark): benchmark(int)"} | files,
    )
    result = benchloom("trial", kind, "--set", "suite=s", *(f"--set={each}" for each in settings))
    assert result.returncode
    assert cause in query("results", "select error from trials")[0][0]


# The suites' clock moves only as the library says, so that no noise can change a verdict.
LIBRARY = """
import time
now = 0.0
def clock():
    return now
def spend(seconds):
    global now
    now += seconds
def steady():
    spend(0.25)
def parse():
    spend({}), time.sleep({} / 1000)
"""
# Its processes take turns at being quick and slow. Random times would now and then look like a sure change.
NOISY = """
import functools
@functools.cache
def seconds():
    with open("{}", "a") as file:
        file.write("x")
        return [16, 1][file.tell() % 2]
def noisy():
    spend(seconds())
"""
SUITES = {
    "asv": (
        "b.time_{}",
        "import lib\ntimer = lib.clock\n",
        "def time_{0}():\n    {1}\n",
    ),
    "pytest": (
        "benchmarks/b_test.py::test_{}",
        "import lib, pytest\npytestmark = pytest.mark.benchmark(timer=lib.clock)\n",
        "def test_{0}(benchmark):\n    benchmark(lambda: {1})\n",
    ),
}


def library(seconds, more=""):
    return {"lib/__init__.py": LIBRARY.format(seconds, seconds) + more}


def suite(kind, **benchmarks):
    _, opening, each = SUITES[kind]
    source = opening + "".join(each.format(*pair) for pair in benchmarks.items())
    return {"benchmarks/__init__.py": "", f"benchmarks/{'b' if kind == 'asv' else 'b_test'}.py": source}


def run(folder, kind, *arguments, command="run", **keys):
    steps = {"s": {"kind": kind, "suite": str(folder / "benchmarks"), "duration": "10ms"}}
    campaign = write_campaign(folder, steps, **{"explain": False} | keys)
    return benchloom(command, campaign, *arguments, env=local())


def verdicts():
    return dict(query("results", "select series, verdict from verdicts where not by_product"))


@pytest.mark.parametrize("kind", SUITES)
def test_against_a_revision_only_the_slower_benchmark_is_slower_and_one_sided_ones_are_named(kind):
    name = SUITES[kind][0].format
    before = suite(kind, parse="lib.parse()", edited="lib.steady()", dropped="lib.steady()", broken="lib.old()")
    folder = repository("repo", before | library(1, "def old(): spend(1)"))
    after = suite(
        kind, parse="lib.parse()", edited="[lib.steady(), lib.steady()]", broken="lib.old()", added="lib.new()"
    )
    write(folder, after | library(2, "def new(): spend(1)"))
    result = run(folder, kind, "--against", "main", "--format", "markdown", repeats=2)
    assert result.returncode == 1, result.stderr
    assert verdicts() == {name("parse"): "slower", name("edited"): "same"}
    assert query("results", "select bool_and(lockstep) from trials") == [(True,)]
    said = result.stdout.replace("\\", "")
    assert "1 benchmark(s) ran only on the baseline; 2 benchmark(s) did not run on both sides" in said
    assert f"{name('broken')}: only the baseline ran it, and here it failed: AttributeError" in said
    assert f"{name('added')}: only this side ran it, and on the baseline it failed: AttributeError" in said
    assert f"{name('dropped')}: only the baseline has it" in said
    assert f"1 benchmark failed: {name('broken')}" in result.stderr


def test_an_edited_fixture_and_a_new_unit_test_leave_the_verdict_alone():
    fixture = "import pytest\n@pytest.fixture\ndef size(): return {}"
    test = SUITES["pytest"][1] + "@pytest.mark.parametrize('_', [object(), object()], ids=repr)\n"
    test += "def test_a(benchmark, size, _): benchmark(lib.spend, size)"
    folder = repository("repo", {"conftest.py": fixture.format(1), "benchmarks/test_a.py": test} | library(1))
    edits = {"conftest.py": fixture.format(2), "benchmarks/test_unit.py": "from lib import new"}
    write(folder, edits | library(1, "new = 1"))
    result = run(folder, "pytest", "--against", "main", "--strict", repeats=2)
    assert result.returncode == 0, result.stderr
    name = "benchmarks/test_a.py::test_a[<object object>]"
    assert verdicts() == {name: "same", f"{name} #2": "same"}


def test_a_matrix_that_shares_out_the_benchmarks_shows_them_all_and_misses_none():
    write(Path(), suite("asv", one="lib.steady()", two="lib.steady()") | library(1) | {"setup.py": ""})
    steps = {"s": {"kind": "asv", "suite": "benchmarks", "duration": "10ms", "matrix": {"select": ["one", "two"]}}}
    result = benchloom("run", write_campaign(Path(), steps, repeats=1), "--format", "markdown", env=local())
    assert result.returncode == 0, result.stderr
    assert all(f"| b.time_{name} | 250 ms" in result.stdout for name in ("one", "two")), result.stdout
    assert "ran it" not in result.stdout


def test_a_new_benchmark_is_never_no_change_and_later_repeats_run_only_what_is_unsettled(tmp_path):
    folder = repository("repo", suite("asv", steady="lib.steady()") | library(1, "def noisy(): spend(4)"))
    added = suite("asv", steady="lib.steady()", noisy="lib.noisy()", added="lib.new()")
    write(folder, added | library(1, NOISY.format(tmp_path / "processes") + "new = steady"))
    result = run(folder, "asv", "--against", "main", "--margin", "0", "--format", "markdown", max_repeats=4)
    assert result.returncode == 0, result.stderr
    assert "Could not compare: 1 benchmark(s) did not run on both sides" in result.stdout.replace("\\", "")
    ran = "select series, count(distinct repeat) from benchmarks join trials using (trial_id) group by series"
    assert dict(query("results", ran)) == {"b.time_steady": 3, "b.time_added": 3, "b.time_noisy": 4}


@pytest.mark.parametrize("kind", SUITES)
def test_a_benchmark_that_needs_what_the_other_side_holds_runs_alone(kind, tmp_path):
    lock = f"import fcntl\nheld = []\ndef hold():\n    held or held.append(open('{tmp_path}/lock', 'w'))\n"
    lock += "    fcntl.flock(held[0], fcntl.LOCK_EX | fcntl.LOCK_NB), steady()\n"
    folder = repository("repo", suite(kind, hold="lib.hold()") | library(1, lock))
    write(folder, library(2, lock))
    result = run(folder, kind, "--against", "main", "--strict", repeats=2)
    assert result.returncode == 0, result.stderr
    assert list(verdicts().values()) == ["same"]
    assert any(why.startswith("It ran alone") for _, _, why in query("results", OUTCOMES))


def test_between_two_runs_an_edited_benchmark_is_incomparable_though_the_checkout_has_moved():
    first = repository("first", suite("asv", edited="lib.steady()", parse="lib.parse()") | library(1))
    second = repository("second", suite("asv", edited="lib.spend(9)", parse="lib.parse()  # Kept.") | library(1))
    for folder in (first, second):
        assert run(folder, "asv", name="n", repeats=2).returncode == 0
    rows = json.loads(benchloom("compare", "n@previous", "n@latest", "--format", "json").stdout)
    assert {row["series"]: row["changes"] for row in rows} == {
        "b.time_edited": "the benchmark's code changed",
        "b.time_parse": None,
    }


@pytest.mark.parametrize("kind", SUITES)
def test_a_profile_has_the_projects_functions_and_none_of_the_tools(kind):
    write(Path(), suite(kind, parse="lib.parse()") | library(5) | {"setup.py": ""})
    result = benchloom("trial", kind, "--set", "suite=benchmarks", "--set", "profile=true")
    assert result.returncode == 0, result.stderr
    paths = query(
        "results", "select series, stack, name, file, iteration_seconds from call_paths order by host_seconds"
    )
    assert {series for series, *_ in paths} == {SUITES[kind][0].format("parse")}
    assert "parse" in [*paths[-1][1], paths[-1][2]]
    assert paths[-1][4] >= 0.005
    assert not [file for _, _, _, file, _ in paths if any(each in (file or "") for each in ("pytest", "asv", "timeit"))]


@pytest.mark.slow
def test_a_new_benchmark_finds_an_old_commit_and_then_runs_alone():
    folder = repository("repo", library(1))
    commits = [commit(folder, library(seconds, f"# {n}"), f"Change {n}") for n, seconds in enumerate([1, 1, 2, 2])]
    write(folder, suite("pytest", parse="lib.parse()", steady="lib.steady()"))
    result = run(folder, "pytest", "--good", commits[0], "--format", "json", command="bisect")
    assert [row["commit"] for row in json.loads(result.stdout) if row["culprit"]] == [commits[2]], result.stderr
    assert query("results", "select count(distinct run_id) from benchmarks where series like '%steady'") == [(1,)]
