"""Retries, logs, resuming, and what a killed process or a full disk leaves."""

import os
import re
import subprocess
from pathlib import Path

import psutil
import pytest
from commands import (
    WITHOUT_SERVICES,
    alive,
    benchloom,
    eventually,
    local,
    query,
    started,
    user_step,
    write_campaign,
)

ATTEMPTS = "select step, list(status order by attempt) from trials group by step order by step"


class TestRetriesAndThenAResume:
    @pytest.fixture(scope="class")
    @classmethod
    def ran(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("retries")
        steps = {
            name: user_step("flaky", args={"failures": failures, "counter": str(folder / name)})
            for name, failures in (("once", 1), ("twice", 2))
        }
        steps |= {"after": user_step("known", needs=["twice"]), "wrong": user_step("computes_wrongly")}
        path = write_campaign(folder, steps, retries=1)
        first = benchloom("run", path, "--set", "seed=7", "--tag", "a=1", env=local(), cwd=folder)
        before = query(folder / "results", ATTEMPTS)
        listed = benchloom("run", "--resume", "latest", "--dry-run", "--format", "csv", cwd=folder)
        benchloom("run", "--resume", "latest", "--tag", "b=2", env=local(), cwd=folder)
        return folder / "results", first, before, listed

    def test_each_attempt_has_a_row_and_a_wrong_result_gets_only_one(self, ran):
        assert ran[2] == [
            ("after", ["blocked"]),
            ("once", ["failed", "ok"]),
            ("twice", ["failed"] * 2),
            ("wrong", ["failed"]),
        ]
        assert "3 of 4 trials did not pass" in ran[1].stderr

    def test_a_resume_runs_only_what_did_not_pass_in_the_same_run(self, ran):
        assert [line.split(",")[0] for line in ran[3].stdout.split()[1:]] == ["twice", "after", "wrong"]
        assert query(ran[0], ATTEMPTS) == [
            ("after", ["blocked", "ok"]),
            ("once", ["failed", "ok"]),
            ("twice", ["failed", "failed", "ok"]),
            ("wrong", ["failed", "failed"]),
        ]
        assert query(ran[0], "select status, tags from runs") == [("failed", '{"a": "1", "b": "2"}')]
        assert query(ran[0], "select count(*), count(distinct node) from nodes") == [(1, 1)]

    def test_no_failed_attempt_is_in_a_figure(self, ran):
        assert query(ran[0], "select value, repeats from summary where metric = 'median_seconds'") == [(1, 1)] * 3

    def test_a_failure_points_to_a_log_with_the_last_words(self, ran):
        [(run, log, error)] = query(ran[0], "select run_id, log, error from trials where step = 'once' and attempt = 0")
        path = ran[0] / "runs" / run / log
        assert error.endswith(f"Its log is {path}")
        assert str(path) in ran[1].stderr
        assert {"to standard output", "from C, with no end of line"} <= {
            line.partition("once #0: ")[0] for line in path.read_text().splitlines()
        }


def test_a_death_names_its_signal(tmp_path):
    names = ["SIGABRT", "SIGHUP", "SIGKILL", "SIGSEGV", "SIGTERM"]
    path = write_campaign(tmp_path, {name: user_step("dies_of", args={"name": name}) for name in names})
    assert benchloom("run", path, env=local()).returncode == 1
    errors = dict(query("results", "select step, error from trials"))
    assert {name: re.findall(r"SIG\w+", errors[name].splitlines()[0]) for name in names} == {n: [n] for n in names}
    assert "in dies_of" in errors["SIGSEGV"]


def test_a_resume_on_other_hardware_is_refused(tmp_path):
    path = write_campaign(tmp_path, {"raises": user_step("raises")})
    assert benchloom("run", path, env=local()).returncode == 1
    [plan] = Path("results").glob("runs/*/plan.json")
    plan.write_text(re.sub(r'"cpus": \d+', '"cpus": 999', plan.read_text()))
    result = benchloom("run", "--resume", "latest", env=local())
    assert result.returncode == 2, result.stderr
    assert "the run began on 999 CPU(s)" in result.stderr


def test_a_full_disk_stops_the_run_and_leaves_what_was_stored(tmp_path):
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    path = write_campaign(
        tmp_path, {"first": user_step("known"), "floods": user_step("floods"), "never": user_step("known")}
    )
    script = 'mkdir small; mount -t tmpfs -o size=1m none small; "$@"; code=$?; cp -r small results; exit $code'
    command = [*unshare, "sh", "-c", script, "sh", *WITHOUT_SERVICES, "run", path, "--results", "small"]
    result = subprocess.run(command, env=os.environ | local(), capture_output=True, text=True, timeout=600)
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    assert "No space left on device. What was stored can be read." in result.stderr.splitlines()[-1]
    assert query("results", "select status from runs") == [("crashed",)]
    assert query("results", "select distinct step from summary") == [("first",)]
    assert eventually(
        lambda: (
            not alive(
                psutil.Process(pid) for (pid,) in query("results", "select pid from ranks") if psutil.pid_exists(pid)
            )
        )
    )


def test_a_run_is_compared_with_the_one_before_and_a_regression_fails_it(tmp_path):
    steps = {"mine": user_step("takes_as_long_as", args={"file": str(tmp_path / "seconds")})}
    arguments = ("run", write_campaign(tmp_path, steps, repeats=2), "--compare-to", "campaign@previous")
    Path("seconds").write_text("1")
    first = benchloom(*arguments, env=local())
    assert first.returncode == 0, first.stderr
    assert "compared with nothing" in first.stderr
    Path("seconds").write_text("1000")  # A small slowdown could be put down to a busier machine.
    second = benchloom(*arguments, env=local())
    assert second.returncode == 1, second.stderr
    assert "slower" in second.stdout
    assert "1 regression(s)" in second.stderr
    assert ["1 regression(s)" in page.read_text() for page in sorted(Path("results").glob("runs/*/report.html"))] == [
        False,
        True,
    ]
    assert benchloom("run", "quickstart", "--compare-to", "nonesuch").returncode == 2


def test_a_killed_run_shows_as_crashed_leaves_nothing_and_can_be_resumed_only_then(tmp_path):
    path = write_campaign(tmp_path, {"hangs": user_step("hangs_in_c", args={"pid_file": str(tmp_path / "pid")})})
    with started("run", path, env=local(), cwd=tmp_path, log=tmp_path / "log") as run:
        [(rank,)] = eventually(lambda: query("results", "select pid from ranks semi join iterations using (trial_id)"))
        ranks = [psutil.Process(pid) for pid in (rank, int(Path("pid").read_text()))]
        assert "is still running" in benchloom("run", "--resume", "latest", env=local()).stderr
        run.kill()
    assert query("results", "select status from runs") == [("crashed",)]
    assert eventually(lambda: not alive(ranks), 300)
    assert benchloom("run", "--resume", "latest", "--set", "steps.hangs.timeout=1", env=local()).returncode == 1
    assert query("results", ATTEMPTS) == [("hangs", ["cancelled", "timeout"])]
