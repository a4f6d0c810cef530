"""`--against`, `repeats: auto` and `bisect`, on a real repository and the local executor."""

import json
import os
from pathlib import Path

import pytest
from commands import benchloom, eventually, local, query, started
from repositories import BENCHMARK, commit, git, library, repository, write

KIND = """import benchloom
class Config(benchloom.Step): ...
def run(trial, config):
    yield benchloom.Metric("cost", {}, better="lower")
KIND = benchloom.Kind(Config, run, needs_torch=False)
"""


@pytest.fixture
def repo():
    return repository("repo")


def test_a_program_runs_with_the_files_of_each_revision(repo):
    figure = {"speed": {"pattern": "(.+)", "better": "higher"}}
    step = {"kind": "command", "run": ["cat", "speed"], "files": ["speed"], "metrics": figure, "repeats": 2}
    commit(repo, {"pr.yaml": json.dumps({"steps": {"tool": step}}), "speed": "100"})
    write(repo, {"speed": "50"})
    assert benchloom("run", repo / "pr.yaml", "--against=main", env=local()).returncode == 1
    assert query("results", "select ratio, verdict from verdicts where metric = 'speed'") == [(0.5, "slower")]


def test_only_unsettled_cases_get_more_repeats_also_after_a_crash(repo, tmp_path):
    script = (repo / "bench/b.py").read_text().replace("**_", "noisy").replace("mylib.NOISE", "0.1 * noisy")
    first, second = (f"pathlib.Path({str(tmp_path / name)!r})" for name in ("first", "second"))
    script = script.replace(  # The second trial of an added repeat waits, once, to be killed.
        "    luck =",
        f"""    import pathlib, time
    if trial.repeat == 5 and not {second}.exists():
        ({second}.touch(), time.sleep(600)) if {first}.exists() else {first}.touch()
    luck =""",
    )
    commit(repo, {"bench/b.py": script})
    write(repo, library(1.001))
    options = "--against=main", "--strict", "--set=steps.train.matrix={args.noisy: [0, 1]}", "--set=max_repeats=7"
    with started("run", repo / "pr.yaml", *options, env=local(), cwd=tmp_path, log=tmp_path / "log") as process:
        eventually(Path("second").exists)
        process.kill()
    ran = benchloom("run", "--resume=latest", env=local())
    assert ran.returncode == 1, ran.stderr
    assert "Against revision main: Could not tell" in ran.stderr
    counts = """select params ->> '$."args.noisy"', git_dirty, max(repeat), bool_and(status = 'ok') from _last_trials
        group by all order by all"""
    assert query("results", counts) == [
        (n, dirty, last, True) for n, last in (("0", 2), ("1", 6)) for dirty in (False, True)
    ]
    assert [benchloom("compare", "latest", *flag).returncode for flag in ([], ["--strict"])] == [0, 1]


@pytest.mark.slow
def test_bisect_skips_broken_commits_and_names_the_culprit(repo):
    good = git(repo, "rev-parse", "HEAD")
    culprit = commit(repo, library(1.3), "Slow it down")
    unbuilt = commit(repo, {"broken": ""})
    fails = commit(repo, {"broken": None, "mylib/__init__.py": "raise RuntimeError"})
    commit(repo, library(1.3))
    bad = commit(repo, {})
    commit(repo, {}, "Past the range")
    options = f"--good={good}", f"--bad={bad}", "--format=json", "--set=build=test ! -e broken"
    ran = benchloom("bisect", repo / "pr.yaml", *options, env=local())
    assert ran.returncode == 0, ran.stderr
    rows = [(row["commit"], row["result"], row["culprit"]) for row in json.loads(ran.stdout)]
    skipped = [(each, "skipped", False) for each in (unbuilt, fails)]
    assert rows == [(good, "good", False), (culprit, "bad", True), *skipped, (bad, "bad", False)]
    assert f"The culprit is {culprit[:10]} (Slow it down). Its ratio to its parent is 0.770" in ran.stderr


def test_a_killed_bisection_goes_on_where_it_was(repo, tmp_path):
    waits = f"""import os, time
    if trial.repeat == 1 and mylib.SECONDS == 1.001 and not os.path.exists({str(tmp_path / "waiting")!r}):
        open({str(tmp_path / "waiting")!r}, "w"), time.sleep(600)
    luck ="""
    good = commit(repo, {"bench/b.py": BENCHMARK.replace("luck =", waits)})
    commit(repo, library(1.001))
    culprit = commit(repo, library(1.3))
    arguments = "bisect", repo / "pr.yaml", f"--good={good}"
    with started(*arguments, env=local(), cwd=tmp_path, log=tmp_path / "log") as process:
        eventually(Path("waiting").exists)
        process.kill()
    passed = "select trial_id from trials where status = 'ok' and repeat = 0"
    before = query("results", passed)
    commit(repo, {}, "Moves HEAD")
    ran = benchloom("bisect", "--resume", "--format=json", env=local())
    assert [row["commit"] for row in json.loads(ran.stdout) if row["culprit"]] == [culprit], ran.stderr
    assert set(before) < set(query("results", passed))
    # The ends, the middle commit, and two to confirm. None has run twice, and the second has run only its last repeats.
    assert query("results", "select status from runs") == [("ok",)] * 4
    assert (len(before), len(query("results", passed))) == (4, 8)
    assert not list(Path("results").glob("runs/*/report.html"))


def test_a_kind_that_the_project_installs_is_the_revisions(repo, tmp_path):
    commit(repo, {"src/my_kind.py": KIND.format(1), "pr.yaml": "steps: {s: {kind: mine, repeats: 1}}"})
    write(repo, {"src/my_kind.py": KIND.format(2)})
    entry = {"x-1.dist-info/entry_points.txt": "[benchloom.kinds]\nmine = my_kind:KIND"}
    write("site", {"my_kind.py": KIND.format(2), "x-1.dist-info/METADATA": "Name: x\nVersion: 1"} | entry)
    env = local() | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{tmp_path}/site"}
    ran = benchloom("run", repo / "pr.yaml", "--against=main", env=env)
    assert query("results", "select ratio from verdicts where metric = 'cost'") == [(2,)], ran.stderr
