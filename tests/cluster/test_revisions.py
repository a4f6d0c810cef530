"""`--against` and `bisect`, on a real repository, Prefect and Ray."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from commands import benchloom, query
from repositories import commit, git, library, repository, snapshot, write
from workflows import run_step, runner, step_named


@pytest.fixture
def repo():
    return repository("repo")


def deployment_run(served, name, **parameters):
    command = [
        sys.executable,
        "-m",
        "prefect",
        "deployment",
        "run",
        name,
        "--watch",
        "--params",
        json.dumps(parameters),
    ]
    return subprocess.run(command, env=os.environ | served.env, capture_output=True, text=True, timeout=600)


def test_a_worktree_is_measured_with_its_own_library_and_never_the_starting_folders(served, repo):
    git(repo, "worktree", "add", "--quiet", "../worktree")
    write("worktree", library(2))
    write("lone", {"bench/b.py": (repo / "bench/b.py").read_text()})
    functions = [f"{folder}/bench/b.py:train" for folder in (".", "../worktree", "../lone")]
    benchloom("run", "pr.yaml", f"--set=steps.train.matrix.function={json.dumps(functions)}", cwd=repo, env=served.env)
    assert query(repo / "results", "select round(seconds) from iterations order by all") == [(1,), (2,)]
    [(error,)] = query(repo / "results", "select error from trials where status = 'failed'")
    assert error.startswith("ModuleNotFoundError: No module named 'mylib'")


def test_the_github_example_fails_a_slower_pull_request_and_opens_its_summary_with_that(served, repo, tmp_path):
    base, head = git(repo, "rev-parse", "HEAD"), commit(repo, library(1.25))
    env = served.env | runner(tmp_path / "runner", has_services=True) | {"BENCHLOOM_RESULTS": str(tmp_path / "results")}
    before = snapshot(repo)
    ran = run_step(step_named("actions", "speed", "Compare with the base"), env, repo, {"github.event.number": "7"})
    assert ran.returncode == 1, ran.stderr
    assert (summary := Path("runner/summary.md").read_text()).startswith("**Slower: 1 regression(s).")
    assert Path("runner/temp/verdict-7.md").read_text() == summary
    assert snapshot(repo) == before
    trials = "select params ->> 'revision', git_commit, git_dirty, count(*) from trials group by all order by all"
    assert query("results", trials) == [("HEAD^1", base, False, 3), ("working-tree", head, False, 3)]
    assert query("results", "select against, margin from runs") == [("HEAD^1", 0.05)]


def test_both_deployments_take_revisions(served, repo, tmp_path):
    commit(repo, {})
    common = {"config": str(repo / "pr.yaml"), "results": str(tmp_path / "results"), "set": "max_repeats=2"}
    for name, parameters in (("campaign", {"against": "HEAD~", "strict": True}), ("bisect", {"good": "HEAD~"})):
        ran = deployment_run(served, f"{name}/default", **common, **parameters, margin="3%")
        assert ran.returncode == 0, ran.stdout + ran.stderr
    assert query("results", "select verdict from verdicts where not by_product") == [("same",)] * 2
