"""The logic of the kinds `asv` and `pytest`, with a fake clock and literal outcomes."""

import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from repositories import write

from benchloom._analysis.benchmarks import Outcome, is_moot, one_sided, remarks
from benchloom._campaign.inputs import Inputs, local_inputs, moved, relocated
from benchloom.tasks.kinds.suites.clocks import Usage, waiting_for_gpu, without_neighbours
from benchloom.tasks.kinds.suites.config import Asv, Pytest
from benchloom.tasks.kinds.suites.names import places, series_names
from benchloom.tasks.kinds.suites.timing import Rules, Stopwatch, seconds_for_each


class Timed:
    """`cost` gives the seconds of the call with a number. A set-up before each sample takes `set_up`."""

    def __init__(self, cost, rules=None, set_up=0, **keys):
        self.now, self.calls, self.turns, self._cost, self._set_up = 0.0, 0, [], cost, set_up
        config = SimpleNamespace(**{"warmup": 1, "iterations": None, "duration": None} | keys)
        watch = Stopwatch("s", self._sample, rules or Rules(), config, 0.05, self.turns.append, lambda: self.now)
        self.rows = list(watch.rows())
        self.seconds = [row.seconds for row in self.rows if not row.warmup]

    def _sample(self, calls):
        seconds = sum(map(self._cost, range(self.calls, self.calls + calls)))
        self.now, self.calls = self.now + self._set_up + seconds, self.calls + calls
        return seconds


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(2e-6, 3), st.sampled_from([None, 1, 7]), st.sampled_from([0, 1e-4, 0.3]), st.sampled_from([1, 1e5]))
def test_a_row_is_one_calls_time_whatever_the_set_up_and_the_first_call_cost(seconds, calls, set_up, first):
    timed = Timed(lambda number: seconds * (1 if number else first), Rules(calls), set_up)
    assert timed.seconds == pytest.approx([seconds] * len(timed.seconds))
    assert 1 <= len(timed.seconds) <= 50
    assert timed.turns == sorted(timed.turns)
    assert 0 == timed.turns[0] <= timed.turns[-1] < 1


def test_a_rare_stall_counts_with_its_true_weight():
    timed = Timed(lambda number: 0.02 if number % 1000 == 999 else 1e-5, duration=5)
    assert sum(timed.seconds) / len(timed.seconds) == pytest.approx(3e-5, rel=0.02)


@pytest.mark.parametrize("benchmarks", [1, 35, 5000])
def test_the_first_repeat_reaches_a_stall_at_every_hundredth_millisecond(benchmarks):
    timed = Timed(lambda number: 0.051 if number % 100 == 99 else 0.001, duration=seconds_for_each(benchmarks, 0))
    assert max(timed.seconds) == pytest.approx(0.051)


def test_prescribed_rounds_are_made_exactly_whatever_the_step_says():
    timed = Timed(lambda _: 1e-6, Rules(5, warmups=2, warmup_seconds=0, samples=7), duration=3, warmup=9)
    assert (timed.calls, len(timed.rows), len(timed.seconds)) == (45, 9, 7)


def test_prescribed_samples_stop_at_their_time_limit_but_not_before_their_least():
    limited = Rules(1, samples=100, least_samples=4, most_seconds=10)
    assert [len(Timed(lambda _, s=seconds: s, limited).seconds) for seconds in (1, 5)] == [10, 4]


def test_the_steps_iterations_give_the_number_of_rows():
    assert len(Timed(lambda _: 1e-5, iterations=4).seconds) == 4


@pytest.mark.parametrize(("is_in_use", "expected"), [(True, ["wait", "read"]), (False, ["read"])])
def test_the_clock_waits_for_a_gpu_that_the_benchmark_uses(monkeypatch, is_in_use, expected):
    events = []
    cuda = SimpleNamespace(is_initialized=lambda: is_in_use, synchronize=lambda: events.append("wait"))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    waiting_for_gpu(lambda: events.append("read"))()
    assert events == expected


@pytest.mark.parametrize(
    ("usage", "seconds"),
    [
        (Usage(0, 0, 9.5, 9.5), 10),
        (Usage(0, 2, 4, 4), 4),  # Another process had the core.
        (Usage(1, 2, 4, 4), 10),  # It may have slept.
        (Usage(0, 2, 4, 8), 10),  # Its own threads may have taken the core.
        (Usage(0, 2, 11, 11), 10),
    ],
)
def test_the_clock_leaves_out_only_the_time_that_another_process_surely_took(usage, seconds):
    walls, usages = iter([0, 1, 3, 13, 20]), iter([Usage(0, 0, 0, 0), Usage(0, 0, 0, 0), usage])
    clock = without_neighbours(walls.__next__, usages.__next__)
    assert -clock() + clock() == seconds


def outcomes(statuses, case="{}"):
    named = {series: text.partition(": ") for series, text in statuses.items()}
    return {
        s: Outcome("s", case, case, None, None, "r", s, status, why, False) for s, (status, _, why) in named.items()
    }


@pytest.mark.parametrize(
    ("baseline", "own", "expected"),
    [
        ({"a": "ok", "b": "skipped"}, {"a": "ok", "b": "skipped"}, []),
        ({"a": "ok"}, {"a": "failed: E"}, [("a", "only the baseline ran it, and here it failed: E", True)]),
        ({"a": "ok"}, {"a": "skipped"}, [("a", "only the baseline ran it, and here it was skipped", True)]),
        ({"a": "ok"}, {}, [("a", "only the baseline ran it, and here it is missing", True)]),
        ({}, {"a": "ok"}, [("a", "only this side ran it, and on the baseline it is missing", False)]),
        (
            {"m": "failed: E"},
            {"m.a": "ok"},
            [("m.a", "only this side ran it, and on the baseline it failed: E", False)],
        ),
        ({"m::a": "ok"}, {"m": "failed: E"}, [("m::a", "only the baseline ran it, and here it failed: E", True)]),
        ({"a": "failed: D"}, {"a": "failed: E"}, [("a", "neither side ran it, and it failed: E", False)]),
        ({"a": "removed"}, {}, [("a", "only the baseline has it, as it was removed from the suite", False)]),
        ({"a": "removed"}, {"a": "removed"}, []),
    ],
)
def test_a_benchmark_that_lacks_a_side_is_named_with_its_cause(baseline, own, expected):
    assert list(one_sided(outcomes(baseline), outcomes(own))) == expected


def test_a_failure_is_a_caveat_and_a_skip_is_a_note():
    said = remarks(
        list(outcomes({"c": "skipped: later", "a": "failed: E\nmore", "b": "failed: E", "d": "ok"}).values())
    )
    assert [(each.text, each.role) for each in said] == [("Failed: a, b: E", "caveat"), ("Skipped: c: later", "note")]


@pytest.mark.parametrize(
    ("baseline", "own", "moot"),
    [
        ({"test_unit.py": "failed", "test_a.py": "failed"}, {"test_a.py::test": "ok"}, ["test_unit.py"]),
        ({"a": "failed", "m.b": "skipped", "c": "ok"}, {"a": "ok", "m": "failed"}, []),
        ({"a": "removed", "b": "removed", "a(1)": "ok", "bc(1)": "ok"}, {}, ["a"]),
    ],
)
def test_a_module_without_benchmarks_and_a_moved_benchmark_are_no_gaps(baseline, own, moot):
    found = [*(replace(each, is_old_revision=True) for each in outcomes(baseline).values()), *outcomes(own).values()]
    assert [each.series for each in found if is_moot(each, found)] == moot


def test_a_nodes_copy_of_a_suite_keeps_its_place_in_the_project(tmp_path):
    write(tmp_path, {"setup.py": "", "speed/deep/test_a.py": "import installed"})
    [source] = local_inputs(config := Pytest(suite=str(tmp_path / "speed/deep")))
    copy = relocated(config, {source: moved(source, Inputs().bundle(source), "/cache/files")})
    assert (copy.suite, copy.root) == ("/cache/files/speed/deep", Path("/cache/files"))


def test_a_module_that_one_side_lacks_moves_no_other_benchmark():
    whole, lacking = list(places([0, 0, 1, 1, 1, 2, 2])), list(places([0, 0, 2, 2]))
    assert lacking == whole[:2] + whole[5:]
    assert (mixed := list(places([1, 0, 1, 0]))) == sorted(set(mixed))


def test_a_series_has_no_part_that_differs_between_processes():
    names = ["a(partial(<function f at 0x7f01>))", "a(partial(<function f at 0x7f02>))", "b({'y', 'x'}, '/r/d')"]
    expected = ["a(partial(<function f>))", "a(partial(<function f>)) #2", "b({'x', 'y'}, 'd')"]
    assert list(series_names(names, Path("/r"))) == expected
    kept = ["c({'y': 'b', 'x': 'a'})", "c({2, 10})", "c('read at 0x10')"]
    assert list(series_names(kept, Path("/r"))) == kept


@pytest.mark.parametrize(
    ("config", "suite", "own", "measured"),
    [
        (Pytest, ".", "tests/util.py lib/test_a.py lib/conftest.py lib/a_timed.py", "lib/core.py lib/testing/a.py"),
        (Pytest, ".", "perf/bench_timed.py perf/data.txt", "lib/performance.py lib/benchmark/timer.py"),
        (Pytest, "perf_tools", "perf_tools/tests/test_a.py", "perf_tools/core.py perf_tools/perf.py"),
        (Pytest, "tests/speed", "tests/speed/a.py tests/conftest.py tests/util.py conftest.py", "lib/test_a.py"),
        (Pytest, "tests/test_a.py", "tests/test_a.py tests/data.txt pytest.ini", "pyproject.toml"),
        (Pytest, "benchmarks/tool", "benchmarks/tool/test_a.py", "benchmarks/tool/setup.py benchmarks/tool/a.py"),
        (Asv, "suite", "suite/a_timed.py suite/common.py", "lib/core.py"),
        (Asv, ".", "a_timed.py", "lib.py"),
    ],
)
def test_the_benchmarks_come_from_the_working_tree_and_what_they_measure_does_not(
    tmp_path, config, suite, own, measured
):
    names, timed = f"{own} {measured}".split(), "def test_a(benchmark): pass\ndef time_a(): pass"
    root = tmp_path / "tests"  # The repository's own name says nothing.
    write(root, {name: timed if "timed" in name else "" for name in names} | {".git": ""})
    assert [name for name in names if config.owns(root / suite, root / name)] == own.split()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"suite": "gone"}, "there is no file"),
        ({"suite": "empty"}, "has no Python file"),
        ({"suite": "b/x.py"}, "is a folder"),
        ({"suite": "b", "select": "time_x("}, "not a regular expression"),
        ({"suite": "b", "ranks": 2}, "one process"),
    ],
)
def test_a_bad_suite_is_refused_with_its_cause(tmp_path, keys, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "b").mkdir()
    (tmp_path / "b/x.py").touch()
    with pytest.raises(ValueError, match=message):
        Asv(**keys)
