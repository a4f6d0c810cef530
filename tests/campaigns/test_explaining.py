"""The profiles that follow a slowdown, on a real repository and the local executor."""

import json
import signal
from contextlib import nullcontext
from pathlib import Path

import pytest
from commands import benchloom, eventually, local, query, started
from fleets import command
from repositories import commit, repository, write
from without_services import Nodes, run_request

from benchloom._campaign.revision_axis import compared_with
from benchloom._runs import slowdowns
from benchloom._runs.request import checked_request
from benchloom._store import run_paths
from benchloom._store.later_profiles import later_run
from benchloom.flows.explaining import explain_gate

# The timed trials report the library's own figure, so that no noise can change a verdict. The profiled ones call it.
BENCHMARK = """
import os, time

import benchloom
import mylib


def timed(trial):
    if not trial._config.profile:
        yield benchloom.Iteration(mylib.SECONDS * (1 + trial.repeat * mylib.SECONDS))
        return
    exec(os.environ.get("WHEN_PROFILED", ""))
    yield from trial.measure(mylib.work)
"""
LIBRARY = """import time
SECONDS = {}
def load(): time.sleep(0.002)
def parse(): time.sleep(SECONDS)
def work(): load(), parse()
"""
CAMPAIGN = "steps:\n  s: {kind: python, function: 'bench/b.py:timed', repeats: 2, lockstep: false, iterations: 1}\n"
COUNTS = "select (select count(*) from trials), (select list(status) from runs), (select list(verdict) from verdicts)"


def library(seconds):
    return {"mylib/__init__.py": LIBRARY.format(seconds)}


@pytest.fixture
def repo():
    folder = repository("repo", {"bench/b.py": BENCHMARK, "pr.yaml": CAMPAIGN} | library(0.001))
    write(folder, library(0.02))
    return folder


def gate(repo, *settings):
    request = checked_request(
        str(repo / "pr.yaml"),
        list(settings),
        [],
        None,
        Path("results").absolute(),
        None,
        None,
        revisions=compared_with("main"),
    )
    run = run_request(request)
    before = query("results", COUNTS)
    explain_gate(request, run, lambda _: nullcontext(Nodes([{}])))
    assert query("results", COUNTS) == before
    return " ".join(command("compare", "latest").output.split())


def test_a_slower_gate_names_the_function_and_its_further_trials_count_nowhere(repo, monkeypatch):
    monkeypatch.setattr(slowdowns, "_MOST_PAIRS", 2)
    assert "parse (mylib/__init__.py:4)" in gate(repo, "explain=1h")
    assert json.loads(command("explain", "--format=json").stdout)[0]["name"] == "parse"
    [run] = Path("results/runs").iterdir()
    assert "Differential flame graph" in (run / "report.html").read_text()
    assert query(run / "explanation", "select count(distinct trial_id) from profiles") == [(4,)]
    for file in run_paths.table_files(later_run(run), "call_paths"):
        file.unlink()
    assert "its files are damaged" in " ".join(command("compare", "latest").output.split())


def test_a_profiler_that_fails_is_a_note(repo, monkeypatch):
    monkeypatch.setattr(slowdowns, "_MOST_PAIRS", 1)
    said = gate(repo, "explain=1h", "env.WHEN_PROFILED=raise OSError('no ptrace')")
    assert "There is no profile of s revision=working-tree. The profiler failed: OSError: no ptrace" in said
    assert "Slower: 1 regression(s)." in said


def test_trials_that_hang_are_ended_when_the_time_is_up(repo, monkeypatch):
    monkeypatch.setattr(slowdowns._Cost, "seconds", 0.1)
    said = gate(repo, "explain=2s", "env.WHEN_PROFILED=time.sleep(600)")
    assert "No pair of its profiles ended within 2 s, though one should take about 200 ms." in said


@pytest.mark.parametrize(("setting", "note"), [("explain=false", False), ("explain=1s", True)])
def test_no_trial_starts_if_that_is_turned_off_or_not_one_pair_would_fit(repo, setting, note):
    assert ("Its profiles did not fit in 1 s" in gate(repo, setting)) == note
    assert not list(Path("results").glob("runs/*/explanation/runs"))


def test_ctrl_c_during_the_profiles_leaves_the_answer_and_its_exit_code(repo, tmp_path):
    waits = f"--set=env.WHEN_PROFILED=open('{tmp_path}/waiting', 'w'), time.sleep(600)"
    arguments = "run", repo / "pr.yaml", "--against=main", "--set=explain=1h", waits
    with started(*arguments, env=local(), cwd=tmp_path, log=tmp_path / "log") as process:
        eventually(Path("waiting").exists)
        assert "was cut off" in " ".join(command("compare", "latest").output.split())  # As after a kill.
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 1
    said = " ".join(Path("log").read_text().split())
    assert "The profiling was stopped." in said
    assert "Slower: 1 regression(s)." in said
    assert query("results", "select status from runs") == [("ok",)]


@pytest.mark.slow
def test_a_bisection_names_the_function_that_its_culprit_slowed(repo):
    commit(repo, {}, "Slow it down")
    ran = benchloom("bisect", repo / "pr.yaml", "--good=HEAD^", "--format=markdown", "--set=explain=1h", env=local())
    assert (ran.returncode, "| parse (mylib/\\_\\_init\\_\\_.py:4) | slower |" in ran.stdout) == (0, True), ran
    assert json.loads(command("explain", "--format=json").stdout)[0]["name"] == "parse"
