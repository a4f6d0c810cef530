"""Resuming a bisection of real commits. Its runs are in the real store, with made-up trials."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from fleets import command, trial
from repositories import commit, git, library, repository, write

from benchloom._campaign.fingerprint import fingerprint
from benchloom._core.errors import InputError
from benchloom._runs.bisect.bisection import Bisection
from benchloom._runs.bisect.opening import opened_range
from benchloom._runs.origin import Origin
from benchloom._runs.run import Run

RESULTS = Path("results")
CAMPAIGN = "steps: {train: {kind: python, function: 'bench/b.py:train'}}\n"


class KilledError(Exception):
    pass


class Runs:
    """Stands in for the cluster. It dies when it has stored the run number `dies_after`."""

    def __init__(self, slow, dies_after=None):
        self.slow, self.dies_after, self.asked = slow, dies_after, []

    def __call__(self, request):
        self.asked.append(request)
        if request.resumed:
            raise KilledError
        run, [step] = Run(request.results, request.plan, order=request.order), request.plan.steps
        Origin(request.order, fingerprint(request.plan, request.inputs), [], {}).save(run.folder)
        with run.in_one_file("all"):
            for number, each in enumerate(step.trials):
                seconds = (1 + (each.case.params["revision"] in self.slow)) * np.exp(1e-4 * np.sin(number))
                row = {"case_id": each.case.id, "baseline_case_id": each.case.baseline, "params": each.case.params}
                row |= {"step": step.name, "kind": "python", "repeat": each.repeat, "attempt": 0, "placed_node": None}
                for table, rows in trial("a", None, seconds, series="", work={}, **row).items():
                    run.write(table, "", [row | {"trial_id": f"{run.id}-{number}"} for row in rows])
        run.set_status("ok")
        if len(self.asked) == self.dies_after:
            raise KilledError
        return run


@pytest.fixture
def commits():
    repo = repository("repo", {"pr.yaml": CAMPAIGN})
    return [git(repo, "rev-parse", "HEAD"), *(commit(repo, library(number)) for number in (2, 3))]


def opened(campaign=None, good=None, bad=None, settings=(), **options):
    return opened_range(campaign, good, bad, list(settings), [], None, RESULTS.absolute(), **options)


def killed(commits, after=1, **options):
    with pytest.raises(KilledError):
        Bisection(opened("repo/pr.yaml", commits[0], **options), Runs(commits[2:], after)).result()


def test_a_resume_takes_only_the_measurements_that_are_left(commits, monkeypatch):
    killed(commits, after=2)
    asked, runs = opened(resume=True), Runs(commits[2:])
    monkeypatch.chdir("repo/bench")
    found = Bisection(asked, runs).result()
    assert (found.culprit.parent.hash, found.culprit.commit.hash) == (commits[1], commits[2])
    # The first two commits are compared a second time, because a confirmation needs new values.
    assert [request.order.revisions for request in runs.asked] == [commits[:2], commits[1:]]


def test_a_new_search_of_the_same_range_takes_nothing_over(commits):
    killed(commits)
    killed(commits)
    assert len(list(RESULTS.glob("runs/*"))) == 2


def test_a_search_that_died_before_its_first_run_is_the_one_resumed(commits):
    killed(commits)
    newest = opened("repo/pr.yaml", commits[1])
    assert opened(resume=True) == newest
    assert [each.hash for each in opened("repo/pr.yaml", commits[0], resume=True).commits] == commits


def test_a_probe_that_could_not_tell_goes_on_only_with_more_repeats(commits):
    def last_request(*settings):
        asked, runs = opened(settings=settings, resume=True), Runs([])
        with pytest.raises(KilledError) if settings else nullcontext():
            Bisection(asked, runs).result()
        return runs.asked

    killed([*commits[:1], None], settings=["max_repeats=3"], margin=0)
    assert last_request() == []
    [request] = last_request("max_repeats=5")
    assert (request.to_run().trials, len(request.to_run().steps[0].spare)) == ([], 2)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"pr.yaml": CAMPAIGN + "seed: 7\n"}, [], "bisection cannot be resumed.*\n.*seed was 0, and is now 7"),
        ({}, ["--set=seed=7"], "seed was 0, and is now 7"),
        ({}, ["--good=HEAD~"], "No bisection in .* went from"),
        ({}, ["--bad=HEAD~"], "Resume that one without --good and --bad"),
        ({}, ["--margin=9%"], "began with another margin"),
        ({}, ["--results=elsewhere"], "no bisection to resume"),
    ],
)
def test_a_resume_refuses_another_campaign_or_range(commits, files, options, message):
    killed(commits)
    [record] = RESULTS.glob("bisections/*")
    before = record.read_text()
    write("repo", files)
    with pytest.raises(InputError, match=message):
        command("bisect", "--resume", *options)
    assert record.read_text() == before


def test_a_damaged_record_is_named(commits):
    opened("repo/pr.yaml", commits[0])
    [record] = RESULTS.glob("bisections/*")
    record.write_text("{}")
    with pytest.raises(InputError, match=f"{record.name} is damaged"):
        opened(resume=True)


def test_a_secret_is_not_stored_and_a_resume_asks_for_it(commits):
    opened("repo/pr.yaml", commits[0], settings=[setting := "env.MY_TOKEN=k3Jx9-bisected-7Qp2"])
    [record] = RESULTS.glob("bisections/*")
    assert "bisected" not in record.read_text()
    with pytest.raises(InputError, match="Give that --set again"):
        opened(resume=True)
    assert opened(settings=[setting], resume=True).order.settings == [setting]


def test_without_resume_a_campaign_and_a_good_revision_are_needed():
    with pytest.raises(InputError, match="Name a campaign and a --good revision"):
        command("bisect", "pr.yaml")
