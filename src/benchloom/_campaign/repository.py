"""Git's revisions. The user's repository is only read: no file, index, branch or object there is written."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from benchloom._core.bundle import is_log_or_generated
from benchloom._core.errors import InputError
from benchloom._core.paths import cache_root

_SUBMODULE_MODE = "160000"
_LINKED_BYTES = 10**7  # A larger file that git does not track is data, and is not copied for each export.


class Version(NamedTuple):
    """The columns of `runs` and `trials` that say which code ran."""

    git_commit: str | None = None
    git_dirty: bool | None = None


class Commit(NamedTuple):
    hash: str
    subject: str

    def __str__(self) -> str:
        return f"{self.hash[:10]} ({self.subject})"


def unhooked_environment() -> dict[str, str]:
    """The environment without the variables that a git hook gets.

    They would point every git command, in any folder, at the hook's own checkout.
    """
    return {
        key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    }


def version_at(folder: Path) -> Version:
    """The version of the repository around `folder`. Outside a repository, both fields are None."""
    try:
        return Repository.around(folder).version()
    except InputError:
        return Version()


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> Self:
        try:
            return cls(Path(cls(folder)._git("rev-parse", "--show-toplevel").removesuffix("\n")))
        except InputError as error:
            raise InputError(
                f"{folder} is not in a git repository that can be read, so it has no revisions. {error} "
                "Keep the campaign in the repository of the code that it measures."
            ) from None

    @cached_property
    def caches(self) -> list[Path]:
        """Benchloom's cache, if it lies in the checkout."""
        return [cache] if self.root in (cache := cache_root().resolve()).parents else []

    def check_is_whole(self) -> None:
        if self._git("rev-parse", "--is-shallow-repository").strip() == "true":
            raise InputError(
                f"{self.root} is a shallow clone, which lacks earlier commits. Run `git fetch --unshallow`, "
                "or give actions/checkout `fetch-depth: 0`."
            )

    def commit(self, revision: str) -> Commit:
        try:
            found = self._git("rev-parse", "--verify", "--end-of-options", revision).strip()
            [commit] = self._commits("--max-count=1", f"{found}^{{commit}}")
        except (InputError, ValueError):
            raise InputError(
                f"{self.root} has no revision '{revision}'. Name a branch, tag or commit that it has. "
                "A branch that was only fetched is named like origin/main."
            ) from None
        return commit

    def history(self, good: str, bad: str) -> list[Commit]:
        """The commits from `good` to `bad`, with both ends. Each is a parent of the next.

        First parents are followed wherever they lead to `good`, so a merged branch is one commit.
        """
        first, last = self.commit(good), self.commit(bad)
        if first == last or self._commits("--max-count=1", f"{last.hash}..{first.hash}"):
            raise InputError(f"{good} is not an ancestor of {bad}. Give --good an earlier commit of the same branch.")
        between = "--ancestry-path", f"{first.hash}..{last.hash}"
        known = {commit.hash: commit for commit in (first, *self._commits(*between))}
        lines = map(str.split, self._git("rev-list", "--parents", *between).splitlines())
        parents, line = {child: others for child, *others in lines}, [last]
        while line[-1] != first:
            line.append(next(known[parent] for parent in parents[line[-1].hash] if parent in known))
        return line[::-1]

    def merged_line(self, parent: Commit, merge: Commit) -> list[Commit]:
        """What a commit has from its first parent that `parent` lacks, from where the two parted. It may be empty."""
        first = self.commit(f"{merge.hash}^")
        try:
            return (
                []
                if first == parent
                else self.history(self._git("merge-base", first.hash, parent.hash).strip(), first.hash)
            )
        except InputError:
            return []

    def working_trees(self) -> list[Self]:
        """This checkout, and then the repository's others."""
        lines = self._git("worktree", "list", "--porcelain").splitlines()
        roots = (Path(line.removeprefix("worktree ")).resolve() for line in lines if line.startswith("worktree "))
        return [self, *(type(self)(root) for root in roots if root != self.root and os.path.exists(root / ".git"))]

    def version(self) -> Version:
        """The checkout's commit, and whether it is dirty.

        An untracked file counts only if it is Python, so that logs and results do not.
        """
        is_changed = self._git("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=untracked")
        return Version(self.commit("HEAD").hash, bool(is_changed or self._untracked("*.py")))

    def branch(self) -> str | None:
        """The branch that is checked out, if any is."""
        return self._git("branch", "--show-current").strip() or None

    def branches_with_head(self) -> list[str]:
        """The branches that hold the commit that is checked out. A fetched one is named without its remote."""
        refs = self._git("for-each-ref", "--contains=HEAD", "--format=%(refname)", "refs/heads", "refs/remotes")
        names = (ref.split("/", 2 if ref.startswith("refs/heads/") else 3)[-1] for ref in refs.split())
        return [name for name in names if name != "HEAD"]

    def working_files(self) -> list[str]:
        """The files that `git add --all` would keep, except logs, results and environments."""
        names = dict.fromkeys(self._tracked() + self._with_submodules(Repository._untracked))
        return [name for name in names if os.path.isfile(self.root / name) or os.path.islink(self.root / name)]  # noqa: PTH114

    def ignored(self) -> list[str]:
        """The files and whole folders that git ignores."""
        return self._with_submodules(lambda each: each._others("--ignored", "--directory"))

    def untracked_folders(self) -> list[str]:
        return [name for name in (*self._others("--directory"), *self._others()) if name.endswith("/")]

    def differing(self, commit: str) -> list[str]:
        """The files and submodules that may differ between the working tree and the commit."""
        return (
            self._names("diff-index", "-z", "--name-only", "--ignore-submodules=none", commit, "--") + self._untracked()
        )

    def files(self, commit: str) -> list[str]:
        """The commit's files, with those of the submodules that can be exported."""
        inner = (f"{name}/{file}" for name, pin, each in self._submodules(commit) if each for file in each.files(pin))
        return [*self._names("ls-tree", "-r", "-z", "--name-only", commit), *inner]

    def text(self, commit: str, name: Path) -> str:
        return self._git("cat-file", "blob", f"{commit}:{name}")

    def absent_submodules(self, commit: str) -> dict[str, str]:
        """The commit that each submodule is pinned to, for those that this clone cannot export."""
        found: dict[str, str] = {}
        for name, pin, each in self._submodules(commit):
            found |= {f"{name}/{n}": p for n, p in each.absent_submodules(pin).items()} if each else {name: pin}
        return found

    def export(self, commit: str, folder: Path) -> None:
        """Write the commit's files into `folder` as a checkout would, through a temporary index.

        `git archive` would leave out the files marked `export-ignore`, and `checkout-index` would go by the working
        tree's attributes, which say what is in LFS.
        """
        folder.mkdir(parents=True, exist_ok=True)
        settings = (
            "core.splitIndex=false",
            "core.sparseCheckout=false",
            "core.fsmonitor=false",
            "core.hooksPath=/dev/null",
        )
        options = [word for setting in settings for word in ("-c", setting)]
        git_folder = self._git("rev-parse", "--absolute-git-dir").removesuffix("\n")
        with tempfile.TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_DIR": git_folder, "GIT_WORK_TREE": str(folder)}
            Repository(folder)._git(*options, "read-tree", "--reset", "-u", "--no-recurse-submodules", commit, env=env)
        for name, pin, each in self._submodules(commit):
            if each:
                each.export(pin, folder / name)

    def copy(self, names: list[str], folder: Path) -> None:
        """Copy these files of the working tree into `folder`. A large untracked file is linked instead.

        The copies keep their times, by which a build such as `make` knows that a file is out of date.
        """
        tracked = set(self._tracked())
        for name in names:
            source, target = self.root / name, folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if name not in tracked and source.lstat().st_size > _LINKED_BYTES:
                target.symlink_to(source)
            else:
                shutil.copy2(source, target, follow_symlinks=False)

    def _tracked(self) -> list[str]:
        return self._names("ls-files", "-z", "--cached", "--recurse-submodules")

    def _untracked(self, *patterns: str) -> list[str]:
        names = (name for name in self._others("--", *patterns) if not is_log_or_generated(self.root, name))
        return [name for name in names if not any(map((self.root / name).is_relative_to, self.caches))]

    def _others(self, *arguments: str) -> list[str]:
        return self._names("ls-files", "-z", "--others", "--exclude-standard", *arguments)

    def _with_submodules(self, listed: Callable[["Repository"], list[str]]) -> list[str]:
        names = listed(self)
        for name in _pins(self._names("ls-files", "-z", "--stage"), 1):
            if os.path.lexists(self.root / name / ".git"):
                names += (f"{name}/{each}" for each in Repository(self.root / name)._with_submodules(listed))
        return names

    def _submodules(self, commit: str) -> Iterator[tuple[str, str, "Repository | None"]]:
        """Each one's path and pinned commit, and the clone that has it. That may have moved since."""
        if not (pins := _pins(self._names("ls-tree", "-r", "-z", commit), 2)):
            return
        paths = dict.fromkeys([*pins, *_pins(self._names("ls-files", "-z", "--stage"), 1)])
        clones = [Repository(self.root / name) for name in paths if os.path.lexists(self.root / name / ".git")]
        for name, pin in pins.items():
            yield name, pin, next((clone for clone in clones if clone._has(pin)), None)

    def _has(self, commit: str) -> bool:
        try:
            return bool(self.commit(commit))
        except InputError:
            return False

    def _commits(self, *arguments: str) -> list[Commit]:
        lines = self._names("log", "-z", "--no-show-signature", "--format=%H %s", *arguments, "--")
        return [Commit(*line.split(" ", 1)) for line in lines]

    def _names(self, *arguments: str) -> list[str]:
        return self._git(*arguments).split("\0")[:-1]

    def _git(self, *arguments: str, env: dict[str, str] | None = None) -> str:
        command = ["git", "--no-optional-locks", "-C", str(self.root), *arguments]
        try:
            done = subprocess.run(command, env=unhooked_environment() | (env or {}), capture_output=True, check=False)
        except OSError as error:
            raise InputError(f"git cannot be started: {error.strerror}.") from None
        if done.returncode:
            raise InputError(f"git says: {done.stderr.decode(errors='replace').strip().removesuffix('.')}.")
        return os.fsdecode(done.stdout)


def _pins(entries: list[str], column: int) -> dict[str, str]:
    """The submodules in a listing of git's, each with the hash in that column."""
    split = (entry.split("\t", 1) for entry in entries if entry.startswith(_SUBMODULE_MODE))
    return {name: facts.split()[column] for facts, name in split}
