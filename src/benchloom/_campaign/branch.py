"""Names the branch that a run measures. A CI service often checks out a commit and no branch."""

import os
from pathlib import Path

from benchloom._campaign.repository import Repository
from benchloom._core.errors import InputError

DETACHED = "HEAD"  # Git's own name for it.
MAIN_BRANCHES = ("main", "master", "trunk")  # As in `_tracks.sql`.

# Each of these is set only for a pull request: on GitHub, GitLab, Jenkins and Azure Pipelines.
_PULL_REQUESTS = (
    "GITHUB_HEAD_REF",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CHANGE_BRANCH",
    "SYSTEM_PULLREQUEST_SOURCEBRANCH",
)
# The variable with a job's commit, and the one with its branch: on those four, Buildkite and CircleCI.
_JOBS = {
    "GITHUB_SHA": "GITHUB_REF",
    "CI_COMMIT_SHA": "CI_COMMIT_BRANCH",
    "GIT_COMMIT": "BRANCH_NAME",
    "BUILD_SOURCEVERSION": "BUILD_SOURCEBRANCH",
    "BUILDKITE_COMMIT": "BUILDKITE_BRANCH",
    "CIRCLE_SHA1": "CIRCLE_BRANCH",
}


def branch_at(folder: Path) -> str | None:
    """The branch of the repository around `folder`. Outside a repository, it is None."""
    proposed = next(filter(None, map(_branch_in, _PULL_REQUESTS)), None)
    try:
        repository = Repository.around(folder)
        name = repository.branch() or proposed or _of_job(repository) or _holding_head(repository)
    except InputError:
        return None
    return f"{name} (pull request)" if name == proposed and name in MAIN_BRANCHES else name  # A fork has its own main.


def _of_job(repository: Repository) -> str | None:
    """The branch of the CI job, unless the job has checked out another commit than its own."""
    commit = repository.commit("HEAD").hash
    return next((_branch_in(branch) for own, branch in _JOBS.items() if os.environ.get(own) == commit), None)


def _branch_in(variable: str) -> str | None:
    name = os.environ.get(variable, "").removeprefix("refs/heads/")
    return None if name.startswith("refs/tags/") else name


def _holding_head(repository: Repository) -> str:
    names = repository.branches_with_head()
    return next((name for name in (*MAIN_BRANCHES, *names) if name in names), DETACHED)
