"""Compared cases take turns, or say why they do not."""

import json
import os
import signal
from itertools import groupby

import psutil
import pytest
from commands import SUPPORT, alive, benchloom, eventually, local, query, started, write_campaign


def pair(function, sides=(0, 1), **keys):
    function = f"{SUPPORT / 'lockstep_benchmarks.py'}:{function}"
    return {"kind": "python", "function": function, "matrix": {"args.side": list(sides)}, **keys}


def short(function, **args):
    return pair(function, warmup=0, iterations=4, args=args)


def trials_of(results, step):
    rows = query(results, f"select status, lockstep, details from trials where step = '{step}' order by params::text")
    return [(status, lockstep, json.loads(details)) for status, lockstep, details in rows]


def calls(log):
    return [line.split() for line in log.read_text().splitlines()]


class TestOneCampaign:
    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("lockstep")
        steps = {
            "long": pair("logged", warmup=0, iterations=8, args={"log": str(folder / "long")}),
            "brief": pair("logged", warmup=0, iterations=100, args={"log": str(folder / "brief"), "seconds": 0.001}),
            "quick": pair("quick"),
            "duration": pair("naps", sides=(1, 2), warmup=0, duration="0.3s"),
            "timeout": pair("naps", sides=(0.01, 1), warmup=0, iterations=30, timeout=5, args={"seconds": 1}),
            "retried": short("fails_once", marker=str(folder / "marker")) | {"retries": 1},
            "program": {"kind": "command", "run": ["sleep", "{t}"], "matrix": {"t": [0.03, 0.04]}, "iterations": 4},
            "off": pair("quick", lockstep=False),
            "insists": short("reads_ahead") | {"lockstep": True},
            "listens": short("listens", name=folder.name + str(os.getpid())),
            "shares_a_file": short("shares_a_file", path=str(folder / "data")),
            **{name: pair(name) for name in ("counts_calls", "runs_out")},
            **{name: short(name) for name in ("times_itself", "reads_ahead", "child_reads_ahead")},
            "idle_pools": short("idle_pools") | {"warmup": 1},  # A pool is at work while it starts.
            **{name: short(name) for name in ("own_total", "own_laps", "prefetches")},
            "many_series": pair("many_series", timeout=4),
            "wrong_once": short("wrong_once", marker=str(folder / "wrong")),
        }
        done = benchloom("run", write_campaign(folder, steps, repeats=1), env=local(), cwd=folder)
        assert done.returncode == 1, done.stderr  # For the timeout, and the wrong result.
        return folder

    def test_sides_alternate_and_the_idle_one_is_frozen(self, folder):
        sides, states, cpus = zip(*calls(folder / "long"), strict=True)
        assert [sorted(sides[start : start + 2]) for start in range(0, 16, 2)] == [["0", "1"]] * 8
        assert {sides[start] for start in range(0, 16, 2)} == {"0", "1"}
        assert set(states) == {psutil.STATUS_STOPPED}
        assert set(cpus) == {str(len(os.sched_getaffinity(0)))}
        assert trials_of(folder / "results", "long") == [("ok", True, {})] * 2

    def test_short_iterations_take_turns_in_blocks(self, folder):
        blocks = [len(list(block)) for _, block in groupby(side for side, *_ in calls(folder / "brief"))]
        assert sum(blocks) == 200
        assert 3 <= len(blocks) < 150

    def test_with_no_length_the_shortest_call_is_timed_in_blocks_and_judged_by_its_mean(self, folder):
        sql = "select count(*) from iterations join trials using (trial_id) where step = 'quick' group by trial_id"
        assert all(13 < rows < 10_000 for (rows,) in query(folder / "results", sql))
        assert all(details["calls/"] > 100 for *_, details in trials_of(folder / "results", "quick"))
        sql = "select metric from verdicts where step = 'quick' and not by_product"
        assert query(folder / "results", sql) == [("iteration_seconds",)]

    def test_a_duration_counts_only_its_own_turns(self, folder):
        sql = "select sum(seconds) from iterations join trials using (trial_id) where step = 'duration' group by params"
        assert min(query(folder / "results", sql))[0] > 0.2  # With the other side's turns counted, it would be 0.15.

    def test_a_timeout_counts_only_its_own_turns(self, folder):
        assert [status for status, *_ in trials_of(folder / "results", "timeout")] == ["ok", "timeout"]

    def test_a_retry_runs_both_sides_again_and_only_the_last_counts(self, folder):
        sql = "select list(status order by attempt) from trials where step = 'retried' group by params order by params"
        assert query(folder / "results", sql) == [(["superseded", "ok"],), (["failed", "ok"],)]
        assert query(folder / "results", "select distinct repeats from summary where step = 'retried'") == [(1,)]

    @pytest.mark.parametrize("step", ["program", "idle_pools", "insists"])
    def test_these_take_turns(self, folder, step):
        assert [row[:2] for row in trials_of(folder / "results", step)] == [("ok", True)] * 2

    @pytest.mark.parametrize(
        ("step", "reason"),
        [
            ("off", "lockstep is false"),
            ("times_itself", "it does not measure through Trial"),
            ("reads_ahead", "the thread reader goes on working between iterations"),
            ("prefetches", "the thread reader_0 goes on working between iterations"),
            ("child_reads_ahead", "the process sleep goes on working between iterations"),
            ("own_total", "the metric total_seconds may come from a clock of its own"),
            ("own_laps", "its iterations add up to more than its own turns"),
            ("listens", "Address already in use"),
            ("shares_a_file", "which another uses"),
        ],
    )
    def test_these_run_alone_and_say_why(self, folder, step, reason):
        trials = trials_of(folder / "results", step)
        assert [row[:2] for row in trials] == [("ok", False)] * 2
        assert any(reason in details["ran_alone"] for *_, details in trials)

    def test_an_abandoned_lockstep_leaves_no_rows(self, folder):
        assert query(folder / "results", "from iterations anti join trials using (trial_id)") == []

    @pytest.mark.parametrize("step", ["off", "counts_calls", "runs_out"])
    def test_these_keep_to_ten_iterations(self, folder, step):
        sql = f"select count(*) from iterations join trials using (trial_id) where step = '{step}' group by trial_id"
        assert query(folder / "results", sql) == [(13,), (13,)]

    def test_a_timeout_that_fits_the_iterations_is_not_passed_by_further_calls(self, folder):
        trials = trials_of(folder / "results", "many_series")
        assert [(status, "too long" in details["fixed_length"]) for status, _, details in trials] == [("ok", True)] * 2

    def test_the_side_that_passed_is_not_shown_as_trouble(self, folder):
        shown = benchloom("show", cwd=folder).stdout
        assert "RuntimeError: flaky" in shown
        assert "uperseded" not in shown

    def test_a_wrong_result_is_kept_when_its_repeat_starts_again(self, folder):
        assert [status for status, *_ in trials_of(folder / "results", "wrong_once")] == ["failed", "ok"]

    def test_a_metric_does_not_grow_with_the_speed(self, folder):
        assert query(folder / "results", "select value from metrics where metric = 'calls'") == [(13,), (13,)]
        assert [row[1] for row in trials_of(folder / "results", "counts_calls")] == [True, True]


@pytest.mark.slow
def test_a_lock_that_a_frozen_side_holds_does_not_hang_the_other(tmp_path):
    path = write_campaign(tmp_path, {"locks": short("locks", path=str(tmp_path / "lock"))}, repeats=1)
    assert benchloom("run", path, env=local(), cwd=tmp_path).returncode == 0
    assert ["frozen" in details["ran_alone"] for *_, details in trials_of(tmp_path / "results", "locks")] == [True] * 2


@pytest.mark.slow
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_further_call_that_waits_for_ever_does_not_hang_the_run(tmp_path, is_alone):
    path = write_campaign(tmp_path, {"s": pair("waits_for_more", spread=is_alone)}, repeats=1)
    assert benchloom("run", path, env=local(), cwd=tmp_path).returncode == 0
    assert query(tmp_path / "results", "select count(*) from iterations group by trial_id") == [(13,), (13,)]


def test_a_resume_runs_a_whole_repeat_again(tmp_path):
    steps = {"flaky": short("fails_once", marker=str(tmp_path / "marker"))}
    assert benchloom("run", write_campaign(tmp_path, steps, repeats=2), env=local(), cwd=tmp_path).returncode == 1
    assert benchloom("run", "--resume", "latest", env=local(), cwd=tmp_path).returncode == 0
    sql = "select repeat, attempt, list(status order by params) from trials where lockstep group by all order by all"
    assert query(tmp_path / "results", sql) == [
        (0, 0, ["superseded", "failed"]),
        (0, 1, ["ok", "ok"]),
        (1, 0, ["ok", "ok"]),
    ]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "cancelled"])
def test_no_frozen_process_outlives_the_run(tmp_path, ending):
    step = pair("leaves_a_child", duration="10m", args={"log": str(log := tmp_path / "pids")})
    path = write_campaign(tmp_path, {"long": step})
    with started("run", path, env=local(), cwd=tmp_path, log=tmp_path / "log") as run:
        eventually(lambda: log.exists() and len(log.read_text().split()) == 4)
        processes = [psutil.Process(int(pid)) for pid in log.read_text().split()]
        eventually(lambda: any(child.status() == psutil.STATUS_STOPPED for child in processes[1::2]))
        run.send_signal(ending)
        run.wait(120)
    assert eventually(lambda: not alive(processes), 300)
