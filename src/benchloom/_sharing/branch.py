"""A git branch as a place.

Git runs in the user's repository, whose settings have the remote and its credentials. It adds objects there, and a ref
under refs/benchloom, and uses neither the working tree nor its index.
"""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from benchloom._campaign.repository import unhooked_environment
from benchloom._core.errors import InputError
from benchloom._sharing.place import FOLDER

_HERE = "."  # As a remote, the repository itself.
_TRIES = 4  # For one tip of the branch. A push that lost to another starts over, as that one has arrived.
_NOBODY = {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Benchloom"), ("EMAIL", "benchloom@localhost"))
}
_FETCH = "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc", "--no-filter", "--refmap="
_PUSH = "--no-follow-tags", "--recurse-submodules=no"
# Hooks are written for code, and one may stash the working tree. The rest is for the temporary index.
_SETTINGS = "core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false", "core.sparseCheckout=false"


class Branch:
    def __init__(self, branch: str) -> None:
        self._branch, self._ref = branch, f"refs/heads/{branch}"
        try:
            _git("rev-parse", "--git-dir")
        except InputError as error:
            raise InputError(f"git:{branch} needs a git repository around the current folder. {error}") from None
        if _asked("check-ref-format", "--branch", branch) != branch:
            raise InputError(f"'{branch}' is not a branch's name. Write the place like git:benchmarks.")
        self._remote = _remote_of(branch)
        self.name = f"the branch {branch}" + ("" if self._remote == _HERE else f" of {self._remote}")
        if local := _asked("rev-parse", "--verify", "--quiet", self._ref):
            self._refuse_code(local)
        self._tip: str | None = None
        self._blobs: dict[str, str] = {}
        self._fetch()

    def files(self) -> list[str]:
        return list(self._blobs)

    def download(self, name: str, target: Path) -> None:
        with target.open("wb") as file:
            _git("cat-file", "blob", self._blobs[name], output=file)

    def upload(self, files: Iterable[Path]) -> None:
        """Add all the files in one commit."""
        blobs = {file.name: _git("hash-object", "-w", "--no-filters", str(file)) for file in files}
        failures = 0
        while new := {name: blob for name, blob in blobs.items() if name not in self._blobs}:
            if self._remote == _HERE and f"branch {self._ref}" in _git("worktree", "list", "--porcelain").splitlines():
                raise InputError(f"The branch {self._branch} is checked out. Switch to another, and push again.")
            tip, commit = self._tip, self._commit(new)
            try:
                _git("push", "--quiet", *_PUSH, self._remote, f"{commit}:{self._ref}")
            except InputError as error:
                time.sleep(random.uniform(0.05, 0.3))
                self._fetch()
                if (failures := failures + 1 if self._tip == tip else 0) == _TRIES:
                    raise InputError(f"Cannot push to {self.name}. {error} Check that you may write to it.") from None
            else:
                self._move_to(commit)

    def _fetch(self) -> None:
        try:
            listed = (line.split("\t") for line in _git("ls-remote", self._remote, self._ref).splitlines())
            tip = next((commit for commit, ref in listed if ref == self._ref), None)
            if tip and tip != _asked("rev-parse", "--verify", "--quiet", self._kept_ref):
                _git("fetch", "--quiet", *_FETCH, self._remote, self._ref)
        except InputError as error:
            raise InputError(f"Cannot read {self.name}. {error}") from None
        if tip:
            self._refuse_code(tip)
        self._move_to(tip)

    @property
    def _kept_ref(self) -> str:
        """It keeps what was fetched, so that the next fetch brings only the new runs."""
        return f"refs/benchloom/{self._branch}"

    def _move_to(self, tip: str | None) -> None:
        self._tip, self._blobs = tip, {}
        if tip:
            _asked("update-ref", self._kept_ref, tip)  # Another push from this clone may be setting it too.
            for entry in _git("ls-tree", "-z", "--full-tree", tip, f"{FOLDER}/").split("\0")[:-1]:
                facts, path = entry.split("\t", 1)
                if facts.startswith("100"):  # The mode of a plain file.
                    self._blobs[path.removeprefix(f"{FOLDER}/")] = facts.split()[2]

    def _refuse_code(self, commit: str) -> None:
        names = set(_git("ls-tree", "-z", "--full-tree", "--name-only", commit).split("\0")[:-1])
        if others := names - ({FOLDER, "README.md"} if FOLDER in names else set()):
            raise InputError(
                f"The branch {self._branch} holds other files than runs, such as {min(others)}. "
                "Name a branch of their own, such as git:benchmarks. The first push makes it."
            )

    def _commit(self, blobs: dict[str, str]) -> str:
        entries = "".join(f"100644 {blob}\t{FOLDER}/{name}\0" for name, blob in blobs.items())
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            _git("read-tree", self._tip or "--empty", env=index)
            _git("update-index", "-z", "--index-info", env=index, text=entries)
            tree = _git("write-tree", env=index)
        has_identity = all(
            _asked("-c", "user.useConfigOnly=true", "var", f"GIT_{who}_IDENT") for who in ("AUTHOR", "COMMITTER")
        )
        parent = ["-p", self._tip] if self._tip else []
        message = "Add runs\n\n" + "".join(f"{name}\n" for name in blobs)
        return _git("commit-tree", *parent, tree, env={} if has_identity else _NOBODY, text=message)


def _remote_of(branch: str) -> str:
    remotes = _git("remote").split()
    if (tracked := _asked("config", f"branch.{branch}.remote")) in remotes:
        return tracked
    if "origin" in remotes:
        return "origin"
    if len(remotes) > 1:
        raise InputError(f"No remote is named origin. Choose one with `git config branch.{branch}.remote REMOTE`.")
    return remotes[0] if remotes else _HERE


def _asked(*arguments: str) -> str:
    """Git's answer, which is empty if git fails."""
    with suppress(InputError):
        return _git(*arguments)
    return ""


def _git(*arguments: str, env: dict[str, str] | None = None, text: str = "", output: IO[bytes] | None = None) -> str:
    try:
        done = subprocess.run(
            ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments],
            env=unhooked_environment() | (env or {}),
            input=os.fsencode(text),
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            check=False,
        )
    except OSError as error:
        raise InputError(f"git cannot be started: {error.strerror}.") from None
    if done.returncode:
        raise InputError(f"git says: {done.stderr.decode(errors='replace').strip().removesuffix('.')}.")
    return os.fsdecode(done.stdout or b"").removesuffix("\n")
