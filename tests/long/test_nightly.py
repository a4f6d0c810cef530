"""A history that outlives its machines. Each night has a new clone, a new host name and an empty results folder."""

import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest
from commands import GUARD, query
from fleets import command
from repositories import CAMPAIGN, commit, git, library, repository
from without_services import run_request
from workflows import run_job, runner

from benchloom._core.kinds import KINDS
from benchloom._runs.request import checked_request


@pytest.fixture
def origin(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    campaign = f"{CAMPAIGN}repeats: 2\nenv: {{DATABASE: private-address}}\n"
    return repository("origin", {"nightly.yaml": campaign, "requirements.txt": ""})


@pytest.fixture
def _plain_kind(monkeypatch):
    """This process can plan the kind `plain`, which spares each night the start of a command."""
    monkeypatch.syspath_prepend(GUARD.parent)
    monkeypatch.setitem(vars(KINDS), "_entries", metadata.entry_points(group="benchloom.kinds"))


def checkout(origin, night):
    """As on a CI runner, it is shallow and on no branch."""
    git(origin.parent, "clone", "--quiet", "--depth=1", origin.as_uri(), folder := origin.parent / f"work-{night}/code")
    git(folder, "switch", "--quiet", "--detach")
    return folder


@pytest.mark.usefixtures("_plain_kind")
def test_ten_nights_give_one_history_with_the_step_on_the_right_night(origin, monkeypatch):
    commits = []
    for night in range(10):
        # The benchmark reports these seconds. No load on the machine could explain so large a step.
        commits.append(commit(origin, library((1000 if night >= 6 else 1) * (1 + night % 3 / 1000))))
        monkeypatch.chdir(folder := checkout(origin, night))
        assert command("pull", "git:benchmarks").exit_code == 0
        request = checked_request("nightly.yaml", [], [], None, folder / "results", None, None)
        assert run_request(request, [{"host": f"runner-{night}"}]).faults() == []
        assert "Pushed 1 run" in command("push", "git:benchmarks").output
        monkeypatch.chdir(origin.parent)
        shutil.rmtree(folder)
    monkeypatch.chdir(checkout(origin, "reader"))
    assert "Pulled 10 runs" in command("pull", "git:benchmarks").output
    line = "select git_commit, stepped from history where metric = 'samples_per_second' order by started_at"
    assert query("results", line) == [(each, night == 6) for night, each in enumerate(commits)]
    assert query("results", "select distinct git_commit from history where stepped") == [(commits[6],)]
    assert query("results", "select count(distinct node) from nodes") == [(10,)]
    assert query("results", "select distinct git_branch, git_dirty from runs") == [("main", False)]
    before, after = (run_id for (run_id,) in query("results", "select run_id from runs order by started_at")[5:7])
    assert command("compare", before, after, "--format", "markdown").output.startswith("**Slower")


def test_the_nightly_workflow_keeps_a_failed_run_and_publishes_it(origin):
    def failures(night):
        outcomes = run_job("nightly", "measure", runner(origin.parent / f"runner-{night}"), checkout(origin, night))
        return {step: outcome for step, outcome in outcomes.items() if outcome != "success"}

    assert failures(1) == {}
    assert "samples/s" in Path("runner-1/summary.md").read_text()
    commit(origin, {"mylib/__init__.py": "import os\nraise OSError('No reply from ' + os.environ['DATABASE'])"})
    assert failures(2) == {"Measure": "failure"}
    runs = query("work-2/code/results", "select run_id, status from runs order by started_at")
    assert [status for _, status in runs] == ["ok", "failed"]
    page, pushed = Path("runner-2/temp/site/index.html").read_text(), git(origin, "ls-tree", "-r", "benchmarks")
    assert [run_id for run_id, _ in runs if run_id not in page or run_id not in pushed] == []
    assert ("No reply from" in page, "private-address" in page) == (True, False)
