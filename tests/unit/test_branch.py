"""The branch that a run records."""

import os

import pytest
from repositories import git

from benchloom._campaign.branch import branch_at


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """Has the branch main, and the branch faster, which is one commit ahead and checked out."""
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "CI_", "CHANGE_", "SYSTEM_", "BUILD"))]:
        monkeypatch.delenv(name)
    git(tmp_path, "init", "--initial-branch=main")
    git(tmp_path, "commit", "--allow-empty", "-m", "First")
    git(tmp_path, "checkout", "-b", "faster")
    git(tmp_path, "commit", "--allow-empty", "-m", "Second")
    return tmp_path


def test_a_folder_in_no_repository_has_no_branch(tmp_path):
    assert branch_at(tmp_path) is None


@pytest.mark.parametrize(
    ("checkout", "variables", "expected"),
    [
        ("faster", {}, "faster"),
        ("faster", {"GITHUB_SHA": "HEAD", "GITHUB_REF": "refs/heads/main"}, "faster"),
        ("main^0", {}, "main"),
        ("faster^0", {}, "faster"),
        ("faster^0", {"GITHUB_SHA": "HEAD", "GITHUB_REF": "refs/heads/release/2"}, "release/2"),
        ("faster^0", {"GITHUB_SHA": "main", "GITHUB_REF": "refs/heads/main"}, "faster"),
        ("main^0", {"GITHUB_SHA": "HEAD", "GITHUB_REF": "refs/tags/v1", "GITHUB_HEAD_REF": ""}, "main"),
        ("main^0", {"CI_COMMIT_SHA": "HEAD", "CI_COMMIT_BRANCH": "stable"}, "stable"),
        ("faster^0", {"GITHUB_SHA": "HEAD", "GITHUB_REF": "refs/pull/7/merge", "GITHUB_HEAD_REF": "fix"}, "fix"),
        ("faster^0", {"GITHUB_HEAD_REF": "main"}, "main (pull request)"),
        ("main", {"GITHUB_HEAD_REF": "main"}, "main (pull request)"),
        ("main", {"GITHUB_HEAD_REF": "fix"}, "main"),
    ],
)
def test_the_branch_comes_from_git_or_else_from_the_ci_job(repo, monkeypatch, checkout, variables, expected):
    git(repo, "checkout", checkout)
    for name, value in variables.items():
        monkeypatch.setenv(name, git(repo, "rev-parse", value) if name.endswith("_SHA") else value)
    assert branch_at(repo) == expected


def test_a_detached_commit_is_on_a_fetched_branch_or_on_none(repo):
    git(repo, "checkout", "--detach")
    git(repo, "branch", "-D", "faster")
    assert branch_at(repo) == "HEAD"
    git(repo, "update-ref", "refs/remotes/origin/team/faster", "HEAD")
    assert branch_at(repo) == "team/faster"
